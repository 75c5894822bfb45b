//! Dates and times as people type them.

use std::ops::Range;

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, ZonedDateTime};
use rollbook_trace::Timestamp;

const FORMS: &str = "write a day as 2026-12-01 or 20261201, a month as 2026-12, a time as \"2026-12-01 14:30\", or \
                     `today`, `yesterday`, or how long ago: 30min, 12h, 7d, 2w, 3mo";

/// The time that `text` stands for, in the local zone: a whole day or month, or one moment.
pub(super) fn parse(text: &str) -> Result<Range<Timestamp>, String> {
    parse_at(text, &jiff::Timestamp::now().to_zoned_datetime(TimeZone::system()))
}

fn parse_at(text: &str, now: &ZonedDateTime) -> Result<Range<Timestamp>, String> {
    let text = text.trim();
    let zone = now.time_zone();
    let millisecond = |time: ZonedDateTime| Timestamp(time.timestamp().as_millisecond());
    if let Some(days) = days(text, now.date()) {
        let start = |day: Date| day.to_zoned_datetime(zone.clone()).map(millisecond);
        let range = days.and_then(|days| Ok(start(days.start)?..start(days.end)?));
        return range.map_err(|error| format!("there is no such day ({error}); {FORMS}"));
    }
    let local = || text.parse::<DateTime>().ok()?.to_zoned_datetime(zone.clone()).ok();
    let moment =
        Timestamp::parse(text).or_else(|| local().or_else(|| now.checked_sub(ago(text)?).ok()).map(millisecond));
    moment.map(|moment| moment..Timestamp(moment.0 + 1)).ok_or_else(|| FORMS.into())
}

/// The days that `text` names, if it has the form of a day or a month.
fn days(text: &str, today: Date) -> Option<Result<Range<Date>, jiff::Error>> {
    let whole = |day: Date| Ok(day..day.tomorrow()?);
    let parts: Vec<_> = match text.to_ascii_lowercase().as_str() {
        "today" => return Some(whole(today)),
        "yesterday" => return Some(today.yesterday().and_then(whole)),
        _ if text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit()) => {
            vec![&text[..4], &text[4..6], &text[6..]]
        }
        _ => text.split(['-', '/', '.']).collect(),
    };
    // With the year last, the order of the day and the month would be a guess.
    let year = parts.first().filter(|year| year.len() == 4)?.parse().ok()?;
    let rest: Vec<i8> = parts[1..].iter().map(|part| part.parse().ok()).collect::<Option<_>>()?;
    match rest[..] {
        [month] => Some(Date::new(year, month, 1).and_then(|first| Ok(first..first.last_of_month().tomorrow()?))),
        [month, day] => Some(Date::new(year, month, day).and_then(whole)),
        _ => None,
    }
}

/// `7d`, `2 weeks` or `3 days ago`.
fn ago(text: &str) -> Option<Span> {
    Some(text.parse::<Span>().ok()?.abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The start and the end of `text`, as read at noon on 15 March 2026, nine hours east of Greenwich.
    fn read(text: &str) -> Result<[String; 2], String> {
        let now = "2026-03-15T03:00:00Z".parse::<jiff::Timestamp>().unwrap();
        let range = parse_at(text, &now.to_zoned_datetime(TimeZone::fixed(jiff::tz::offset(9))))?;
        Ok([range.start, range.end].map(|time| time.to_rfc3339()[5..16].to_owned()))
    }

    #[test]
    fn a_day_or_a_month_is_whole_and_local() {
        for text in ["2026-03-14", "20260314", "2026/3/14", " Yesterday "] {
            assert_eq!(read(text).unwrap(), ["03-13T15:00", "03-14T15:00"], "{text}");
        }
        assert_eq!(read("today").unwrap(), ["03-14T15:00", "03-15T15:00"]);
        assert_eq!(read("2026-02").unwrap(), ["01-31T15:00", "02-28T15:00"]);
    }

    #[test]
    fn a_moment_is_local_unless_it_has_a_zone() {
        let moments = [
            ("2026-03-01 14:30", "03-01T05:30"),
            ("2026-03-01T14:30:00Z", "03-01T14:30"),
            ("7d", "03-08T03:00"),
            ("2 weeks ago", "03-01T03:00"),
            ("90min", "03-15T01:30"),
            ("1mo", "02-15T03:00"),
        ];
        for (text, expected) in moments {
            assert_eq!(read(text).unwrap(), [expected; 2], "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in ["", "7", "01/02/2026", "2026", "soon", "99999999999d"] {
            assert_eq!(read(text).unwrap_err(), FORMS, "{text}");
        }
        assert!(read("2026-02-30").unwrap_err().starts_with("there is no such day"));
    }
}
