//! Makes a name of a query: its text without the values that are written into it.

use super::{MAX_TEXT, SpanName};

/// No more of a query is looked at.
const MAX_READ: usize = 8192;
/// A longer list of columns is left out.
const MAX_COLUMNS: usize = 60;
const BEFORE_A_NAME: [&str; 8] =
    ["FROM", "JOIN", "INTO", "UPDATE", "TABLE", "SET", "AS", "RETURNING"];

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$".contains(byte) || !byte.is_ascii()
}

fn after<'a>(text: &'a [u8], end: &[u8]) -> Option<&'a [u8]> {
    let place = text.windows(end.len()).position(|bytes| bytes[0] == end[0] && bytes == end)?;
    Some(&text[place + end.len()..])
}

/// What is inside the quotes, and what follows them. Databases differ on what a backslash means, so after one there
/// is no telling where the quotes end.
fn quoted(rest: &[u8], quote: u8) -> Option<(&[u8], &[u8])> {
    let end = rest.iter().position(|&byte| byte == quote || byte == b'\\')?;
    (rest[end] == quote).then(|| (&rest[..end], &rest[end + 1..]))
}

/// Whether this beginning of a query surely leaves no string and no comment open.
fn ends_outside_a_value(text: &[u8]) -> bool {
    let may_open = |pair: &[u8]| match pair {
        [b'$', next] => !next.is_ascii_digit(),
        _ => matches!(pair, [b'\'' | b'\\' | b'#', _] | b"--" | b"/*"),
    };
    text.iter().filter(|&&byte| byte == b'"').count() % 2 == 0 && !text.windows(2).any(may_open)
}

/// Whether a table, a column or an alias must come next, so that a string cannot.
fn wants_a_name(before: &[u8]) -> bool {
    let before = before.trim_ascii_end();
    let last = before.rsplit(|byte| !is_in_word(byte)).next().unwrap_or_default();
    let is_last = |word: &str| last.eq_ignore_ascii_case(word.as_bytes());
    before.ends_with(b".") || BEFORE_A_NAME.into_iter().any(is_last)
}

impl SpanName {
    /// Adds the query, as far as its values can be told from the rest.
    pub fn push_query(&mut self, query: &[u8]) {
        let mut rest = query[..query.len().min(MAX_READ)].trim_ascii();
        if let Some(source) = rest.strip_prefix(b"SELECT ").and_then(|all| after(all, b" FROM ")) {
            let columns = &rest[..rest.len() - source.len()];
            if columns.len() > MAX_COLUMNS && ends_outside_a_value(columns) {
                self.push("SELECT … FROM ".as_bytes());
                rest = source;
            }
        }
        while !rest.is_empty() {
            match self.push_token(rest).filter(|_| self.text.len() + 8 < MAX_TEXT) {
                Some(later) => rest = later,
                None => return self.push("…".as_bytes()),
            }
        }
    }

    /// Gives what follows the token, if its end is known.
    fn push_token<'a>(&mut self, text: &'a [u8]) -> Option<&'a [u8]> {
        let word = || text.split_at(text.iter().take_while(|byte| is_in_word(byte)).count());
        let (kept, rest) = match text {
            [b'-', b'-', ..] | [b'#', b' ', ..] => {
                return Some(after(text, b"\n").unwrap_or_default());
            }
            [b'/', b'*', comment @ ..] => return after(comment, b"*/"),
            [b'\'', rest @ ..] => (None, quoted(rest, b'\'')?.1),
            // These hold a name in most databases, and a string in MySQL. In doubt it is a string.
            [b'"', rest @ ..] => {
                let (inside, rest) = quoted(rest, b'"')?;
                let is_name = inside.iter().all(is_in_word)
                    && (wants_a_name(&self.text) || rest.starts_with(b"."));
                (is_name.then(|| &text[..inside.len() + 2]), rest)
            }
            // PostgreSQL's other quotes.
            [b'$', next, ..] if !next.is_ascii_digit() => return None,
            [b'0'..=b'9', ..] => (None, word().1),
            [first, ..] if is_in_word(first) => (Some(word().0), word().1),
            [first, ..] if first.is_ascii_whitespace() => {
                (Some(&b" "[..]), text.trim_ascii_start())
            }
            _ => (Some(&text[..1]), &text[1..]),
        };
        match kept {
            Some(kept) => self.push(kept),
            None => self.push_value(),
        }
        Some(rest)
    }

    /// A list of values is one, so that its length makes no new name.
    fn push_value(&mut self) {
        let joints = self.text.iter().rev().take_while(|byte| b", .".contains(byte)).count();
        match self.text[..self.text.len() - joints].last() {
            Some(b'?') => self.text.truncate(self.text.len() - joints),
            _ => self.push(b"?"),
        }
    }
}

#[cfg(test)]
mod tests {
    use ferrotrace_format::records::SpanKind;

    use super::*;

    fn name(query: &str) -> String {
        let mut name = SpanName::new(SpanKind::Query);
        name.push_query(query.as_bytes());
        String::from_utf8_lossy(&name.text).into()
    }

    #[test]
    fn a_query_with_parameters_is_its_own_name() {
        let query = r#"SELECT u0."id" FROM "users" AS u0 WHERE (u0."shop_id" = "shops"."id" AND u0."a" = $1)"#;
        assert_eq!(name(query), query);
    }

    #[test]
    fn no_value_is_in_a_name() {
        for (query, expected) in [
            ("UPDATE t1\n  SET a = 'it''s', b = 1.5e3 -- hunter2", "UPDATE t1 SET a = ?, b = ? "),
            ("DELETE FROM t WHERE id IN (1, 2,3) /* hunter2 */", "DELETE FROM t WHERE id IN (?) "),
            (r#"SET a = "hunter2", b("two words")"#, "SET a = ?, b(?)"),
            (r"SET a = 'x\', b = 'hunter2'", "SET a = …"),
            ("SET a = $tag$hunter2$tag$", "SET a = …"),
            ("SET a = 'hunter2", "SET a = …"),
            (r#"INSERT INTO "t" VALUES ("hunter2", 1)"#, r#"INSERT INTO "t" VALUES (?)"#),
            (r#"CREATE USER a IDENTIFIED BY "hunter2""#, "CREATE USER a IDENTIFIED BY ?"),
            (r#"WHERE a LIKE "hunter2""#, "WHERE a LIKE ?"),
        ] {
            assert_eq!(name(query), expected);
        }
    }

    #[test]
    fn the_columns_do_not_end_inside_a_value() {
        for (open, close) in [("'", "'"), ("\"", "\""), ("$$", "$$"), ("/*", "*/"), ("--", "\n")] {
            let query = format!("SELECT {open}{} FROM hunter2{close} FROM t", "a ".repeat(40));
            assert!(!name(&query).contains("hunter2"), "{query}");
        }
    }

    #[test]
    fn a_long_query_is_cut() {
        assert_eq!(name(&format!("SELECT {}b FROM t", "a, ".repeat(100))), "SELECT … FROM t");
        assert!(name(&"word ".repeat(9000)).len() <= MAX_TEXT);
    }
}
