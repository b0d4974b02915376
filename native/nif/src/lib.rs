//! The NIF library behind `ferrotrace_tracer`: the only crate that knows the VM.
//!
//! `callbacks` is where events enter. They leave through `forward`, or through `record` and
//! `walker` into a recorder. `control` and `reading` are the NIFs that Ferrotrace's own Erlang
//! code calls. Unsafe code stands in `term`, `resource`, `library`, `callbacks`, `host`,
//! `node`, `batch` and `printing`.

#[cfg(not(all(unix, target_pointer_width = "64")))]
compile_error!("Ferrotrace supports 64-bit Linux and macOS");

mod atoms;
mod batch;
mod callbacks;
mod control;
mod event;
mod forward;
mod host;
mod library;
mod node;
mod posix;
mod printing;
mod profiling;
mod reading;
mod record;
mod resource;
mod settings;
mod source;
mod spared;
mod term;
mod walker;
