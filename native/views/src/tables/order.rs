//! Which rows a table of calls or of samples has, and in what order.

use ferrotrace_format::{Function, named_enum};

use crate::view::FunctionFilter;

named_enum! {
    /// What the rows are sorted by, the greatest first. Running and waiting are parts of own time.
    Order {
        Own = "own",
        Running = "running",
        Waiting = "waiting",
        Total = "total",
        Calls = "calls",
        Max = "max",
    }
}

/// By default, all rows in their usual order.
#[derive(Default, Clone)]
pub struct Selection {
    /// With none it is own time, or for processes running time and for callers total time.
    pub order: Option<Order>,
    /// For a table of callers: the functions whose callers are wanted.
    pub callees: Option<FunctionFilter>,
}

impl Selection {
    pub(super) fn has_callee(&self, function: &Function) -> bool {
        self.callees.as_ref().is_none_or(|is_wanted| is_wanted(function))
    }
}
