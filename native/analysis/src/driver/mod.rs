//! Runs a query over a source, for the shell and the command alike.
//!
//! The [`Driver`] reads the events, decodes each record once, keeps to the [`Scope`], and notes the
//! [`Losses`]. A [`Query`] only adds up what it is given.

mod item;
mod losses;
mod query;
mod route;
mod run;
mod scope;

pub(crate) use item::bounded;
pub use item::{Item, Reading, Traces};
pub use losses::{Losses, MutedSet};
pub use query::{Outside, Query, QueryError};
pub use route::Route;
pub use run::{Driver, DriverError, Progress, Settings};
pub use scope::{Moment, Scope, bare_process};
