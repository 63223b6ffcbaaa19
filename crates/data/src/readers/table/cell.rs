//! What the text of one cell means.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

const MISSING: [&str; 7] = ["", "?", "NA", "N/A", "#N/A", "NaN", "null"];
const UNITS: [char; 7] = ['%', '$', '€', '£', '¥', '₹', '₩'];
/// How far the wide forms that East Asian keyboards type are from ASCII.
const FULL_WIDTH_OFFSET: u32 = 0xfee0;

/// A character that can stand before the decimals, or between thousands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    Point,
    Comma,
}

/// What a number's spelling tells of the decimal mark.
#[derive(Clone, Copy)]
pub(super) enum Spelling {
    Plain,
    Shows(Mark),
    /// Such as `1,234`. It was read as a fraction, but may be a thousand times that.
    Doubtful(Mark),
}

pub(super) enum Parsed<'a> {
    Missing,
    Number(f64, Spelling),
    Word(Cow<'a, str>),
}

/// `text` without what surrounds a value unseen, or quotes that a space hid from the CSV reader.
pub(super) fn trimmed(text: &str) -> &str {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}');
    let unquoted = text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
    unquoted.map_or(text, str::trim)
}

/// `text` with one spelling for what looks the same: accents, wide letters, spaces and minus signs.
pub(super) fn normalized(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let plain = |c| match c {
        '\u{2212}' => '-',
        '\u{a0}' | '\u{2009}' | '\u{202f}' => ' ',
        '\u{ff01}'..='\u{ff5e}' => char::from((u32::from(c) - FULL_WIDTH_OFFSET) as u8),
        _ => c,
    };
    text.nfc().map(plain).collect()
}

pub(super) fn parse(text: &str) -> Parsed<'_> {
    // Most cells of a large file are numbers as Rust reads them.
    if let Some((value, spelling)) = plain_number(text) {
        return Parsed::Number(value, spelling);
    }
    let text = normalized(trimmed(text));
    if MISSING.iter().any(|missing| missing.eq_ignore_ascii_case(&text)) {
        return Parsed::Missing;
    }
    match plain_number(&text).or_else(|| local_number(&text)) {
        Some((value, spelling)) => Parsed::Number(value, spelling),
        None => Parsed::Word(text),
    }
}

/// The number and the unit in a word such as `37.2%`, `-$1,234.50` or `12,50 €`.
pub(super) fn amount(word: &str) -> Option<(String, char)> {
    let unit = word.chars().find(|c| UNITS.contains(c))?;
    let (before, after) = word.split_once(unit)?;
    let number = match (before.trim_end(), after.trim_start()) {
        (number, "") | ("", number) => number.to_owned(),
        ("-", number) => format!("-{number}"),
        _ => return None,
    };
    matches!(parse(&number), Parsed::Number(..)).then_some((number, unit))
}

/// A number as Rust reads it, within the range of f32.
#[inline]
pub(super) fn plain_value(text: &str) -> Option<f64> {
    // Adding zero makes -0 the same category as 0.
    text.parse::<f64>().ok().filter(|&value| (value as f32).is_finite()).map(|value| value + 0.0)
}

/// A short whole number with no sign and no leading zero, such as a pixel or a label.
#[inline]
pub(super) fn short_whole(text: &str) -> Option<f64> {
    let digits = text.as_bytes();
    if !matches!(digits, [_] | [b'1'..=b'9', ..]) || digits.len() > 9 {
        return None;
    }
    let mut value = 0;
    for digit in digits {
        value = 10 * value + char::from(*digit).to_digit(10)?;
    }
    Some(value.into())
}

fn plain_number(text: &str) -> Option<(f64, Spelling)> {
    Some((plain_value(text)?, spelling(text, Mark::Point)))
}

/// The spelling of a number that has no mark but, perhaps, the decimal `mark`.
fn spelling(text: &str, mark: Mark) -> Spelling {
    let symbol = if mark == Mark::Point { '.' } else { ',' };
    if !text.bytes().any(|byte| byte == symbol as u8) {
        Spelling::Plain
    } else if text.len() <= "-123.456".len()
        && text.bytes().nth_back(3) == Some(symbol as u8)
        && is_grouped(text, symbol)
    {
        Spelling::Doubtful(mark)
    } else {
        Spelling::Shows(mark)
    }
}

/// Whether `text` is a whole number with `symbol` between its thousands.
fn is_grouped(text: &str, symbol: char) -> bool {
    let mut groups = text.trim_start_matches(['-', '+']).split(symbol);
    let first = groups.next().unwrap_or_default();
    let are_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && are_digits(first)
        && groups.all(|group| group.len() == 3 && are_digits(group))
}

/// A number with a decimal comma or grouped thousands: `1,5`, `1,234.5`, `1.234,5` or `1 234`.
fn local_number(text: &str) -> Option<(f64, Spelling)> {
    if !text.ends_with(|c: char| c.is_ascii_digit()) || text.contains(|c: char| c > 'e') {
        return None;
    }
    if let Some((value, _)) = plain_number(&text.replacen(',', ".", 1)) {
        return Some((value, spelling(text, Mark::Comma)));
    }
    let forms = [(',', '.'), ('.', ','), (' ', ','), (' ', '.'), ('\'', '.')];
    forms.into_iter().find_map(|(thousands, decimal)| {
        let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
        if !is_grouped(whole, thousands) {
            return None;
        }
        let (value, _) = plain_number(&format!("{}.{fraction}", whole.replace(thousands, "")))?;
        let shows_mark = matches!(thousands, ',' | '.') || !fraction.is_empty();
        let mark = if decimal == '.' { Mark::Point } else { Mark::Comma };
        Some((value, if shows_mark { Spelling::Shows(mark) } else { Spelling::Plain }))
    })
}

/// A column's name without what people vary: letter case, spaces and underscores.
pub(super) fn name_key(name: &str) -> String {
    let name = normalized(name).to_lowercase();
    name.trim_start_matches("# ").chars().filter(|&c| !c.is_whitespace() && c != '_').collect()
}
