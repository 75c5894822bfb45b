//! Finding the UUIDs, random names, dates and timestamps in a text. Whether one may be masked is for
//! [`Fresh`](super::Fresh) to say.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
pub(crate) use rollbook_sources::exchanges::UUID;
use rollbook_trace::Digest;
use serde_json::Value;

use super::built_in::{NAMES, NameKind};

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const MONTH: &str = "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?\
    |sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)";
const WEEKDAY: &str = "(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tue|wed|thu|fri|sat|sun)";
/// A time of day. Zones are listed by name, since any three capitals would also match the `GET` in a log's line.
const TIME: &str = concat!(
    r"(?<hour>\d{1,2}):(?<minute>\d\d)",
    r"(?::(?<second>\d\d)(?:\.(?<fraction>\d+)|,\d{3} )?(?: ?(?:GMT|UTC)?(?<offset>[+-]\d\d:?\d\d))?)?",
    r"(?:(?: |(?u:\x{202F}))?(?<half>[AP]M)\b)?",
    r"(?:(?<utc>Z| UTC| GMT)\b| (?:[ECMP][SD]T|[CEW]ES?T|[BIJK]ST|AE[SD]T|NZ[SD]T|MSK|HKT)\b)?",
);

pub(super) const SECOND_MS: i64 = 1000;
pub(super) const MINUTE_MS: i64 = 60 * SECOND_MS;
pub(super) const HOUR_MS: i64 = 60 * MINUTE_MS;
pub(super) const DAY_MS: i64 = 24 * HOUR_MS;

static TIME_OF_DAY: LazyLock<Regex> = LazyLock::new(|| ascii_regex(TIME));
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let time = ascii_regex(r"\?<[a-z]+>").replace_all(TIME, "?:");
    let day = r"\d{1,2}(?:st|nd|rd|th)?";
    let dates = [
        r"20\d\d[-/.]\d{1,2}[-/.]\d{1,2}".to_owned(),
        r"\d{1,2}[-/.]\d{1,2}[-/.]20\d\d".to_owned(),
        r"\d{1,2}/\d{1,2}/\d\d\b".to_owned(),
        r"\b20\d\d[01]\d[0-3]\d\b".to_owned(),
        r"20\d\d(?u:年)\d{1,2}(?u:月)\d{1,2}(?u:日)".to_owned(),
        format!(r"{MONTH}\.? +{day},? 20\d\d"),
        format!(r"{day}(?: of)?[ -]{MONTH}\.?,?[ -]20\d\d"),
    ];
    let date_first = format!(
        r"(?:{})(?: \({WEEKDAY}\)|(?:,? |\nday: ){WEEKDAY}\b)?(?:(?:T|,? (?:at |- )?|,?\s(?:current )?time: ){time})?",
        dates.join("|")
    );
    // This is how `date` and Git print a time.
    let year_last = format!(r"{MONTH} +\d{{1,2}} {time}(?: [A-Z]{{3,5}}| [+-]\d\d)? 20\d\d(?: [+-]\d{{4}})?");
    let names = Vec::from_iter(NAMES.iter().map(|kind| kind.shape)).join("|");
    ascii_regex(&format!("{UUID}|(?:{WEEKDAY},? +)?(?:{year_last}|{date_first})|(?-i:{names})"))
});
static NAME_SHAPES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    NAMES.iter().map(|kind| ascii_regex(&format!("^(?-i:{})$", kind.shape.replace(r"\b", "")))).collect()
});

/// A pattern that ignores case, and whose classes and word boundaries are those of ASCII.
pub(super) fn ascii_regex(pattern: &str) -> Regex {
    Regex::new(&format!("(?i-u){pattern}")).expect("a built-in pattern is valid")
}

pub(crate) struct Token {
    pub(crate) range: Range<usize>,
    pub(crate) kind: TokenKind,
}

#[derive(Clone, Copy)]
pub(crate) enum TokenKind {
    Id(u128),
    Name(Name),
    Moment(Moment),
}

/// A word that has the shape of a random name.
#[derive(Clone, Copy)]
pub(crate) struct Name {
    /// The hash of its text.
    pub(crate) id: u128,
    pub(crate) kind: &'static NameKind,
    /// Whether the words before it here say that it is one.
    pub(crate) is_labelled: bool,
}

/// A date, with or without a time of day.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Moment {
    /// The days, counted from 1970, that the date may mean. They differ for one such as `01/02/2027`.
    pub(super) days: [i64; 2],
    pub(super) time: Option<TimeOfDay>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct TimeOfDay {
    /// In whole seconds since midnight.
    pub(super) ms: i64,
    /// A minute or a second.
    pub(super) precision_ms: i64,
    /// How far its zone is ahead of UTC, if it says so.
    pub(super) offset_ms: Option<i64>,
    /// Whether it falls on a quarter of an hour, as the times that people choose do.
    pub(super) is_round: bool,
}

/// The tokens of `text`, in order.
pub(super) fn find(text: &str) -> impl Iterator<Item = Token> {
    TOKEN.find_iter(text).filter_map(|found| {
        let range = found.range();
        if let Some(id) = uuid(found.as_str()) {
            return Some(Token { range, kind: TokenKind::Id(id) });
        }
        let is_digit = |character: char| character.is_ascii_digit();
        let starts_in_number = text[..range.start].ends_with(is_digit) && found.as_str().starts_with(is_digit);
        let ends_in_number = text[range.end..].starts_with(is_digit) && found.as_str().ends_with(is_digit);
        let before = &text[..range.start];
        let is_number = found.as_str().chars().all(is_digit);
        // Outputs are full of numbers, and one is a token only after a label or as a date such as 20261225.
        let has_label = || NAMES.iter().flat_map(|kind| kind.labels).any(|label| before.ends_with(label));
        if is_number && !(range.len() == 8 && found.as_str().starts_with("20")) && !has_label() {
            return None;
        }
        let kind = match name(before, found.as_str()).filter(|name| name.is_labelled || !is_number) {
            Some(name) => TokenKind::Name(name),
            None if starts_in_number || ends_in_number => return None,
            None => TokenKind::Moment(moment(found.as_str())?),
        };
        Some(Token { range, kind })
    })
}

fn name(before: &str, word: &str) -> Option<Name> {
    let kind = &NAMES[NAME_SHAPES.iter().position(|shape| shape.is_match(word))?];
    let id = u128::from_le_bytes(*Digest::of(word.as_bytes()).as_bytes().first_chunk()?);
    Some(Name { id, kind, is_labelled: kind.labels.iter().any(|label| before.ends_with(label)) })
}

/// The value of `text`, if all of it is a UUID.
pub(crate) fn uuid(text: &str) -> Option<u128> {
    let is_shaped = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    is_shaped.then(|| u128::from_str_radix(&text.replace('-', ""), 16).ok())?
}

/// The time of day in a timestamp, as it is written.
pub(super) fn written_time(timestamp: &str) -> Option<&str> {
    Some(TIME_OF_DAY.find(timestamp)?.as_str())
}

fn moment(text: &str) -> Option<Moment> {
    let time = TIME_OF_DAY.captures(text);
    let date = TIME_OF_DAY.replace(text, " ").to_ascii_lowercase();
    let parts = date.split(|it: char| !it.is_ascii_digit());
    let parts = parts.flat_map(|it| {
        if it.len() == 8 && it.starts_with("20") { vec![&it[..4], &it[4..6], &it[6..]] } else { vec![it] }
    });
    let numbers: Vec<i16> = parts.filter_map(|it| it.parse().ok()).collect();
    let named = MONTHS.iter().position(|month| date.contains(month));
    let readings = match (named, &numbers[..]) {
        (Some(month), [day, .., _]) => [[*numbers.iter().find(|it| **it >= 2000)?, month as i16 + 1, *day]; 2],
        (None, &[year, month, day]) if year >= 2000 => [[year, month, day]; 2],
        (None, &[first, second, year]) => {
            let year = 2000 + year % 1000;
            [[year, first, second], [year, second, first]]
        }
        _ => return None,
    };
    let [one, other] = readings.map(day_number);
    Some(Moment { days: [one.or(other)?, other.or(one)?], time: time.as_ref().map(time_of_day) })
}

fn day_number([year, month, day]: [i16; 3]) -> Option<i64> {
    let date = jiff::civil::Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    Some(date.duration_since(jiff::civil::date(1970, 1, 1)).as_hours() / 24)
}

fn time_of_day(groups: &regex::Captures<'_>) -> TimeOfDay {
    let text = |name| groups.name(name).map(|group| group.as_str());
    let number = |name| text(name).and_then(|digits| digits.parse::<i64>().ok());
    let hour = number("hour").unwrap_or(0);
    let hour = text("half").map_or(hour, |half| hour % 12 + if half.eq_ignore_ascii_case("pm") { 12 } else { 0 });
    let ms = hour * HOUR_MS + number("minute").unwrap_or(0) * MINUTE_MS + number("second").unwrap_or(0) * SECOND_MS;
    let offset = text("offset").and_then(|offset| offset.replace(':', "").parse::<i64>().ok());
    TimeOfDay {
        ms,
        precision_ms: if text("second").is_some() { SECOND_MS } else { MINUTE_MS },
        offset_ms: offset.map(|it| it / 100 * HOUR_MS + it % 100 * MINUTE_MS).or(text("utc").map(|_| 0)),
        is_round: ms % (15 * MINUTE_MS) == 0 && text("fraction").is_none_or(|it| it.bytes().all(|digit| digit == b'0')),
    }
}

/// `text` with each of these ranges replaced. They must be in order, and must not overlap.
pub(crate) fn replace<'t>(
    text: &'t str,
    replacements: impl IntoIterator<Item = (Range<usize>, impl AsRef<str>)>,
) -> Cow<'t, str> {
    let mut changed = String::new();
    let mut done = 0;
    for (range, replacement) in replacements {
        changed.extend([&text[done..range.start], replacement.as_ref()]);
        done = range.end;
    }
    if done == 0 { text.into() } else { (changed + &text[done..]).into() }
}

/// Passes each string in `value` through `edit`.
pub(crate) fn edit_strings(value: &mut Value, edit: &mut impl FnMut(&str) -> Cow<'_, str>) {
    match value {
        Value::String(text) => {
            if let Cow::Owned(changed) = edit(text) {
                *text = changed;
            }
        }
        Value::Array(elements) => elements.iter_mut().for_each(|element| edit_strings(element, edit)),
        Value::Object(members) => members.values_mut().for_each(|member| edit_strings(member, edit)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The moment that is the whole of `text`.
    #[track_caller]
    fn whole(text: &str) -> Moment {
        match &Vec::from_iter(find(text))[..] {
            [Token { range, kind: TokenKind::Moment(moment) }] if range.len() == text.len() => *moment,
            _ => panic!("{text} is not one moment"),
        }
    }

    #[test]
    fn a_date_is_read_in_its_usual_spellings() {
        let spellings = "2026-12-25; 2026/12/25; 12/25/2026; 25/12/2026; 25.12.2026; December 25, 2026; Dec 25 2026; \
            Friday, December 25th, 2026; Fri Dec 25 2026; 25 December 2026; 25-Dec-2026; 2026-12-25 (Friday); \
            12/25/26; 20261225; 2026年12月25日; 2026-12-25\nDay: Friday";
        for text in spellings.split("; ") {
            assert!(whole(text) == Moment { days: [20_812; 2], time: None }, "{text}");
        }
        assert_eq!(whole("01/02/2027").days, [20_820, 20_850]);
        assert_eq!(find("12026-12-25, 2026-12-255, 2026-13-40, 1.2.3").count(), 0);
    }

    #[test]
    fn a_time_is_read_with_its_zone() {
        let cases = [
            ("2026-12-25T19:04:05.250Z", Some(0)),
            ("2026-12-25 19:04:05", None),
            ("2026-12-25 - 19:04:05", None),
            ("2026-12-25\nTime: 19:04:05", None),
            ("2026-12-25T19:04:05-03:30", Some(-210)),
            ("Fri Dec 25 19:04:05 UTC 2026", Some(0)),
            ("Fri Dec 25 19:04:05 CET 2026", None),
            ("Fri, 25 Dec 2026 19:04:05 +0100", Some(60)),
            ("12/25/2026, 7:04:05\u{202f}PM", None),
        ];
        for (text, offset_minutes) in cases {
            let Moment { days, time: Some(time) } = whole(text) else { panic!("{text} has no time") };
            let found = (days[0], time.ms / SECOND_MS, time.offset_ms.map(|ms| ms / MINUTE_MS));
            assert_eq!(found, (20_812, 68_645, offset_minutes), "{text}");
        }
        assert_eq!(find("2026-12-25 19:04:05 GET /").next().map(|token| token.range), Some(0..19));
    }
}
