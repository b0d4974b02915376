//! Says why CPU time is only estimated.

/// For the `estimate` of a `cpu` record.
pub fn estimate(why: &str) -> String {
    let reason = match why {
        "platform" => "stacks can be sampled only on x86-64 Linux",
        "memory_unreadable" => "the OS refuses process_vm_readv, or has no /proc",
        "unknown_vm" => {
            "this VM has no JIT, or is laid out in a way that the sampler does not know"
        }
        "signal_taken" => "another library in the VM has the signal SIGURG",
        "no_timers" => "the OS refuses timer_create",
        other => other,
    };
    format!("CPU time is by process only, and estimated from reductions, because {reason}")
}
