//! Times and durations, as people type them.

use ferrotrace_analysis::driver::Moment;
use jiff::{SignedDuration, Timestamp};

/// Reads an offset, a time of day or an RFC 3339 time.
pub fn parse_moment(text: &str) -> Result<Moment, String> {
    let wall = || i64::try_from(text.trim().parse::<Timestamp>().ok()?.as_nanosecond()).ok();
    let moment = if text.contains(':') && !text.contains('-') {
        text.trim().parse().ok().map(Moment::Clock)
    } else {
        parse_duration(text).ok().map(Moment::Offset).or_else(|| wall().map(Moment::Wall))
    };
    moment.ok_or("expected an offset with its unit, such as 1.5s, or a time such as 10:49:35 or 2026-01-31T10:49:35Z".into())
}

/// Reads `20ms` or `1.5s` as nanoseconds.
pub fn parse_duration(text: &str) -> Result<i64, String> {
    let parsed = text
        .trim()
        .parse::<SignedDuration>()
        .ok()
        .and_then(|duration| duration.as_nanos().try_into().ok());
    let nanoseconds = if text.trim() == "0" { Some(0) } else { parsed };
    nanoseconds
        .filter(|&count| count >= 0)
        .ok_or("expected a duration with its unit, such as 20ms or 1.5s".into())
}
