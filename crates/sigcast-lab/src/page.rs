//! One self-contained HTML page of charts and a table.

use std::fmt::Write;

use anyhow::Result;
use plotters::prelude::*;
use serde_json::Value;
use sigcast_io::console;
use sigcast_io::units::{self, seconds};

const WIDTH: u32 = 760;
const FONT: (&str, u32) = ("sans-serif", 15);
/// Okabe and Ito's, which stay apart under colour blindness.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const STYLE: &str = "body{font:15px/1.5 sans-serif;max-width:780px;margin:2em auto;padding:0 1em;color:#111;background:#fff}\
    svg{max-width:100%;height:auto}td{padding:.1em 1.5em .1em 0;vertical-align:top;overflow-wrap:anywhere}td:first-child{white-space:pre}";

pub struct Page {
    pub title: String,
    pub charts: Vec<Chart>,
    pub table: Vec<Vec<String>>,
}

pub enum Chart {
    Lines {
        title: String,
        axes: [Axis; 2],
        series: Vec<Series>,
    },
    /// Ratios around one.
    Ratios {
        title: String,
        bars: Vec<Bar>,
    },
}

pub struct Bar {
    pub name: String,
    pub ratio: f64,
    pub misses_target: bool,
}

/// A line's name and its points.
pub type Series = (String, Vec<(f64, f64)>);

#[derive(Clone, Copy)]
pub enum Axis {
    Linear(&'static str),
    Log(&'static str),
}

impl Page {
    pub fn to_html(&self) -> Result<String> {
        let title = escaped(&self.title);
        let mut html = format!(
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\
             <title>{title}</title><style>{STYLE}</style>\n<h1>{title}</h1>\n"
        );
        for chart in &self.charts {
            writeln!(html, "<figure style=\"margin:1em 0\">{}</figure>", chart.to_svg()?)?;
        }
        html.push_str("<table>\n");
        for row in &self.table {
            let cells = row.iter().map(|cell| format!("<td>{}</td>", escaped(cell)));
            writeln!(html, "<tr>{}</tr>", String::from_iter(cells))?;
        }
        Ok(html + "</table></html>\n")
    }
}

impl Chart {
    pub fn lines(
        title: impl Into<String>,
        axes: [Axis; 2],
        series: impl IntoIterator<Item = Series>,
    ) -> Self {
        Self::Lines { title: title.into(), axes, series: series.into_iter().collect() }
    }

    /// plotters escapes the text that it draws.
    fn to_svg(&self) -> Result<String> {
        let (title, height) = match self {
            Self::Lines { title, .. } => (title, 420),
            Self::Ratios { title, bars } => (title, 90 + 20 * bars.len() as u32),
        };
        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        area.fill(&WHITE)?;
        let plot = area.titled(&console::printable(title), ("sans-serif", 20))?;
        match self {
            Self::Lines { axes, series, .. } => draw_lines(&plot, *axes, series)?,
            Self::Ratios { bars, .. } => draw_ratios(&plot, bars)?,
        }
        drop((plot, area));
        Ok(svg)
    }
}

impl Axis {
    fn place(self, value: f64) -> f64 {
        if let Self::Log(_) = self { value.log10() } else { value }
    }

    fn label(self, place: f64) -> String {
        match if let Self::Log(_) = self { 10f64.powf(place) } else { place } {
            value @ 999_999.0.. => format!("{}M", units::number(value / 1e6)),
            value @ 9999.0.. => format!("{}k", units::number(value / 1e3)),
            value => units::number(value),
        }
    }

    fn name(self) -> &'static str {
        let (Self::Linear(name) | Self::Log(name)) = self;
        name
    }

    /// The axis's range, from zero or over whole powers of ten, and how many labels it takes.
    fn span(self, places: impl Iterator<Item = f64> + Clone) -> (std::ops::Range<f64>, usize) {
        let least = places.clone().reduce(f64::min).unwrap_or(0.0);
        let most = places.reduce(f64::max).unwrap_or(1.0);
        match self {
            Self::Linear(_) => (0.0..if most > 0.0 { 1.03 * most } else { 1.0 }, 8),
            Self::Log(_) => {
                let span = least.floor()..most.ceil().max(least.floor() + 1.0);
                (span.clone(), (span.end - span.start) as usize + 1)
            }
        }
    }
}

type Area<'a> = DrawingArea<SVGBackend<'a>, plotters::coord::Shift>;

fn draw_lines(area: &Area<'_>, [across, up]: [Axis; 2], series: &[Series]) -> Result<()> {
    let placed = |points: &[(f64, f64)]| {
        let places = points.iter().map(|&(x, y)| (across.place(x), up.place(y)));
        Vec::from_iter(places.filter(|(x, y)| x.is_finite() && y.is_finite()))
    };
    let mut lines = Vec::from_iter(series.iter().map(|(name, points)| (name, placed(points))));
    lines.retain(|(_, points)| !points.is_empty());
    let points = lines.iter().flat_map(|(_, points)| points);
    let ((xs, x_labels), (ys, y_labels)) =
        (across.span(points.clone().map(|point| point.0)), up.span(points.map(|point| point.1)));
    let (plot, legend) = area.split_horizontally(WIDTH - 190);
    let mut chart = ChartBuilder::on(&plot)
        .margin(12)
        .x_label_area_size(42)
        .y_label_area_size(62)
        .build_cartesian_2d(xs, ys)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_labels(x_labels)
        .y_labels(y_labels)
        .x_label_formatter(&|place| across.label(*place))
        .y_label_formatter(&|place| up.label(*place))
        .x_desc(across.name())
        .y_desc(up.name())
        .label_style(FONT)
        .draw()?;
    for ((row, (name, points)), colour) in (0..).zip(lines).zip(COLOURS.iter().cycle()) {
        if points.len() <= 16 {
            chart
                .draw_series(points.iter().map(|&point| Circle::new(point, 3, colour.filled())))?;
        }
        chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
        legend.draw(&Rectangle::new([(2, 20 + 22 * row), (16, 24 + 22 * row)], colour.filled()))?;
        legend.draw(&Text::new(console::printable(name), (22, 16 + 22 * row), FONT))?;
    }
    Ok(())
}

fn draw_ratios(area: &Area<'_>, bars: &[Bar]) -> Result<()> {
    let (axis, (names, plot)) = (Axis::Log("ratio"), area.split_horizontally(WIDTH - 300));
    let places = bars.iter().map(|bar| axis.place(bar.ratio));
    let places = Vec::from_iter(places.map(|place| if place.is_finite() { place } else { 0.0 }));
    let (span, labels) = axis.span(places.iter().copied().chain([0.0]));
    let mut chart = ChartBuilder::on(&plot)
        .margin(12)
        .margin_right(24)
        .x_label_area_size(36)
        .build_cartesian_2d(span, bars.len() as f64..0.0)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .x_labels(labels)
        .x_label_formatter(&|place| axis.label(*place))
        .x_desc(axis.name())
        .label_style(FONT)
        .draw()?;
    for ((row, bar), place) in (0..).map(f64::from).zip(bars).zip(places) {
        let colour = COLOURS[usize::from(bar.misses_target)].filled();
        chart.draw_series([Rectangle::new([(0.0, row + 0.15), (place, row + 0.85)], colour)])?;
        let top = chart.backend_coord(&(0.0, row + 0.2)).1 - names.get_base_pixel().1;
        names.draw(&Text::new(console::printable(&bar.name), (4, top), FONT))?;
    }
    Ok(())
}

fn escaped(text: &str) -> String {
    let text = console::printable(text);
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Rows of a name and a value, from an object whose keys end in their units.
pub fn tabulate(object: &Value, depth: usize, table: &mut Vec<Vec<String>>) {
    for (key, value) in object.as_object().into_iter().flatten() {
        let mut row = |name: &str, text| {
            table.push(vec![format!("{}{}", "  ".repeat(depth), name.replace('_', " ")), text])
        };
        match value {
            Value::Object(inner) if inner.is_empty() => {}
            Value::Object(_) => {
                row(key, String::new());
                tabulate(value, depth + 1, table);
            }
            Value::Array(items) => {
                let single = key.trim_end_matches('s');
                for (number, item) in (1..).zip(items) {
                    let numbered = serde_json::json!({ format!("{single} {number}"): item });
                    tabulate(&numbered, depth, table);
                }
            }
            _ => {
                let (name, text) = with_unit(key, value);
                row(name, text);
            }
        }
    }
}

fn with_unit<'a>(key: &'a str, value: &Value) -> (&'a str, String) {
    type Show = fn(f64) -> String;
    let units: [(&str, Show); 5] = [
        ("_seconds", seconds),
        ("_share", units::percent),
        ("_bits_per_second", units::bit_rate),
        ("_per_second", |rate| format!("{}/s", units::number(rate))),
        ("_bytes", |bytes| format!("{} B", units::number(bytes))),
    ];
    let found = units.into_iter().find_map(|(unit, show)| Some((key.strip_suffix(unit)?, show)));
    let (name, show) = found.unwrap_or((key, units::number));
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Bool(truth) => if *truth { "yes" } else { "no" }.into(),
        _ => value.as_f64().map_or("none".into(), show),
    };
    (name, text)
}
