//! Line and scatter charts as SVG.

use std::path::Path;

use plotters::prelude::*;
use wgrad_core::{Error, Result};

use crate::atomic::save_file;

const SIZE: (u32, u32) = (720, 440);
/// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

#[derive(Clone, Debug)]
struct Series {
    name: String,
    points: Vec<(f64, f64)>,
    is_line: bool,
}

/// A picture of some named series. Points that are not finite, or not on a log axis, are left out.
#[derive(Clone, Debug)]
#[must_use]
pub struct Chart {
    title: String,
    labels: [String; 2],
    logarithmic: [bool; 2],
    series: Vec<Series>,
}

/// `text` without the control characters, which XML cannot hold.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

impl Chart {
    /// An empty chart with this title and these labels on its axes.
    pub fn new(title: &str, x_label: &str, y_label: &str) -> Self {
        let labels = [x_label, y_label].map(printable);
        Self { title: printable(title), labels, logarithmic: [false; 2], series: Vec::new() }
    }

    /// Adds `(x, y)` points that are joined in order.
    pub fn line(self, name: &str, points: impl IntoIterator<Item = (f32, f32)>) -> Self {
        self.with(name, points, true)
    }

    /// Adds `(x, y)` points that are drawn as dots.
    pub fn scatter(self, name: &str, points: impl IntoIterator<Item = (f32, f32)>) -> Self {
        self.with(name, points, false)
    }

    /// Makes the x axis logarithmic.
    pub fn log_x(self) -> Self {
        Self { logarithmic: [true, self.logarithmic[1]], ..self }
    }

    /// Makes the y axis logarithmic.
    pub fn log_y(self) -> Self {
        Self { logarithmic: [self.logarithmic[0], true], ..self }
    }

    fn with(
        mut self,
        name: &str,
        points: impl IntoIterator<Item = (f32, f32)>,
        is_line: bool,
    ) -> Self {
        let points = points.into_iter().map(|(x, y)| (x.into(), y.into())).collect();
        self.series.push(Series { name: printable(name), points, is_line });
        self
    }

    /// Writes it as SVG. An earlier file is replaced whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let mut svg = String::new();
        self.draw(&mut svg).map_err(|error| Error::file(path, error))?;
        save_file(path, svg)
    }

    /// Where the points of `series` lie along the axes.
    fn placed(&self, series: &Series) -> Vec<(f64, f64)> {
        let place = |axis: usize, x: f64| if self.logarithmic[axis] { x.log10() } else { x };
        let places = series.points.iter().map(|&(x, y)| (place(0, x), place(1, y)));
        places.filter(|(x, y)| x.is_finite() && y.is_finite()).collect()
    }

    fn tick(&self, axis: usize, place: f64) -> String {
        let (value, digits) =
            if self.logarithmic[axis] { (10f64.powf(place), 1) } else { (place, 5) };
        let rounded: f64 = format!("{value:.digits$e}").parse().unwrap_or(value);
        let is_plain = rounded == 0.0 || (1e-4..1e7).contains(&rounded.abs());
        if is_plain { (rounded + 0.0).to_string() } else { format!("{rounded:e}") }
    }

    fn draw(&self, svg: &mut String) -> Result<(), Box<dyn std::error::Error>> {
        let placed: Vec<_> = self.series.iter().map(|series| self.placed(series)).collect();
        let all = || placed.iter().flatten();
        let page = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        page.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&page)
            .caption(&self.title, ("sans-serif", 20))
            .margin(16)
            .x_label_area_size(44)
            .y_label_area_size(68)
            .build_cartesian_2d(
                span(all().map(|point| point.0)),
                span(all().map(|point| point.1)),
            )?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style(("sans-serif", 15))
            .x_label_formatter(&|&x| self.tick(0, x))
            .y_label_formatter(&|&y| self.tick(1, y))
            .x_desc(&self.labels[0])
            .y_desc(&self.labels[1])
            .draw()?;
        for ((series, points), colour) in
            self.series.iter().zip(&placed).zip(COLOURS.iter().cycle())
        {
            let points = points.iter().copied();
            let drawn = if series.is_line && points.len() > 1 {
                chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?
            } else {
                chart.draw_series(points.map(|point| Circle::new(point, 2, colour.filled())))?
            };
            let swatch =
                move |(x, y)| Rectangle::new([(x, y - 2), (x + 18, y + 2)], colour.filled());
            drawn.label(&series.name).legend(swatch);
        }
        chart
            .configure_series_labels()
            .position(emptiest_corner(&placed))
            .label_font(("sans-serif", 15))
            .background_style(WHITE.mix(0.85))
            .draw()?;
        Ok(page.present()?)
    }
}

fn emptiest_corner(placed: &[Vec<(f64, f64)>]) -> SeriesLabelPosition {
    use SeriesLabelPosition::{LowerLeft, LowerRight, UpperLeft, UpperRight};
    let all = || placed.iter().flatten();
    let spans = [span(all().map(|point| point.0)), span(all().map(|point| point.1))];
    let third = |axis: usize, x: f64| {
        (3.0 * (x - spans[axis].start) / (spans[axis].end - spans[axis].start)) as usize
    };
    let corners =
        [(UpperRight, (2, 2)), (LowerRight, (2, 0)), (UpperLeft, (0, 2)), (LowerLeft, (0, 0))];
    let crowd = |at| all().filter(|&&(x, y)| (third(0, x), third(1, y)) == at).count();
    corners.into_iter().min_by_key(|&(_, at)| crowd(at)).map_or(UpperRight, |(corner, _)| corner)
}

/// A range that holds `values` with a margin, and is never empty.
fn span(values: impl Iterator<Item = f64>) -> std::ops::Range<f64> {
    let ends = values.map(|x| (x, x)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let (low, high) = ends.unwrap_or((0.0, 1.0));
    let margin = if high > low { 0.03 * (high - low) } else { 0.1 * high.abs().max(1.0) };
    low - margin..high + margin
}
