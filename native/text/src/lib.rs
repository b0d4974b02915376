//! Writes terms, names and quantities for people, in Erlang's syntax or in Elixir's.
//!
//! A [`NameFormatter`] writes atoms, functions and pids. A [`TermFormatter`] builds on it to write any
//! term within a width, and an [`EventFormatter`] on that to write the parts of an event.

#![forbid(unsafe_code)]

mod escape;
mod events;
mod exceptions;
pub mod family;
mod fields;
mod label;
mod label_text;
mod names;
mod reported;
mod shell;
mod table;
mod terms;
pub mod time;
pub mod units;

pub use escape::escape_controls;
pub use events::{EventFormatter, WHOLE};
pub use fields::Preferences;
pub use label::ProcessLabel;
pub use names::{NameFormatter, Syntax};
pub use reported::text_of;
pub use shell::quoted;
pub use table::{Column, cells, columns, width};
pub use terms::{Inspection, Structs, TermFormatter};
