//! Flame graphs and plots, as SVG.

mod flame;
mod memory;

pub use flame::{differential_flame_graph, flame_graph};
pub use memory::memory_plot;
