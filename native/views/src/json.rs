//! The parts that the JSON of several views has, and the one way in which any of it is written.

use ferrotrace_analysis::driver::Reading;
use ferrotrace_analysis::samples::Gauge;
use ferrotrace_format::Function;
use ferrotrace_text::escape_controls;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::notes;

/// No string in the result has a control character, so none can steer a terminal after `jq -r` either.
pub fn to_value(value: impl Serialize) -> Value {
    escaped(serde_json::to_value(value).expect("a view's keys are strings"))
}

fn escaped(value: Value) -> Value {
    match value {
        Value::String(text) => escape_controls(&text).into(),
        Value::Array(items) => items.into_iter().map(escaped).collect(),
        Value::Object(pairs) => pairs
            .into_iter()
            .map(|(key, value)| (escape_controls(&key).into_owned(), escaped(value)))
            .collect(),
        other => other,
    }
}

/// An object with these keys, in this order.
pub struct Object<K, V>(pub Vec<(K, V)>);

impl<K, V> FromIterator<(K, V)> for Object<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Object(pairs.into_iter().collect())
    }
}

impl<K: Serialize, V: Serialize> Serialize for Object<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// One object with the keys of both.
#[derive(Serialize)]
pub struct Both<A, B> {
    #[serde(flatten)]
    first: A,
    #[serde(flatten)]
    second: B,
}

/// See [`Both`].
pub fn both<A, B>(first: A, second: B) -> Both<A, B> {
    Both { first, second }
}

#[derive(Serialize)]
struct Missing {
    dropped: u64,
    complete: bool,
    muted: Vec<String>,
    notes: Vec<String>,
}

/// A view's object, with the keys that say what is missing from it.
pub fn with_notes<T: Serialize>(
    view: T,
    notes: Vec<String>,
    reading: &Reading,
) -> impl Serialize + use<T> {
    both(
        view,
        Missing {
            dropped: reading.losses.dropped,
            complete: reading.is_complete,
            muted: notes::muted(reading),
            notes,
        },
    )
}

/// The readings of one quantity.
#[derive(Serialize)]
pub(crate) struct GaugeJson {
    first: i64,
    last: i64,
    min: i64,
    max: i64,
    growth: i64,
}

impl From<Gauge> for GaugeJson {
    fn from(gauge @ Gauge { first, last, min, max, .. }: Gauge) -> Self {
        GaugeJson { first, last, min, max, growth: gauge.growth() }
    }
}

/// A function by the names of its atoms, which are the same in either syntax.
#[derive(Serialize)]
pub(crate) struct FunctionJson<'a> {
    module: &'a str,
    function: &'a str,
    arity: u8,
}

impl<'a> From<&'a Function> for FunctionJson<'a> {
    fn from(Function { module, name, arity }: &'a Function) -> Self {
        FunctionJson { module, function: name, arity: *arity }
    }
}

/// The keys that say whose row of `top` it is.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Subject<'a> {
    Function(FunctionJson<'a>),
    Edge {
        #[serde(flatten)]
        callee: FunctionJson<'a>,
        caller: Option<String>,
    },
    Line {
        #[serde(flatten)]
        function: FunctionJson<'a>,
        file: &'a str,
        line: i64,
    },
    Module {
        module: &'a str,
    },
    Process {
        pid: String,
    },
    Processes {
        pid: Option<String>,
        processes: usize,
        hottest: Option<String>,
    },
    Other {},
}
