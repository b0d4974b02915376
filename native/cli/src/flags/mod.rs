//! The flags that several commands have, and the parsers of their values.

pub mod check;
pub mod choice;
pub mod filter;
pub mod scope;
pub mod secrets;
pub mod terms;
pub mod time;
