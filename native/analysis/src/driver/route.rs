//! How a command reaches the nodes that traces are from.

use ferrotrace_text::quoted;

/// The flags with which a command reaches some nodes. By default their names are enough.
#[derive(Debug, Default, Clone)]
pub struct Route {
    /// Whether `flags` say which node it is, so that its name is left out.
    pub names_the_node: bool,
    /// Each is one word.
    pub flags: Vec<String>,
    /// The words of the command that was run to start the VM, which has ended with that.
    pub launched: Vec<String>,
}

impl Route {
    /// A command for these nodes, as it can be pasted into a shell. `rest` is quoted already.
    pub fn command<'a>(
        &'a self,
        name: &str,
        nodes: impl IntoIterator<Item = &'a str>,
        rest: &str,
    ) -> String {
        let names =
            nodes.into_iter().filter(|_| !self.names_the_node).flat_map(|node| ["--node", node]);
        let words = names.chain(self.flags.iter().map(String::as_str));
        let flags = String::from_iter(words.map(|word| format!(" {}", quoted(word))));
        let launched = Vec::from_iter(self.launched.iter().map(|word| quoted(word))).join(" ");
        let launched = if launched.is_empty() { launched } else { format!(" -- {launched}") };
        format!("ferrotrace {name}{flags} {rest}{launched}").trim_end().into()
    }
}
