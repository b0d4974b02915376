//! Numbers with their units.

/// `48us`, `20.7ms`.
pub fn duration(nanoseconds: i64) -> String {
    match nanoseconds {
        ..1_000 => format!("{nanoseconds}ns"),
        1_000..1_000_000 => format!("{}us", nanoseconds / 1_000),
        1_000_000..1_000_000_000 => {
            format!("{}.{}ms", nanoseconds / 1_000_000, nanoseconds / 100_000 % 10)
        }
        _ => format!("{}.{:02}s", nanoseconds / 1_000_000_000, nanoseconds / 10_000_000 % 100),
    }
}

/// `512B`, `20.7MiB`.
pub fn bytes(count: i64) -> String {
    match count.unsigned_abs().checked_ilog(1024).unwrap_or(0).min(4) {
        0 => format!("{count}B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
            format!("{:.1}{unit}", count as f64 / f64::from(1024).powi(power as i32))
        }
    }
}

/// `1 call`, `2 calls`.
pub fn count(number: u64, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{number} {noun}{}", if number == 1 { "" } else { ending })
}

/// `41.5`, for a part that is so many percent of the whole.
pub fn percent(part: i64, whole: i64) -> String {
    format!("{:.1}", 100.0 * part as f64 / whole.max(1) as f64)
}

/// `+20.7MiB`, `-512B`.
pub fn growth(count: i64) -> String {
    format!("{}{}", if count > 0 { "+" } else { "" }, bytes(count))
}

/// As [`duration`], with a dash for no time at all.
pub fn duration_or_dash(nanoseconds: i64) -> String {
    if nanoseconds == 0 { "-".into() } else { duration(nanoseconds) }
}

/// `a, b and 3 more`, with at most so many of the names.
pub fn listed(names: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut names = names.into_iter();
    let first = Vec::from_iter(names.by_ref().take(most)).join(", ");
    match names.count() {
        0 => first,
        others => format!("{first} and {others} more"),
    }
}

/// `4,120`.
pub fn grouped(number: i64) -> String {
    match number {
        1000.. => format!("{},{:03}", grouped(number / 1000), number % 1000),
        _ => number.to_string(),
    }
}

/// `40 seconds`, `2 minutes`, `5 hours`, `12 days`.
pub fn rough_time(seconds: f64) -> String {
    let units = [(86_400.0, "day"), (3600.0, "hour"), (60.0, "minute")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 2.0 * length).unwrap_or((1.0, "second"));
    count((seconds / length).round() as u64, unit)
}

/// A rate, as in `0.4` or `1,200`.
pub fn each_second(rate: f64) -> String {
    if rate < 3.0 { format!("{rate:.1}") } else { grouped(rate.round() as i64) }
}
