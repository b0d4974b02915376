//! The commands that findings suggest, as they can be pasted into a shell.

use crate::case::Case;

/// One word for a POSIX shell.
pub fn quoted(word: &str) -> String {
    if word
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || "_.@:/-".contains(character))
    {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// A command for the node of one trace, or for the nodes of all.
pub fn on_node(case: Case, trace: Option<u64>, command: &str, rest: &str) -> String {
    let nodes = trace
        .and_then(|trace| case.traces.meta(trace))
        .map_or_else(|| case.traces.nodes(), |meta| vec![meta.node()]);
    let flags =
        String::from_iter(nodes.into_iter().map(|node| format!(" --node {}", quoted(node))));
    format!("ferrotrace {command}{flags} --load {rest}")
}
