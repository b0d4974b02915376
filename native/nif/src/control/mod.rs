//! The NIFs through which Ferrotrace's Erlang code starts a recorder, steers it and writes to it.

mod recorder;
pub mod secrets;
pub mod settings;
mod writing;
