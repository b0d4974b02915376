//! The commands that findings suggest, as they can be pasted into a shell.

use ferrotrace_analysis::driver::Route;
use ferrotrace_format::records::CodePlace;
use ferrotrace_text::family::is_fun;
pub use ferrotrace_text::quoted;

use crate::case::Case;
use crate::scene::{Scene, telling_frames};

/// A command for the node of one trace, or for the nodes of all.
pub fn on_node(case: Case, trace: Option<u64>, command: &str, rest: &str) -> String {
    let nodes = trace
        .and_then(|trace| case.traces.meta(trace))
        .map_or_else(|| case.traces.nodes(), |meta| vec![meta.node()]);
    // With no flag at all, a command would go to whichever VM it finds.
    let unnamed = case
        .traces
        .metas
        .iter()
        .find(|meta| nodes == [meta.node()] && meta.node() == "nonode@nohost");
    match unnamed.and_then(|meta| meta.header.get("os_pid")) {
        Some(pid) => {
            let route = Route { names_the_node: true, flags: vec!["--os-pid".into(), pid.clone()] };
            route.command(command, nodes, rest)
        }
        None => case.traces.route.command(command, nodes, rest),
    }
}

/// Follows the calls of the first function that a finding names of a stack. A process's own loop is never called
/// again, so where there is no other this lists the processes.
pub fn follow_caller(case: Case, scene: Scene, stack: &[CodePlace]) -> String {
    let frames = telling_frames(stack, scene.traces);
    match frames.iter().find(|place| !is_fun(&place.function)).filter(|_| scene.depth(stack) > 1) {
        Some(place) => {
            let flags = format!("{} -n 3", quoted(&case.function_name(&place.function)));
            on_node(case, Some(scene.trace), "follow", &flags)
        }
        None => on_node(case, Some(scene.trace), "dump", ""),
    }
}
