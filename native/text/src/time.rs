//! Wall times, which are nanoseconds since 1970.

use std::sync::LazyLock;

use jiff::Timestamp;
pub use jiff::tz::TimeZone;

/// The time zone of this machine.
pub fn local_zone() -> &'static TimeZone {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    &ZONE
}

/// It displays as in RFC 3339.
pub fn timestamp(wall: i64) -> Timestamp {
    Timestamp::from_nanosecond(wall.into()).unwrap_or_default()
}

/// `10:49:35.223792`.
pub fn time_of_day(wall: i64, zone: &TimeZone) -> String {
    format!("{:.6}", zone.to_datetime(timestamp(wall)).time())
}
