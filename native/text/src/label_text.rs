//! Rewrites the label of a process, which a trace has as Erlang writes it, and perhaps cut short.

use crate::names::{NameFormatter, Syntax};

/// Tuples are read to this depth. `ferrotrace_kind` keeps as much of a label.
const DEPTH: usize = 3;

enum Part<'a> {
    Atom(&'a str),
    Tuple(Vec<Part<'a>>),
    Other(&'a str),
}

/// The fields in what stands between the braces of a tuple.
fn fields(text: &str) -> Vec<&str> {
    let (mut fields, mut start, mut depth, mut quote, mut is_escaped) =
        (Vec::new(), 0, 0, None, false);
    for (at, character) in text.char_indices() {
        match (quote, character) {
            (Some(_), _) if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) => quote = Some(open).filter(|&open| open != character),
            (None, '\'' | '"') => quote = Some(character),
            (None, '{' | '[' | '<') => depth += 1,
            (None, '>') if text[..at].ends_with('=') => {}
            (None, '}' | ']' | '>') => depth -= 1,
            (None, ',') if depth == 0 => {
                fields.push(&text[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    fields.push(&text[start..]);
    fields
}

fn parse(text: &str, depth: usize) -> Part<'_> {
    let quoted = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    match (text.strip_prefix('{'), quoted) {
        (Some(inside), _) if depth > 0 => {
            let inside = inside.strip_suffix('}').unwrap_or(inside);
            Part::Tuple(fields(inside).into_iter().map(|field| parse(field, depth - 1)).collect())
        }
        (_, Some("_")) => Part::Other("_"),
        (_, Some(name)) if !name.contains('\\') => Part::Atom(name),
        _ if text.starts_with(char::is_lowercase) => Part::Atom(text),
        _ => Part::Other(text),
    }
}

fn write(part: &Part, names: NameFormatter, is_shape: bool) -> String {
    match part {
        Part::Atom("<redacted>") if is_shape => "_".into(),
        Part::Atom(name) => names.atom(name),
        Part::Tuple(fields) => {
            let fields = Vec::from_iter(fields.iter().map(|field| write(field, names, is_shape)));
            if is_shape && fields.iter().all(|field| field == "_") {
                return "_".into();
            }
            format!("{{{}}}", fields.join(names.either(",", ", ")))
        }
        Part::Other(_) if is_shape => "_".into(),
        Part::Other(text) if names.syntax != Syntax::Elixir => (*text).into(),
        Part::Other(text) => match text.strip_prefix("<<\"") {
            Some(string) => {
                format!("\"{}", string.trim_end_matches(">>").trim_end_matches("/utf8"))
            }
            None if text.starts_with("<0.") => format!("#PID{text}"),
            None => (*text).into(),
        },
    }
}

impl NameFormatter<'_> {
    /// A label in this language.
    pub fn label(self, label: &str) -> String {
        if label.starts_with('{') {
            write(&parse(label, DEPTH), self, false)
        } else {
            self.registered(label).into()
        }
    }

    /// The same without what varies: `{session,_}` for `{session,17}`, and `job _` for `job 17`.
    pub fn label_shape(self, label: &str) -> String {
        if label.starts_with('{') {
            return write(&parse(label, DEPTH), self, true);
        }
        let is_alias = label.starts_with("Elixir.");
        let varies = |word: &str| !is_alias && word.contains(|one: char| one.is_ascii_digit());
        let words = self.registered(label).split(' ');
        Vec::from_iter(words.map(|word| if varies(word) { "_" } else { word })).join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_rewritten_and_loses_what_varies() {
        let [erlang, elixir] =
            [Syntax::Erlang, Syntax::Elixir].map(|syntax| NameFormatter { syntax, node: "" });
        let connection = "{island,connection,{'Elixir.Bandit.Handler',{{127,0,0,1},46296}}}";
        assert_eq!(erlang.label(connection), connection);
        assert_eq!(elixir.label_shape(connection), "{:island, :connection, {Bandit.Handler, _}}");
        assert_eq!(elixir.label("{room,<<\"a,}\">>,<0.9.0>}"), "{:room, \"a,}\", #PID<0.9.0>}");
        assert_eq!(erlang.label_shape("{job,#{id => 1,a => b},'_'}"), "{job,_,_}");
        assert_eq!(erlang.label_shape("{session,[1,2|...]}"), "{session,_}");
        assert_eq!(erlang.label_shape("{session,'<redacted>'}"), "{session,_}");
        assert_eq!(erlang.label_shape("import 17 of März"), "import _ of März");
    }
}
