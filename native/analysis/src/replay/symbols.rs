//! Numbers functions, so that an event costs no comparison of names.

use std::sync::Arc;

use ferrotrace_format::{Function, FunctionSymbol};
use rustc_hash::FxHashMap;

/// Past this many, functions share one number.
const MAX_FUNCTIONS: usize = 100_000;
/// A fuzzer would spend its time on making caches.
const CACHE_BITS: u32 = if cfg!(fuzzing) { 3 } else { 14 };

/// Remembers a number for a block's symbol by the symbol's address. Holding on to the symbol keeps
/// that address from being used for another.
pub struct Cache<T>(Box<[Place<T>; 1 << CACHE_BITS]>);

type Place<T> = Option<(Arc<T>, u32)>;

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Cache(vec![None; 1 << CACHE_BITS].try_into().unwrap_or_else(|_| unreachable!()))
    }
}

impl<T> Cache<T> {
    #[inline(always)]
    pub fn get_or(&mut self, symbol: &Arc<T>, number: impl FnOnce() -> u32) -> u32 {
        #[cold]
        fn learn<T>(place: &mut Place<T>, symbol: &Arc<T>, number: impl FnOnce() -> u32) -> u32 {
            place.insert((symbol.clone(), number())).1
        }
        let hash = (Arc::as_ptr(symbol).addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        match &mut self.0[(hash >> (64 - CACHE_BITS)) as usize] {
            Some((known, number)) if Arc::ptr_eq(known, symbol) => *number,
            place => learn(place, symbol, number),
        }
    }
}

/// A function's place in [`Functions`].
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(pub u32);

/// The functions that events have named.
#[derive(Default)]
pub struct Functions {
    all: Vec<Arc<Function>>,
    numbers: FxHashMap<Arc<Function>, u32>,
    cache: Cache<Function>,
    /// By the number of a symbol: the latest block that had a function there, and that function.
    recent: Vec<(u32, FunctionId)>,
    /// `erlang:hibernate/3` and `proc_lib:wake_up/3`, once they are named.
    pub(crate) hibernate: Option<FunctionId>,
    pub(crate) wake_up: Option<FunctionId>,
}

impl Functions {
    #[inline(always)]
    pub(crate) fn id(&mut self, symbol: FunctionSymbol) -> FunctionId {
        let (block, number) = symbol.numbers();
        match self.recent.get(number) {
            Some(&(known, id)) if known == block => id,
            _ => self.learn(symbol),
        }
    }

    #[inline(never)]
    fn learn(&mut self, symbol: FunctionSymbol) -> FunctionId {
        let ((block, number), id) = (symbol.numbers(), self.look_up(symbol.get()));
        *entry(&mut self.recent, number) = (block, id);
        id
    }

    fn look_up(&mut self, function: &Arc<Function>) -> FunctionId {
        FunctionId(self.cache.get_or(function, || {
            if let Some(&number) = self.numbers.get(function) {
                return number;
            }
            if self.all.len() < MAX_FUNCTIONS {
                let id = Some(FunctionId(self.all.len() as u32));
                match (&*function.module, &*function.name, function.arity) {
                    ("erlang", "hibernate", 3) => self.hibernate = id,
                    ("proc_lib", "wake_up", 3) => self.wake_up = id,
                    _ => {}
                }
                self.numbers.insert(function.clone(), self.all.len() as u32);
                self.all.push(function.clone());
            } else if self.all.len() == MAX_FUNCTIONS {
                self.all.push(Function { module: "_".into(), name: "_".into(), arity: 0 }.into());
            }
            self.all.len() as u32 - 1
        }))
    }

    pub(crate) fn overflowed(&self) -> bool {
        self.all.len() > MAX_FUNCTIONS
    }
}

impl std::ops::Index<FunctionId> for Functions {
    type Output = Arc<Function>;

    fn index(&self, id: FunctionId) -> &Arc<Function> {
        &self.all[id.0 as usize]
    }
}

/// The entry at `index`, in a table that grows as it is used.
#[inline]
pub fn entry<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    if index >= table.len() {
        table.resize_with(index + 1, T::default);
    }
    &mut table[index]
}
