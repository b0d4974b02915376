//! The shell's door to the driver. It decodes what Erlang asks for, and makes terms of the results.
//!
//! The crates below it do all the reading and the wording, as they do for the command.

mod origin;
mod printing;
mod push;
mod reader;
mod request;
mod rows;
mod style;
mod task;
