//! Finding a table in text: its separator, where it starts, and whether it has a header.

use std::io::{self, Read};

use csv::StringRecord;

use super::cell::{self, Parsed, name_key, trimmed};
use crate::readers::quoted;

/// The start of a file, from which its dialect is told. It must hold a whole line.
const SAMPLE_BYTES: usize = 4 << 20;
const SAMPLE_ROWS: usize = 100;
/// Put after the text, it is a blank row, unless an open quote takes it into a cell.
pub(super) const END: &str = "\n\x1a\n";

/// Text whose lines all end in `\n`, so that the CSV reader counts them rightly.
struct UnixLines<R> {
    text: R,
    is_after_return: bool,
}

impl<R: Read> Read for UnixLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.text.read(buffer)?;
            if count == 0 || !(self.is_after_return || buffer[..count].contains(&b'\r')) {
                return Ok(count);
            }
            let mut kept = 0;
            for at in 0..count {
                let byte = buffer[at];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(!(self.is_after_return && byte == b'\n'));
                self.is_after_return = byte == b'\r';
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}

/// The rows of a text that are not blank.
pub(super) struct Rows<R> {
    reader: csv::Reader<io::Chain<UnixLines<R>, &'static [u8]>>,
    record: StringRecord,
    separator: u8,
}

/// The cells of a row, and the line that it ends on.
pub(super) struct Row<T> {
    pub cells: Vec<T>,
    pub line: u64,
}

impl<R: Read> Rows<R> {
    pub fn new(text: R, separator: u8) -> Self {
        let text = UnixLines { text, is_after_return: false }.chain(END.as_bytes());
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false).flexible(true);
        Self { reader: builder.from_reader(text), record: StringRecord::new(), separator }
    }

    pub fn next_row(&mut self) -> Result<Option<Row<&str>>, String> {
        loop {
            let read = self.reader.read_record(&mut self.record);
            let line = self.reader.position().line() - 1;
            match read.map_err(csv::Error::into_kind) {
                Ok(false) => return Ok(None),
                Ok(true) if self.record.iter().all(|cell| trimmed(cell).is_empty()) => continue,
                Ok(true) => {}
                Err(csv::ErrorKind::Io(error)) => return Err(crate::files::describe(error)),
                Err(_) => {
                    return Err(format!("line {line}: it is not UTF-8 text: save it as that"));
                }
            }
            if let Some(open) = self.record.iter().next_back().filter(|cell| cell.ends_with(END)) {
                let first = line + 1 - open.matches('\n').count() as u64;
                return Err(format!(
                    "line {first}: the quote before {} is not closed",
                    quoted(open)
                ));
            }
            // Spaces align columns, so a run of them is one separator.
            let is_cell = |cell: &&str| self.separator != b' ' || !cell.is_empty();
            let mut cells = Vec::with_capacity(self.record.len());
            cells.extend(self.record.iter().filter(is_cell));
            return Ok(Some(Row { cells, line }));
        }
    }
}

type Sample = Vec<Row<String>>;

fn is_number(cell: &str) -> bool {
    matches!(cell::parse(cell), Parsed::Number(..))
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
        let (separator, rows) = best_split(&start)?;
        let width = usual_width(&rows).0;
        let usual = || rows.iter().filter(|row| row.cells.len() == width);
        let is_padded = usual().all(|row| row.used() < width);
        let least_width = width - usize::from(is_padded);
        let fits = |row: &Row<String>| row.cells.len() >= least_width && row.used() <= width;

        // Titles and group names fill few of their cells.
        let most = usual().map(Row::filled).max().unwrap_or(0);
        let first = rows.iter().position(|row| fits(row) && 2 * row.filled() > most).unwrap_or(0);
        let body: Vec<_> = rows[first + 1..].iter().filter(|row| fits(row)).collect();
        let has_header =
            has_header.unwrap_or_else(|| is_header(&rows[first].cells, &body, known_names));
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
    let (mut reader, mut rows) = (Rows::new(text, separator), Vec::new());
    while rows.len() < SAMPLE_ROWS {
        match reader.next_row() {
            Ok(Some(Row { cells, line })) => {
                let cells = cells.into_iter().map(|cell| trimmed(cell).to_owned()).collect();
                rows.push(Row { cells, line });
            }
            Ok(None) if rows.is_empty() => return Err("it is empty".into()),
            Err(problem) if rows.is_empty() => return Err(problem),
            Ok(None) | Err(_) => break,
        }
    }
    Ok(rows)
}

/// The rows that are not comments, or all of them if data starts with `#`.
fn content(rows: &Sample) -> Vec<&Row<String>> {
    let ends_in_comment = rows.last().is_some_and(Row::is_comment);
    rows.iter().filter(|row| ends_in_comment || !row.is_comment()).collect()
}

/// The commonest number of cells, and how many rows have it.
fn usual_width(rows: &Sample) -> (usize, usize) {
    let mut widths: Vec<_> = content(rows).iter().map(|row| row.cells.len()).collect();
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
fn is_header(first: &[String], body: &[&Row<String>], known_names: &[&str]) -> bool {
    let known: std::collections::HashSet<_> =
        known_names.iter().map(|name| name_key(name)).collect();
    if first.iter().any(|cell| is_word(cell) && known.contains(&name_key(cell))) {
        return true;
    }
    let column = |at: usize| body.iter().filter_map(move |row| row.cells.get(at));
    let is_numeric = |at: usize| {
        column(at).filter(|cell| is_number(cell)).count()
            > column(at).filter(|cell| is_word(cell)).count()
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
