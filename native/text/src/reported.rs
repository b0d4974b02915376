//! Writes the events that a program reports about itself: those of `telemetry` and of `logger`.

use ferrotrace_format::{CutKind, Term};

use crate::events::EventFormatter;

/// The characters of a binary, a string or a deep list of those, as far as they were recorded.
fn chardata(term: &Term, out: &mut String) -> Option<()> {
    match term {
        Term::Binary(bytes) => out.push_str(&String::from_utf8_lossy(bytes)),
        Term::Integer(code) => out.push(char::from_u32((*code).try_into().ok()?)?),
        Term::Atom(name) => out.push_str(name),
        Term::List(items) | Term::Improper(items) => {
            items.iter().try_for_each(|item| chardata(item, out))?
        }
        Term::Cut(cut) if cut.size.is_some() || matches!(cut.prefix, Term::List(_)) => {
            chardata(&cut.prefix, out)?;
            out.push('…');
        }
        Term::Cut(cut) if cut.kind == CutKind::Redacted => out.push_str("<redacted>"),
        _ => return None,
    }
    Some(())
}

/// The text of a binary, a string or a deep list of those, as far as it was recorded.
pub fn text_of(term: &Term) -> Option<String> {
    let mut text = String::new();
    chardata(term, &mut text).map(|()| text)
}

impl EventFormatter<'_> {
    /// Text as it stands, on one line and within the room. Any other term is written as usual.
    pub fn plain(self, term: &Term) -> String {
        text_of(term).map_or_else(|| self.term(term), |text| self.one_line(&text))
    }

    /// Text on one line, and within the room.
    pub fn one_line(self, text: &str) -> String {
        let mut line = Vec::from_iter(text.split_whitespace()).join(" ");
        if let Some((end, _)) = line.char_indices().nth(self.room) {
            line.replace_range(end.., "…");
        }
        line
    }

    /// `message` is the `msg` of a `logger` event.
    pub fn log(self, level: &Term, message: &Term) -> String {
        let mut format = String::new();
        let text = match message.fields() {
            [kind, text] if kind.as_atom() == Some("string") => self.plain(text),
            [kind, report] if kind.as_atom() == Some("report") => self.term(report),
            [text, arguments] if chardata(text, &mut format).is_some() => {
                self.one_line(&self.formatted(&format, arguments.items()))
            }
            _ => self.term(message),
        };
        format!("{}: {text}", level.as_atom().unwrap_or("log"))
    }

    /// Puts the arguments in the places of `io:format`'s control sequences, whose widths it ignores.
    /// Formatting them on the node would have let secrets past `redact`.
    fn formatted(self, format: &str, arguments: &[Term]) -> String {
        let (mut characters, mut arguments, mut out) =
            (format.chars(), arguments.iter(), String::new());
        while let Some(character) = characters.next() {
            let is_control =
                |one: &char| *one == '~' || one.is_ascii_alphabetic() && !"tlk".contains(*one);
            match if character == '~' { characters.find(is_control) } else { None } {
                None | Some('~') => out.push(character),
                Some('n') => out.push(' '),
                Some(control) => {
                    let word =
                        |term| if control == 's' { self.plain(term) } else { self.term(term) };
                    out += &arguments.next().map_or("…".into(), word);
                    if matches!(control, 'P' | 'W') {
                        arguments.next();
                    }
                }
            }
        }
        out
    }

    /// `GET /quote/5 -> 200`, from the metadata of one of Plug's events.
    pub fn http(self, metadata: &Term) -> Option<String> {
        let (method, path) = (metadata.get("method")?, metadata.get("request_path")?);
        let status = metadata.get("status").and_then(Term::as_integer);
        let status = status.map(|status| format!(" -> {status}")).unwrap_or_default();
        Some(format!("{} {}{status}", self.plain(method), self.plain(path)))
    }

    /// A query as its text, with its columns left out if it is long. Another event as its name and values.
    pub fn telemetry(self, name: &Term, metadata: &Term) -> String {
        if let Some(query) = metadata.get("query") {
            let whole = EventFormatter { room: usize::MAX >> 1, ..self }.plain(query);
            let from = whole
                .find(" FROM ")
                .filter(|_| whole.starts_with("SELECT ") && whole.len() > self.room);
            let short = from.map(|from| format!("SELECT …{}", &whole[from..]));
            return format!("query {}", self.one_line(&short.unwrap_or(whole)));
        }
        let parts = Vec::from_iter(name.items().iter().map(|part| self.plain(part)));
        let name = if parts.is_empty() { self.term(name) } else { parts.join(".") };
        match (self.http(metadata), metadata) {
            (Some(request), _) => format!("{name} {request}"),
            (None, Term::Map(pairs)) if pairs.is_empty() => name,
            (None, _) => format!("{name} {}", self.term(metadata)),
        }
    }
}
