//! Why a trace ended.

/// Why a trace ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reason {
    Stopped,
    MaxEvents,
    MaxTime,
    MaxBytes,
    MaxRate,
    Budget,
    OwnerDown,
    Cleared,
    /// The trace's process died, or the drain thread panicked.
    Crashed,
    /// The library was unloaded, or replaced by another.
    Unloaded,
    /// With the OS's error number.
    WriteError(i32),
}

impl Reason {
    const NAMED: [(Reason, &str); 10] = [
        (Reason::Stopped, "stopped"),
        (Reason::MaxEvents, "max_events"),
        (Reason::MaxTime, "max_time"),
        (Reason::MaxBytes, "max_bytes"),
        (Reason::MaxRate, "max_rate"),
        (Reason::Budget, "budget"),
        (Reason::OwnerDown, "owner_down"),
        (Reason::Cleared, "cleared"),
        (Reason::Crashed, "crashed"),
        (Reason::Unloaded, "unloaded"),
    ];

    /// As in a summary and in a file's end.
    pub fn name(self) -> &'static str {
        Self::NAMED
            .iter()
            .find(|(reason, _)| *reason == self)
            .map_or("write_error", |(_, name)| name)
    }

    /// The reverse of [`Self::name`].
    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|(_, known)| *known == name).map(|(reason, _)| *reason)
    }

    /// A number that an atomic can hold. It is never zero, and negative for a write error.
    pub(crate) fn code(self) -> i64 {
        match self {
            Reason::WriteError(number) => -i64::from(number.max(1)),
            _ => 1 + Self::NAMED.iter().take_while(|(reason, _)| *reason != self).count() as i64,
        }
    }

    pub(crate) fn from_code(code: i64) -> Option<Self> {
        match code {
            ..0 => Some(Reason::WriteError(-code as i32)),
            0 => None,
            _ => Some(Self::NAMED[code as usize - 1].0),
        }
    }
}
