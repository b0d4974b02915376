//! What every view of a whole source has in common.

use std::sync::Arc;

use ferrotrace_analysis::driver::{Query, Reading};
use ferrotrace_format::Function;
use serde::Serialize;

/// Says whether a function is one of those that the user has named.
pub type FunctionFilter = Arc<dyn Fn(&Function) -> bool + Send + Sync>;

/// The options of a view. The driver runs its query, and the other methods show that once it is finished.
pub trait View {
    /// What it is made from.
    type Query: Query;

    /// Before the first event.
    fn query(&self) -> Self::Query;

    /// If there is nothing to show: why, and what to record instead.
    fn why_empty(&self, _query: &Self::Query) -> Option<&'static str> {
        None
    }

    /// For people. Whoever prints the lines escapes their control characters.
    fn lines(&self, query: &Self::Query, reading: &Reading) -> Vec<String>;

    /// For programs. [`crate::json::to_value`] escapes its control characters.
    fn json<'a>(&'a self, query: &'a Self::Query, reading: &'a Reading<'a>) -> impl Serialize;
}
