//! The payloads of the frames that hold no events, which are in bincode's encoding.

use std::collections::BTreeMap;

use bincode::config::{Config, standard};

use super::bytes::{Malformed, Result};
use super::frame::{Frame, FrameKind};

/// Text by key. Readers ignore keys that they do not know.
pub type Keyed = BTreeMap<String, String>;
/// Processes, in the external format, and what is known of each.
pub type Names = Vec<(Vec<u8>, Keyed)>;
/// Module, function, arity and count. A tag's count has the tag as function and no module.
pub type Totals = Vec<(Option<String>, String, u8, u64)>;

fn config() -> impl Config {
    standard().with_limit::<{ 32 << 20 }>()
}

pub fn decode<T: bincode::Decode<()>>(payload: &[u8]) -> Result<T> {
    bincode::decode_from_slice(payload, config()).map(|(value, _)| value).or(Err(Malformed))
}

impl Frame {
    /// A header or end from [`Keyed`], or a frame of [`Names`] or [`Totals`].
    pub fn of_value(kind: FrameKind, value: &impl bincode::Encode) -> Self {
        // Encoding plain collections into memory has no way to fail.
        Frame::new(kind, &bincode::encode_to_vec(value, config()).unwrap_or_default())
    }
}
