//! What the VM calls its threads.

use ferrotrace_format::records::SchedulerKind;

/// A thread's name without its number: `erts_poll` for `erts_poll_0`.
pub fn thread_kind(name: &str) -> &str {
    name.trim_matches(|character: char| character.is_ascii_digit() || "_-\n".contains(character))
}

/// The kind and the number of the scheduler whose thread has this name. A thread that a NIF starts inherits its
/// scheduler's name, so only the oldest of a name is that scheduler.
pub fn scheduler_named(name: &str) -> Option<(SchedulerKind, usize)> {
    // OTP 25 has the first name of each pair, cut to fit, and later releases the second.
    let kind = match thread_kind(name) {
        "scheduler" | "erts_sched" => SchedulerKind::Normal,
        kind if kind.starts_with("dirty_cpu_") || kind == "erts_dcpus" => SchedulerKind::DirtyCpu,
        kind if kind.starts_with("dirty_io_") || kind == "erts_dios" => SchedulerKind::DirtyIo,
        _ => return None,
    };
    Some((kind, name.trim_matches(|character: char| !character.is_ascii_digit()).parse().ok()?))
}
