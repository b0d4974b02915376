//! Writes traces event by event, and replays them.

pub mod machine;

use ferrotrace_analysis::driver::{Driver, Query, Settings};
use ferrotrace_analysis::replay::{Observer, Replay};
use ferrotrace_format::synthetic::{Builder, function, source};
use ferrotrace_format::{Fields, Frame, FrameKind, Keyed, Kind, Term};

/// An event. Processes and functions are numbers.
#[derive(Debug, Clone)]
pub enum Happening {
    /// With the function that it returns to, and whether its result is traced.
    Call {
        process: u64,
        called: u64,
        caller: Option<u64>,
        returns: bool,
    },
    /// Any other event that names a function, or `undefined`.
    Naming(Kind, u64, Option<u64>),
    InOnDirtyIo(u64),
    WithTerm(Kind, u64, Term),
    Record(&'static str, Term),
}

/// A trace with a spec, whose header has these keys too.
pub fn file(header: &[&str], events: &[(i64, Happening)]) -> Vec<u8> {
    let mut builder = Builder::new(0);
    let keys = header.iter().chain(&["spec"]).map(|&key| (key.into(), String::new()));
    builder.frame(&Frame::of_value(FrameKind::Header, &Keyed::from_iter(keys)));
    for some in events.chunks(200) {
        builder.block(0, |block| {
            for (time, happening) in some {
                let mut fields = Fields::default();
                let (kind, process, named) = match *happening {
                    Happening::Call { process, called, caller, returns } => {
                        fields.caller = Some(caller.map(|caller| block.function(function(caller))));
                        fields.returns = returns;
                        (Kind::Call, process, Some(called))
                    }
                    Happening::Naming(kind, process, named) => (kind, process, named),
                    Happening::InOnDirtyIo(process) => {
                        fields.dirty_io = true;
                        (Kind::In, process, None)
                    }
                    Happening::WithTerm(kind, process, _) => (kind, process, None),
                    Happening::Record(..) => (Kind::Record, 0, None),
                };
                let named = named.map(|named| block.function(function(named)));
                block.begin(kind, process, *time, fields);
                match (happening, named) {
                    (_, Some(symbol)) => block.symbol(symbol),
                    (Happening::WithTerm(.., term), _) => block.term(term),
                    (Happening::Record(label, data), _) => {
                        block.atom(label);
                        block.term(data);
                    }
                    _ => block.atom("undefined"),
                }
                block.finish();
            }
        });
    }
    builder.end("stopped")
}

pub fn run<Q: Query>(bytes: &[u8], mut query: Q) -> Q {
    Driver::run(source(bytes.into()), Settings::default(), &mut query).unwrap();
    query
}

pub fn replay<O: Observer>(bytes: &[u8], observer: O) -> Replay<O> {
    run(bytes, Replay::new(observer))
}
