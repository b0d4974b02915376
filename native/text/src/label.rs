//! What a view calls a process.

use std::fmt;

use ferrotrace_format::records::ProcessKind;
use ferrotrace_format::{Function, Id, Meta};

use crate::names::{NameFormatter, Syntax};

/// Initial calls that say only how a process was spawned.
const SPAWNERS: [&str; 3] = ["erlang:apply/2", "proc_lib:init_p/3", "proc_lib:init_p/5"];

/// It displays as the pid and then the name.
pub struct ProcessLabel {
    /// Among several nodes, it names its own.
    pub pid: String,
    /// The registered name, or else the label, or else the initial call.
    pub name: Option<String>,
    /// If the name is a label: that without what varies.
    shape: Option<String>,
}

impl ProcessLabel {
    /// Of a process of the trace with this [`Meta::identity`].
    pub fn new(id: &Id, trace: u64, metas: &[&Meta], syntax: Syntax) -> Self {
        let is_one_node = metas.windows(2).all(|pair| pair[0].node() == pair[1].node());
        let names = NameFormatter { syntax, node: if is_one_node { &id.node } else { "" } };
        let known = |key| {
            metas
                .iter()
                .filter(|meta| meta.identity == trace)
                .find_map(|meta| meta.process(id, key))
        };
        let initial_call = || {
            let text = known("initial_call").filter(|&call| !SPAWNERS.contains(&call))?;
            let function = function(text).filter(|_| syntax != Syntax::Erlang);
            Some(function.map_or(text.into(), |function| names.mfa(&function)))
        };
        let (registered, label) =
            (known("name"), known("label").filter(|_| known("name").is_none()));
        let name = registered.map(|name| names.registered(name).into());
        ProcessLabel {
            pid: names.process(id),
            name: name.or(label.map(|label| names.label(label))).or_else(initial_call),
            shape: label.map(|label| names.label_shape(label)),
        }
    }

    /// The same, named after this function if it has no name.
    pub fn or_function(self, function: Option<&Function>, names: NameFormatter) -> Self {
        let name = self.name.or_else(|| function.map(|function| names.mfa(function)));
        ProcessLabel { name, ..self }
    }

    /// The same, named after its kind if it has no name.
    pub fn or_kind(self, kind: Option<&ProcessKind>, names: NameFormatter) -> Self {
        let name = self.name.or_else(|| kind.map(|kind| names.kind(kind)));
        ProcessLabel { name, ..self }
    }

    /// The name, or else the pid.
    pub fn name_or_pid(self) -> String {
        self.name.unwrap_or(self.pid)
    }

    /// What it has in common with the processes that do the same job.
    pub fn kind(&self) -> String {
        self.shape.as_deref().or(self.name.as_deref()).unwrap_or("(unnamed process)").into()
    }

    /// For viewers that sort by a label, or cut its end off.
    pub fn name_first(self) -> String {
        self.name.into_iter().fold(self.pid, |pid, name| format!("{name} {pid}"))
    }
}

impl fmt::Display for ProcessLabel {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.pid)?;
        self.name.iter().try_for_each(|name| write!(out, " {name}"))
    }
}

/// A file has an initial call as Erlang writes it. One with an escape in it stays that way.
fn function(text: &str) -> Option<Function> {
    let (names, arity) = text.rsplit_once('/').filter(|_| !text.contains('\\'))?;
    let (module, name) = match names.strip_prefix('\'') {
        Some(quoted) => quoted.split_once("':")?,
        None => names.split_once(':')?,
    };
    let name = name.trim_matches('\'').into();
    Some(Function { module: module.into(), name, arity: arity.parse().ok()? })
}
