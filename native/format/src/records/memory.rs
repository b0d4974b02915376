//! The record of `sample_memory`.

use std::sync::Arc;

use crate::term::from_term::FromTerm;
use crate::term::{Id, Term};
use crate::{named_enum, term_struct};

/// The node's memory, in bytes.
#[derive(Debug, Default, Clone, PartialEq)]
#[allow(missing_docs)]
pub struct MemorySample {
    /// As `erlang:memory/0` names them.
    pub kinds: Vec<(Arc<str>, i64)>,
    /// Only some samples have these two.
    pub allocators: Vec<AllocatorReading>,
    pub tables: Vec<TableReading>,
}

impl MemorySample {
    /// The bytes of one kind. A VM with an allocator switched off knows none.
    pub fn kind(&self, name: &str) -> Option<i64> {
        self.kinds.iter().find(|(kind, _)| **kind == *name).map(|&(_, bytes)| bytes)
    }
}

impl FromTerm for MemorySample {
    fn from_term(map: &Term) -> Option<Self> {
        let kind =
            |(key, value): &(Term, Term)| FromTerm::from_term(key).zip(i64::from_term(value));
        Some(MemorySample {
            kinds: map.pairs()?.iter().filter_map(kind).collect(),
            allocators: map.field("allocators"),
            tables: map.field("tables"),
        })
    }
}

term_struct! {
    /// One of the VM's allocators, over all its instances.
    pub struct AllocatorReading {
        pub name: Arc<str>,
        pub blocks: i64,
        pub block_bytes: i64,
        pub carriers: i64,
        pub carrier_bytes: i64,
        /// These three count from the VM's start.
        pub allocs: i64,
        pub frees: i64,
        pub reallocs: i64,
    }
}

named_enum! {
    /// How the binaries of a table were measured.
    Accuracy {
        Exact = "exact",
        Estimated = "estimated",
        Unknown = "unknown",
    }
}

term_struct! {
    /// One ETS table.
    pub struct TableReading {
        pub id: Option<Arc<Id>>,
        pub name: Option<Arc<str>>,
        pub owner: Option<Arc<Id>>,
        pub rows: i64,
        /// Its own bytes, and those of the binaries that it keeps alive.
        pub bytes: i64,
        pub binaries: i64,
        pub measure: Option<Accuracy>,
        /// For a table that keeps many binaries: about the bytes of them that its rows have.
        pub shown: Option<i64>,
        /// What it was one sample earlier.
        pub before: Option<TableSize>,
    }
}

term_struct! {
    /// The sizes of a [`TableReading`].
    pub struct TableSize {
        pub rows: i64,
        pub bytes: i64,
        pub binaries: i64,
    }
}
