//! Why a VM is not read.

/// Its text says what to do, where anything can be done.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// The process has ended.
    #[error("it has ended")]
    Gone,
    /// Linux does not allow it.
    #[error("{0}")]
    Denied(String),
    /// This part of the VM is not where or as it is known to be. That is also so while the VM starts.
    #[error(
        "{0} could not be confirmed, and is not guessed at. Reading from outside takes OTP 25 to 29 with the JIT, \
         which has finished starting"
    )]
    Unconfirmed(&'static str),
    /// The OS or the CPU is another.
    #[error("reading from outside takes Linux, on x86-64 or aarch64")]
    Platform,
}
