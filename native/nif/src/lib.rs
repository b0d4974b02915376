//! The NIF library behind `ferrotrace_tracer`: the only crate that knows the VM.
//!
//! `callbacks` is where events enter. They leave through `forward`, or through `record`,
//! `seen` and `walker` into a recorder. `control`, `telling` and `reading` are the NIFs that Ferrotrace's own Erlang
//! code calls. Unsafe code stands in `term`, `resource`, `library`, `callbacks`, `host`,
//! `node`, `batch`, `posix`, `style` and `sampler`.

#[cfg(not(all(unix, target_pointer_width = "64")))]
compile_error!("Ferrotrace supports 64-bit Linux and macOS");

mod callbacks;
mod control;
mod digests;
mod library;
mod printing;
mod profiling;
mod reading;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod sampler;
#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
mod sampler_absent;
mod source;
mod style;
mod term;
mod vm;
mod walker;
