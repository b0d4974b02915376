//! Makes requests for Pyroscope's `/ingest` of a trace's CPU samples, and says when to send them.
//!
//! It has no HTTP client. The node sends the requests with OTP's, and the command with its own.

#![forbid(unsafe_code)]

mod outbox;
mod profiles;

pub use outbox::{Answer, Outbox};
pub use profiles::{Profiles, Upload};
