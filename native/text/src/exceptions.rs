//! Writes exceptions. In Elixir's syntax they have the names and messages that Elixir gives them.

use ferrotrace_format::Term;

use crate::events::EventFormatter;
use crate::names::{NameFormatter, Syntax};

/// The errors of the VM that Elixir's `Exception.normalize/3` turns into exceptions of their own.
const OF_THE_VM: [(&str, &str); 15] = [
    ("badarg", "ArgumentError"),
    ("badarith", "ArithmeticError"),
    ("badarity", "BadArityError"),
    ("badbool", "BadBooleanError"),
    ("badfun", "BadFunctionError"),
    ("badkey", "KeyError"),
    ("badmap", "BadMapError"),
    ("badmatch", "MatchError"),
    ("case_clause", "CaseClauseError"),
    ("cond_clause", "CondClauseError"),
    ("function_clause", "FunctionClauseError"),
    ("system_limit", "SystemLimitError"),
    ("try_clause", "TryClauseError"),
    ("undef", "UndefinedFunctionError"),
    ("with_clause", "WithClauseError"),
];

fn elixir_name(tag: &str) -> Option<&'static str> {
    OF_THE_VM.iter().find(|(error, _)| *error == tag).map(|(_, name)| *name)
}

impl NameFormatter<'_> {
    /// The atom of an error, or the module of an exception.
    pub fn error(self, atom: &str) -> String {
        let known = elixir_name(atom).filter(|_| self.syntax == Syntax::Elixir);
        known.map_or_else(|| self.atom(atom), String::from)
    }
}

impl EventFormatter<'_> {
    /// What follows a call that ended in this `{Class, Reason}`.
    pub fn raised(self, exception: &Term) -> String {
        match exception.fields() {
            [class, reason] => match (class.as_atom().unwrap_or("…"), self.exception(reason)) {
                ("error", Some(exception)) => format!("raised {exception}"),
                (class, _) => format!("raised {class} {}", self.term(reason)),
            },
            _ => format!("raised {}", self.term(exception)),
        }
    }

    /// `RuntimeError: no stock`, if the syntax is Elixir's and that has a name for the reason of an error.
    pub fn exception(self, reason: &Term) -> Option<String> {
        if self.names().syntax != Syntax::Elixir {
            return None;
        }
        let Some(module) = reason.get("__struct__").and_then(Term::as_atom) else {
            let name = elixir_name(reason.fields().first().unwrap_or(reason).as_atom()?)?;
            let value = reason.fields().get(1).map(|value| format!(": {}", self.term(value)));
            return Some(name.to_string() + &value.unwrap_or_default());
        };
        match (module, reason.get("message").filter(|message| message.as_atom().is_none())) {
            ("Elixir.Plug.Conn.WrapperError", _) => {
                let inner = reason.get("reason")?;
                Some(self.exception(inner).unwrap_or_else(|| self.term(inner)))
            }
            (_, Some(message)) => {
                Some(format!("{}: {}", self.names().atom(module), self.plain(message)))
            }
            // Only the exception's own code could make its message, and its fields say as much.
            _ => Some(self.term(reason)),
        }
    }
}
