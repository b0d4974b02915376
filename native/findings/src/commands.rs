//! The commands that findings suggest, as they can be pasted into a shell.

use ferrotrace_analysis::driver::Route;
use ferrotrace_format::records::CodePlace;
use ferrotrace_text::family::is_fun;
pub use ferrotrace_text::quoted;

use crate::case::Case;
use crate::scene::{Scene, telling_frames};

const PAGE: &str = "-o profile.html";

/// A command for the node of one trace, or for the nodes of all.
pub fn on_node(case: Case, trace: Option<u64>, command: &str, rest: &str) -> String {
    let metas = trace
        .and_then(|trace| case.traces.meta(trace))
        .map_or_else(|| case.traces.metas.clone(), |meta| vec![meta]);
    let nodes = if let [meta] = metas[..] { vec![meta.node()] } else { case.traces.nodes() };
    let by_pid = |pid: &String, more: &[&str]| {
        let flags = ["--os-pid", pid].iter().chain(more).map(|word| word.to_string()).collect();
        Route { names_the_node: true, flags, ..Route::default() }
    };
    let (route, only) = (case.traces.route, metas.first().filter(|_| nodes.len() == 1));
    match only.and_then(|meta| Some((meta, meta.header.get("os_pid")?))) {
        _ if !route.launched.is_empty() => route.command("profile", [], PAGE),
        // Only two commands work from outside.
        Some((meta, pid)) if meta.is_from_outside() => match command {
            "profile" | "dump" => by_pid(pid, &["--outside"]).command(command, nodes, rest),
            _ => by_pid(pid, &["--outside"]).command("profile", nodes, PAGE),
        },
        // With no flag at all, a command would go to whichever VM it finds.
        Some((meta, pid)) if meta.node() == "nonode@nohost" => {
            by_pid(pid, &[]).command(command, nodes, rest)
        }
        _ => route.command(command, nodes, rest),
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
