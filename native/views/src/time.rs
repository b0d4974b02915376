//! Times and durations, as people type and read them.

use jiff::civil::Time;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

const DAY: i64 = 24 * 60 * 60 * 1_000_000_000;

/// A moment that the user names.
#[derive(Clone, Copy)]
pub enum Moment {
    /// Nanoseconds from the trace's start.
    Offset(i64),
    /// Nanoseconds since 1970.
    Wall(i64),
    /// A local time of day, as `print` writes it.
    Clock(Time),
}

impl Moment {
    /// Reads an offset, a time of day or an RFC 3339 time.
    pub fn parse(text: &str) -> Result<Self, String> {
        let wall = || i64::try_from(text.trim().parse::<Timestamp>().ok()?.as_nanosecond()).ok();
        let moment =
            parse_duration(text).ok().map(Moment::Offset).or_else(|| wall().map(Moment::Wall));
        let is_clock = text.contains(':') && !text.contains('-');
        let moment = if is_clock { text.trim().parse().ok().map(Moment::Clock) } else { moment };
        moment.ok_or("expected an offset with its unit, such as 1.5s, or a time such as 10:49:35 or 2026-01-31T10:49:35Z".into())
    }

    /// The moment, in a trace that began at this wall time.
    pub fn wall_time(self, start: i64) -> i64 {
        match self {
            Moment::Offset(offset) => start.saturating_add(offset),
            Moment::Wall(time) => time,
            // One that is long before the start is on the next day.
            Moment::Clock(time) => {
                let ahead = TimeZone::system()
                    .to_datetime(timestamp(start))
                    .time()
                    .duration_until(time)
                    .as_nanos() as i64;
                start.saturating_add(if ahead < -DAY / 2 { ahead + DAY } else { ahead })
            }
        }
    }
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

/// A wall time in nanoseconds, as a date and time.
pub fn timestamp(wall: i64) -> Timestamp {
    Timestamp::from_nanosecond(wall.into()).unwrap_or_default()
}
