//! Text for people: safe on a terminal, and with numbers in units.

use std::borrow::Cow;
use std::fmt::Write;

/// Control characters, those that break or reorder a line, and those that XML does not have.
pub fn is_harmful(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Every line of output passes through here.
pub fn harmless(text: &str) -> Cow<'_, str> {
    if !text.contains(is_harmful) {
        return text.into();
    }
    let mut safe = String::new();
    for character in text.chars() {
        if is_harmful(character) {
            let _ = write!(safe, "\\x{{{:X}}}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe.into()
}

/// The text between quotes, with the escapes that Erlang and Elixir share.
pub fn quoted(text: impl IntoIterator<Item = char>, quote: char, out: &mut String) {
    out.push(quote);
    for character in text {
        match "\n\r\t\x1b".find(character).map(|index| b"nrte"[index]) {
            Some(letter) => out.extend(['\\', letter.into()]),
            None if character == quote || character == '\\' => out.extend(['\\', character]),
            None => out.push(character),
        }
    }
    out.push(quote);
}

/// In characters.
pub fn width(text: &str) -> usize {
    text.chars().count()
}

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

/// Lines in which each cell but the last stands at the right of its column.
pub fn columns(rows: &[Vec<String>]) -> Vec<String> {
    let widest =
        |at: usize| rows.iter().filter_map(|row| row.get(at)).map(|cell| width(cell)).max();
    let widths = Vec::from_iter((0..).map_while(widest));
    let line = |row: &Vec<String>| {
        let Some((last, cells)) = row.split_last() else { return String::new() };
        let padded = cells.iter().zip(&widths).map(|(cell, &width)| format!("{cell:>width$}  "));
        harmless((padded.collect::<String>() + last).trim_end()).into_owned()
    };
    rows.iter().map(line).collect()
}

/// `1 call`, `2 calls`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `10:49:35.223792`, for a wall time in nanoseconds in a zone that is so many seconds ahead of UTC.
pub fn time_of_day(wall: i64, utc_offset: i64) -> String {
    let microseconds = wall.rem_euclid(1_000_000_000) / 1000;
    let seconds = (wall.div_euclid(1_000_000_000) + utc_offset).rem_euclid(24 * 3600);
    format!("{:02}:{:02}:{:02}.{microseconds:06}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// `41.5`, for a part that is so many percent of the whole.
pub fn percent(part: i64, whole: i64) -> String {
    format!("{:.1}", 100.0 * part as f64 / whole.max(1) as f64)
}

/// `+20.7MiB`, `-512B`.
pub fn growth(count: i64) -> String {
    format!("{}{}", if count > 0 { "+" } else { "" }, bytes(count))
}
