//! Shows a trace to people: terms, lines, trees and tables as text, and the same as JSON.
//!
//! The shell and the CLI both use this crate, so that each thing is worded once. It does no I/O.

#![forbid(unsafe_code)]

mod branch;
mod caveats;
pub mod family;
mod item;
mod label;
mod layout;
mod line;
pub mod memory;
mod paint;
mod reported;
pub mod requests;
pub mod samples;
mod spelling;
pub mod stacks;
mod stats;
mod table;
mod telling;
mod terms;
pub mod text;
mod tree;

#[cfg(feature = "full")]
pub mod filter;
#[cfg(feature = "full")]
pub mod info;
#[cfg(feature = "full")]
pub mod json;
#[cfg(feature = "full")]
pub mod request_json;
#[cfg(feature = "full")]
pub mod scope;
#[cfg(feature = "full")]
pub mod time;

pub use caveats::CaveatsText;
pub use item::{Item, Origin};
pub use label::Label;
pub use layout::{Layout, Line};
pub use line::{WHOLE, Worded, Wording};
pub use paint::{Colour, Painter};
pub use spelling::{Spelling, Syntax, elixir_alias};
pub use stats::{StatsOrder, StatsTable};
pub use table::{Order, Top};
pub use telling::Preferences;
pub use terms::{Inspection, Structs, Writer};
