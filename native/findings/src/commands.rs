//! The commands that findings suggest, as they can be pasted into a shell.

pub use ferrotrace_text::quoted;

use crate::case::Case;

/// A command for the node of one trace, or for the nodes of all.
pub fn on_node(case: Case, trace: Option<u64>, command: &str, rest: &str) -> String {
    let nodes = trace
        .and_then(|trace| case.traces.meta(trace))
        .map_or_else(|| case.traces.nodes(), |meta| vec![meta.node()]);
    case.traces.route.command(command, nodes, rest)
}
