//! The record of `spans`.

use std::sync::Arc;

use crate::{named_enum, term_struct};

named_enum! {
    /// What a span stands for.
    SpanKind {
        Http = "http",
        Query = "query",
        LiveView = "live_view",
        Job = "job",
        Client = "client",
        Span = "span",
    }
}

term_struct! {
    /// Some of the spans that have ended in one interval. Its other rows follow in records that have no `ns`.
    pub struct SpanInterval {
        /// The time that it covers.
        pub ns: i64,
        pub rows: Vec<SpanRow>,
        /// Whether another tracer kept them from being counted for some of that time.
        pub blocked: bool,
    }
}

term_struct! {
    /// The spans of one name. With neither atoms nor text, those for whose names there was no room.
    pub struct SpanRow {
        pub kind: Option<SpanKind>,
        /// The module and the function that do the work, or for a plain span its event's name.
        pub atoms: Vec<Arc<str>>,
        /// A route, a query, an event, a worker or a host.
        pub text: Arc<str>,
        pub calls: i64,
        pub errors: i64,
        /// The atom that names the last error.
        pub error: Option<Arc<str>>,
        pub total_ns: i64,
        pub max_ns: i64,
        pub queued_ns: Option<i64>,
        /// The start of each bucket, and its calls.
        pub histogram: Vec<(i64, i64)>,
    }
}
