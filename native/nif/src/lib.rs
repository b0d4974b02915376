//! The NIF library behind `ferrotrace_tracer`: the only crate that knows the VM.
//!
//! Events enter through `callbacks`, whose `walker` copies their terms into a recorder. `control`, `sampler`
//! and `reading` have the NIFs that Ferrotrace's own Erlang code calls.

#[cfg(not(all(unix, target_pointer_width = "64")))]
compile_error!("Ferrotrace supports 64-bit Linux and macOS");

mod callbacks;
mod control;
mod library;
#[cfg(feature = "reading")]
mod reading;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod sampler;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod sampler_absent;
mod spans;
mod term;
mod vm;
mod walker;
