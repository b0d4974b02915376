//! Which release of OTP the VM is.

use ferrotrace_stacks::{Library, Memory, Part};
use regex::bytes::Regex;

/// Those whose source the bits and distances here have been checked against.
const KNOWN: std::ops::RangeInclusive<u32> = 25..=29;

pub struct Release {
    pub otp: u32,
    pub erts: String,
}

impl Release {
    /// From the format with which the VM prints its banner. `None` for a release that is not known.
    pub fn find(executable: &Library, memory: &impl Memory) -> Option<Self> {
        let banner = Regex::new(r"Erlang/OTP ([0-9]{2})%s \[erts-([0-9.]{1,20})\]").ok()?;
        let mut parts =
            executable.ranges(Part::Initialized).chain(executable.ranges(Part::Constants));
        let release = parts.find_map(|range| {
            let bytes = memory.bytes(range.start, range.len())?;
            let (_, parts) = banner.captures(&bytes)?.extract();
            let [otp, erts] = parts.map(String::from_utf8_lossy);
            Some(Release { otp: otp.parse().ok()?, erts: erts.into() })
        });
        release.filter(|release| KNOWN.contains(&release.otp))
    }

    /// Whether pids have 60 bits, and not 28.
    pub fn has_wide_pids(&self) -> bool {
        self.otp >= 26
    }

    /// Whether each queue of signals counts its own messages.
    pub fn counts_by_queue(&self) -> bool {
        self.otp >= 27
    }
}
