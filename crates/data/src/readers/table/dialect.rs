//! Finding a table in text: its separator, where it starts, and whether it has a header.

use std::collections::HashSet;
use std::io::Read;

use super::cell::{self, Parsed, name_key, trimmed};
use super::rows::{Row, Rows};

/// The start of a file, from which its dialect is told. It must hold a whole line.
const SAMPLE_BYTES: usize = 4 << 20;
const SAMPLE_ROWS: usize = 100;

type Sample = Vec<Row<String>>;

fn is_number(cell: &str) -> bool {
    matches!(cell::parse(cell), Parsed::Number(..))
}

/// Whether `cell` is a number, perhaps with a unit.
fn is_amount(cell: &str) -> bool {
    is_number(cell) || cell::amount(cell).is_some()
}

fn is_word(cell: &str) -> bool {
    matches!(cell::parse(cell), Parsed::Word(_))
}

impl Row<String> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The number of cells up to the last that is not empty.
    fn used(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn is_comment(&self) -> bool {
        self.cells[0].starts_with('#')
    }
}

/// How a table is written.
pub(super) struct Dialect {
    pub separator: u8,
    /// How many cells a row has.
    pub width: usize,
    /// One less, if the last is empty throughout: not every row need end in a separator.
    pub least_width: usize,
    /// The lines above the table.
    pub skipped: Vec<u64>,
    /// The last line that holds no data, or 0.
    pub data_after: u64,
    pub header: Option<Vec<String>>,
}

impl Dialect {
    /// `has_header` overrides the guess. A row with one of `known_names` is a header.
    pub fn of(
        text: impl Read,
        has_header: Option<bool>,
        known_names: &[&str],
    ) -> Result<Self, String> {
        let mut start = Vec::new();
        text.take(SAMPLE_BYTES as u64).read_to_end(&mut start).map_err(crate::files::describe)?;
        if start.len() == SAMPLE_BYTES {
            let end = start.iter().rposition(|byte| b"\r\n".contains(byte));
            start.truncate(end.ok_or("line 1: it is longer than 4 MiB")?);
        }
        let known: HashSet<_> = known_names.iter().map(|name| name_key(name)).collect();
        let is_known = |cell: &str| is_word(cell) && known.contains(&name_key(cell));
        let (mut separator, mut rows) = best_split(&start)?;
        // Below the name of a lone column, `1,5` is one number, and `New York` one text.
        let is_one_number = |row: &Row<String>| is_number(&row.cells.join(","));
        let is_lone_column = match (separator, &rows[0].cells[..]) {
            (b',', [name]) => is_known(name) && rows[1..].iter().all(is_one_number),
            (b' ', words) => is_known(&words.join(" ")),
            _ => false,
        };
        if is_lone_column {
            separator = b'\t';
            rows = sample(&start, b'\t')?;
        }
        let width = usual_width(&rows).0;
        let usual = || rows.iter().filter(|row| row.cells.len() == width);
        let is_padded = usual().all(|row| row.used() < width);
        let least_width = width - usize::from(is_padded);
        let fits = |row: &Row<String>| row.cells.len() >= least_width && row.used() <= width;
        let looks_like_header = |at: usize| {
            let body: Vec<_> = rows[at + 1..].iter().filter(|row| fits(row)).collect();
            rows[at].cells.iter().any(|cell| is_known(cell)) || is_header(&rows[at].cells, &body)
        };

        // Titles and group names fill few of their cells.
        let most = usual().map(Row::filled).max().unwrap_or(0);
        let is_full = |row: &Row<String>| fits(row) && 2 * row.filled() > most;
        let mut first =
            rows.iter().position(|row| is_full(row) && is_content(row, &rows)).unwrap_or(0);
        // NumPy writes the header as a comment.
        if first > 0
            && is_full(&rows[first - 1])
            && !looks_like_header(first)
            && looks_like_header(first - 1)
        {
            first -= 1;
        }
        let has_header = has_header.unwrap_or_else(|| looks_like_header(first));
        // With no header below it, a row such as `#N/A,4` or `#ff0000,4` is data.
        let is_data = |at: usize| {
            let start = &rows[at].cells[0];
            let is_value = !is_word(start)
                || (start.contains(|c: char| c.is_ascii_digit()) && !start.contains(' '));
            is_full(&rows[at]) && is_value && !looks_like_header(at)
        };
        while !has_header && first > 0 && is_data(first - 1) {
            first -= 1;
        }
        // Above data with no header, only what cannot be a damaged row is passed over.
        let is_title = |row: &&Row<String>| {
            let is_lone_text = row.used() == 1 && is_word(&row.cells[0]);
            let has_text = row.cells.iter().any(|cell| is_word(cell));
            row.is_comment() || is_lone_text || (has_header && has_text)
        };
        let skipped: Vec<_> =
            rows[..first].iter().take_while(is_title).map(|row| row.line).collect();
        let header = (has_header && skipped.len() == first).then(|| &rows[first]);
        Ok(Self {
            separator,
            width,
            least_width,
            data_after: header.map(|row| row.line).or(skipped.last().copied()).unwrap_or(0),
            header: header.map(|row| row.cells.clone()),
            skipped,
        })
    }
}

/// The first rows, up to one that cannot be read. The full read will report that one.
fn sample(text: &[u8], separator: u8) -> Result<Sample, String> {
    let mut reader = Rows::new(text, separator);
    let mut rows = Vec::new();
    while rows.len() < SAMPLE_ROWS {
        match reader.next_row() {
            Ok(Some(Row { cells, line, bare_above })) => {
                let cells = cells.into_iter().map(|cell| trimmed(cell).to_owned()).collect();
                rows.push(Row { cells, line, bare_above });
            }
            Ok(None) if rows.is_empty() => return Err("it is empty".into()),
            Err(problem) if rows.is_empty() => return Err(problem),
            Ok(None) | Err(_) => break,
        }
    }
    Ok(rows)
}

/// Whether `row` is no comment. Where the last of `rows` starts with `#` too, that is data.
fn is_content(row: &Row<String>, rows: &Sample) -> bool {
    !row.is_comment() || rows.last().is_some_and(Row::is_comment)
}

/// The commonest number of cells, and how many rows have it.
fn usual_width(rows: &Sample) -> (usize, usize) {
    let content = rows.iter().filter(|row| is_content(row, rows));
    let mut widths: Vec<_> = content.map(|row| row.cells.len()).collect();
    widths.sort_unstable();
    let runs = widths.chunk_by(|a, b| a == b).map(|run| (run[0], run.len()));
    runs.max_by_key(|&(_, count)| count).expect("a sample has a row")
}

/// The separator that gives the most rows one width, and then the most numbers; and those rows.
fn best_split(text: &[u8]) -> Result<(u8, Sample), String> {
    let mut best: Option<((usize, usize), u8, Sample)> = None;
    for separator in *b"\t;|, " {
        let Ok(rows) = sample(text, separator) else { continue };
        let (width, agreeing) = usual_width(&rows);
        let last = &rows[rows.len() - 1].cells;
        let percent_numbers = 100 * last.iter().filter(|cell| is_number(cell)).count() / last.len();
        // Text has spaces too, so they separate only where nothing else does, or between numbers.
        let may_separate = separator != b' ' || best.is_none() || percent_numbers == 100;
        let score = (agreeing, percent_numbers);
        if width > 1 && may_separate && best.as_ref().is_none_or(|(most, ..)| score > *most) {
            best = Some((score, separator, rows));
        }
    }
    match best {
        Some((_, separator, rows)) => Ok((separator, rows)),
        None => Ok((b'\t', sample(text, b'\t')?)),
    }
}

/// Whether the cells of `first` name the columns of `body`.
fn is_header(first: &[String], body: &[&Row<String>]) -> bool {
    let column = |at: usize| body.iter().filter_map(move |row| row.cells.get(at));
    let is_numeric = |at: usize| {
        let count = |test: fn(&str) -> bool| column(at).filter(|cell| test(cell)).count();
        // Above amounts, one more amount is no name.
        let is_named = is_word(&first[at]) && !is_amount(&first[at]);
        if is_named {
            2 * count(is_amount) > count(is_number) + count(is_word)
        } else {
            count(is_number) > count(is_word)
        }
    };
    let over_numbers: Vec<_> = (0..first.len()).filter(|&at| is_numeric(at)).collect();
    let words = over_numbers.iter().filter(|&&at| is_word(&first[at])).count();
    let numbers: Vec<f64> = first.iter().filter_map(|cell| cell.parse().ok()).collect();
    let counts_up = numbers.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
    let recurs = |at: usize| !first[at].is_empty() && column(at).any(|cell| *cell == first[at]);
    match first.iter().filter(|cell| is_number(cell)).count() {
        // With text alone, a name differs from a value in not coming again.
        0 if over_numbers.is_empty() => !(0..first.len()).any(recurs),
        0 => words > 0,
        // Columns named by years, or by pandas: 0, 1, 2 and so on.
        count if count > 1 && count == numbers.len() && counts_up => {
            words > 0 || (count >= 5 && numbers[0] == 0.0 && !body.is_empty())
        }
        count => words > count,
    }
}
