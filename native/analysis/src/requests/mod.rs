//! Followed requests, each as a tree of steps across its processes.

mod assembly;
mod builder;
mod describe;
mod event;
mod gaps;
mod order;
mod outline;
mod request;
mod standing;

pub use assembly::Requests;
pub use describe::{NamedRequest, RequestFormatter};
pub use outline::{Outline, Timing};
pub use request::{Action, Hop, HopKind, Request, RequestStep};
pub use standing::Standing;
