//! The NIF library behind `ferrotrace_tracer`: the only crate that knows the VM.
//!
//! `callbacks` is where events enter. They leave through `forward`, or through `record`,
//! `seen` and `walker` into a recorder. `control`, `telling` and `reading` are the NIFs that Ferrotrace's own Erlang
//! code calls. Unsafe code stands in `term`, `resource`, `library`, `callbacks`, `host`,
//! `node`, `batch`, `posix`, `style` and `sampler`.

#[cfg(not(all(unix, target_pointer_width = "64")))]
compile_error!("Ferrotrace supports 64-bit Linux and macOS");

mod atoms;
mod batch;
mod callbacks;
mod control;
mod digests;
mod dirty;
mod event;
mod following;
mod forward;
mod fun_names;
mod host;
mod library;
mod matcher;
mod node;
mod notes;
mod plain_call;
mod posix;
mod printing;
mod profiling;
mod reading;
mod record;
mod reported;
mod resource;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod sampler;
#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
mod sampler_absent;
mod secrets;
mod seen;
mod settings;
mod source;
mod spared;
mod style;
mod telling;
mod term;
mod walker;
