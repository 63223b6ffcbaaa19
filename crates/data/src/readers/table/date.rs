//! Dates and times of day as seconds.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

/// The spellings besides ISO 8601 that leave no doubt. Commas count as spaces.
const PLAIN_DATES: &[&str] = &[
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y年%m月%d日",
    "%Y-%b-%d",
    "%Y-%m",
    "%m/%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d %b %y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%d/%b/%Y",
    "%b-%d-%Y",
    "%b. %d %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%b %Y",
    "%B %Y",
    "%a %d %b %Y",
    "%A %d %B %Y",
    "%a %b %d %Y",
    "%A %B %d %Y",
];
/// Those of logs, where the time is not simply after the date.
const STAMPS: [&str; 3] =
    ["%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y", "%d/%b/%Y:%H:%M:%S %z"];
/// With no day, other years are rather a ratio or a code, such as `1/4000`.
const YEARS_OF_MONTHS: RangeInclusive<i16> = 1700..=2200;
const CLOCKS: [&str; 4] = ["%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S%.f %p"];
const ZONES: [&str; 6] = ["", " %:::z", " %z", " Z", " UTC", " GMT"];
pub(super) const FEW_DATES: usize = 64;
const EPOCH: Date = Date::constant(1970, 1, 1);

/// What comes first in a date such as `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Order {
    /// No such date has been met.
    Undecided,
    Day,
    Month,
    /// Only for `24-02-01`, since a year of four digits leaves no doubt.
    Year,
}

impl Order {
    pub const DECIDED: [Self; 3] = [Self::Day, Self::Month, Self::Year];

    pub fn words(self) -> Option<&'static str> {
        match self {
            Self::Undecided => None,
            Self::Day => Some("day first"),
            Self::Month => Some("month first"),
            Self::Year => Some("year first"),
        }
    }
}

/// Reads the dates of one column.
pub(super) struct DateParser {
    dates: Vec<String>,
    clocks: Vec<String>,
}

impl DateParser {
    pub fn new(order: Order) -> Self {
        let mut dates: Vec<_> = PLAIN_DATES.iter().copied().map(String::from).collect();
        let mut add = |first: &str, second: &str| {
            for mark in ["/", "-", "."] {
                dates.extend(["%Y", "%y"].map(|year| [first, second, year].join(mark)));
            }
        };
        match order {
            Order::Undecided => {}
            Order::Day => add("%d", "%m"),
            Order::Month => add("%m", "%d"),
            Order::Year => dates.push("%y-%m-%d".into()),
        }
        let clocks = ZONES.iter().flat_map(|zone| CLOCKS.map(|clock| format!("{clock}{zone}")));
        Self { dates, clocks: clocks.collect() }
    }

    /// The seconds since 1970 in UTC, or since midnight for a time with no date.
    pub fn seconds(&mut self, text: &str) -> Option<f64> {
        let (date, time, offset) = match Pieces::parse(text) {
            Ok(iso) => (iso.date(), iso.time().unwrap_or_default(), iso.to_numeric_offset()),
            Err(_) => self.pieces(&text.replace(',', " ")).or_else(|| stamp(text))?,
        };
        let local = date.to_datetime(time).duration_since(EPOCH.into()).as_secs_f64();
        Some(local - f64::from(offset.map_or(0, Offset::seconds)))
    }

    fn pieces(&mut self, text: &str) -> Option<(Date, Time, Option<Offset>)> {
        let date = first_match(&mut self.dates, |format| date_at_start(format, text));
        let (date, rest) = match date {
            Some((date, "")) => return Some((date, Time::midnight(), None)),
            Some((date, rest)) => (date, rest.trim_start_matches([' ', 'T'])),
            None => (EPOCH, text),
        };
        // The parser also takes the one digit of a ratio, such as `16:9`, for minutes.
        rest.split(':').nth(1)?.get(..2)?.parse::<u8>().ok()?;
        let clock =
            first_match(&mut self.clocks, |format| BrokenDownTime::parse(format, rest).ok())?;
        Some((date, clock.to_time().ok()?, clock.offset()))
    }
}

fn stamp(text: &str) -> Option<(Date, Time, Option<Offset>)> {
    let fields = STAMPS.iter().find_map(|format| BrokenDownTime::parse(format, text).ok())?;
    Some((fields.to_date().ok()?, fields.to_time().ok()?, fields.offset()))
}

/// What `parse` makes of the first of `formats` that fits, which is tried first the next time.
fn first_match<T>(formats: &mut [String], parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let (at, parsed) = formats.iter().enumerate().find_map(|(at, own)| Some((at, parse(own)?)))?;
    formats.swap(0, at);
    Some(parsed)
}

/// The date that `text` starts with, and the rest. That of a bare month is its first day.
fn date_at_start<'a>(format: &str, text: &'a str) -> Option<(Date, &'a str)> {
    let (fields, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    let (own, rest) = text.split_at_checked(length)?;
    // The parser also takes a year with too few digits, as in the version `1.2.3`.
    let year = fields.year().filter(|&year| year >= 1000)?;
    let ends_in_two_digits = own.bytes().rev().take(2).all(|byte| byte.is_ascii_digit());
    if (format.ends_with("%y") && !ends_in_two_digits)
        || (fields.day().is_none() && !YEARS_OF_MONTHS.contains(&year))
        || !(rest.is_empty() || rest.starts_with([' ', 'T']))
    {
        return None;
    }
    Some((Date::new(year, fields.month()?, fields.day().unwrap_or(1)).ok()?, rest))
}

/// Whether a column's `distinct` dates are few, and come again in its `cells`, as categories do.
pub(super) fn are_few(distinct: usize, cells: usize) -> bool {
    distinct <= FEW_DATES && 2 * distinct <= cells
}

/// `seconds` since 1970 in ISO 8601.
pub(super) fn shown(seconds: f64) -> String {
    let time = Timestamp::from_microsecond((seconds * 1e6).round() as i64);
    time.map_or_else(|_| seconds.to_string(), |time| time.to_string())
}
