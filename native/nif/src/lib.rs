//! The NIF library behind `ferrotrace_tracer`: the only crate that knows the VM.

mod atoms;
mod callbacks;
mod event;
mod forward;
mod library;
mod term;
