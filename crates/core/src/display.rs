//! Tensors as text, in NumPy's manner.

use std::fmt::{self, Debug, Display, Formatter};

use crate::dtype::DType;
use crate::tensor::Tensor;

/// Tensors with more elements show only the ends of each axis.
const FULL_COUNT: usize = 1000;
const EDGE: usize = 3;
const LINE_WIDTH: usize = 75;

/// Reads the tensor. `{:.2}` sets the digits after the point, which are at most 4 by default.
impl Display for Tensor {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if crate::record::log::is_symbolic(self) {
            return f.write_str("<not computed during an export>");
        }
        let _scope = crate::context::untaped();
        let cut: Vec<_> =
            self.shape().iter().map(|&n| self.numel() > FULL_COUNT && n > 2 * EDGE).collect();
        let mut shown = self.clone();
        for axis in (0..cut.len()).filter(|&axis| cut[axis]) {
            let ends = [0, self.shape()[axis] - EDGE].map(|start| shown.narrow(axis, start, EDGE));
            shown = Tensor::cat(&ends, axis);
        }
        match shown.read(false) {
            Ok(words) if words.is_empty() => f.write_str("[]"),
            Ok(words) => {
                nest(f, &cells(&words, self.dtype(), f.precision()), shown.shape(), &cut, 1)
            }
            Err(error) => write!(f, "<{error}>"),
        }
    }
}

/// The shape, type and device, and then the values.
impl Debug for Tensor {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "Tensor {:?}, {}, on {}", self.shape(), self.dtype(), self.device())?;
        Display::fmt(self, f)
    }
}

/// Each element as text of one width.
fn cells(words: &[u32], dtype: DType, precision: Option<usize>) -> Vec<String> {
    let texts: Vec<String> = match dtype {
        DType::F32 => {
            floats(&words.iter().map(|&word| f32::from_bits(word)).collect::<Vec<_>>(), precision)
        }
        DType::Bool => words.iter().map(|&word| (word != 0).to_string()).collect(),
        DType::I32 | DType::U8 => words.iter().map(|word| word.cast_signed().to_string()).collect(),
    };
    let width = texts.iter().map(String::len).max().unwrap_or(0);
    texts.iter().map(|text| format!("{text:>width$}")).collect()
}

fn floats(values: &[f32], precision: Option<usize>) -> Vec<String> {
    let sizes = || values.iter().map(|x| x.abs()).filter(|x| x.is_finite() && *x != 0.0);
    let least = sizes().fold(f32::MAX, f32::min);
    let most = sizes().fold(0.0, f32::max);
    let scientific = most >= 1e8 || least < 1e-4 || most / least > 1e3;
    let digits = precision.unwrap_or(4);
    let parts = |x: &f32| {
        let text = if scientific { format!("{x:.digits$e}") } else { format!("{x:.digits$}") };
        let (number, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let fraction = if precision.is_some() { fraction } else { fraction.trim_end_matches('0') };
        (whole.to_lowercase(), fraction.to_owned(), exponent.parse::<i32>().unwrap_or(0))
    };
    let parts: Vec<_> = values.iter().map(parts).collect();
    let width = parts.iter().map(|(_, fraction, _)| fraction.len()).max().unwrap_or(0);
    let text = |(x, (whole, fraction, exponent)): (&f32, (String, String, i32))| match x.is_finite()
    {
        false => whole,
        true if scientific => format!("{whole}.{fraction:0<width$}e{exponent:+03}"),
        true => format!("{whole}.{fraction:<width$}"),
    };
    values.iter().zip(parts).map(text).collect()
}

fn nest(
    f: &mut Formatter,
    cells: &[String],
    shape: &[usize],
    cut: &[bool],
    indent: usize,
) -> fmt::Result {
    let Some((&extent, inner)) = shape.split_first() else { return f.write_str(&cells[0]) };
    let mut items: Vec<_> = cells.chunks(cells.len() / extent).map(Some).collect();
    if cut[0] {
        items.insert(EDGE, None);
    }
    f.write_str("[")?;
    let mut column = indent;
    for (position, item) in items.into_iter().enumerate() {
        let width = item.map_or(3, |cells| cells[0].len());
        if position > 0 && inner.is_empty() && column + 1 + width + indent <= LINE_WIDTH {
            f.write_str(" ")?;
            column += 1;
        } else if position > 0 {
            write!(f, "{}{:indent$}", "\n".repeat(inner.len().max(1)), "")?;
            column = indent;
        }
        column += width;
        match item {
            Some(cells) => nest(f, cells, inner, &cut[1..], indent + 1)?,
            None => f.write_str("...")?,
        }
    }
    f.write_str("]")
}
