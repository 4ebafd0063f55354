//! The charts under `docs/charts`.

use std::path::PathBuf;

use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::Result;

/// A label, and a value for each series that has one.
pub type Group = (String, Vec<Option<f64>>);

/// Okabe and Ito's palette, which stays distinct under colour blindness.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(153, 153, 153),
    RGBColor(213, 94, 0),
];
const FONT: (&str, u32) = ("sans-serif", 15);
const WIDTH: u32 = 900;

fn path(file: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", "docs", "charts", file].iter().collect()
}

/// Draws groups of horizontal bars. A bar far longer than the rest is cut, and keeps its label.
pub fn bars(file: &str, title: &str, series: &[&str], groups: &[Group]) -> Result {
    const BAR: i32 = 13;
    const LEFT: i32 = 310;
    const LENGTH: f64 = 530.0;
    let values = || groups.iter().flat_map(|(_, values)| values.iter().flatten().copied());
    let scale = crate::quantile(values(), 1.0).min(3.0 * crate::median(values()));
    let height = 70 + BAR * (values().count() + groups.len()) as i32;
    let path = path(file);
    let area = SVGBackend::new(&path, (WIDTH, height as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let text =
        |size: u32, side: HPos| TextStyle::from((FONT.0, size)).pos(Pos::new(side, VPos::Center));
    area.draw_text(title, &text(19, HPos::Left), (20, 18))?;
    let mut x = 20;
    for (name, colour) in series.iter().zip(COLOURS) {
        area.draw(&Rectangle::new([(x, 38), (x + 12, 50)], colour.filled()))?;
        area.draw_text(name, &text(FONT.1, HPos::Left), (x + 17, 44))?;
        x += 45 + 7 * name.len() as i32;
    }
    let mut y = 66;
    for (label, values) in groups {
        let middle = y + BAR * values.iter().flatten().count() as i32 / 2;
        area.draw_text(&label.replace('`', ""), &text(FONT.1, HPos::Right), (LEFT - 10, middle))?;
        for (value, colour) in values.iter().zip(COLOURS) {
            let Some(value) = *value else { continue };
            let end = LEFT + (LENGTH * value.min(scale) / scale) as i32;
            area.draw(&Rectangle::new([(LEFT, y), (end, y + BAR - 2)], colour.filled()))?;
            let label = format!("{value:.2}{}", if value > scale { " (cut)" } else { "" });
            area.draw_text(&label, &text(12, HPos::Left), (end + 4, y + BAR / 2))?;
            y += BAR;
        }
        y += BAR;
    }
    Ok(area.present()?)
}

/// A name, and its points.
pub type Series = (String, Vec<(f64, f64)>);

/// Draws one panel of lines over time for each title, one above the other.
pub fn lines(file: &str, panels: &[(String, Vec<Series>)]) -> Result {
    let path = path(file);
    let area = SVGBackend::new(&path, (WIDTH, 230 * panels.len() as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    for (area, (title, series)) in area.split_evenly((panels.len(), 1)).iter().zip(panels) {
        let points = || series.iter().flat_map(|(_, points)| points);
        let (end, top) = points().fold((0.0_f64, 0.0_f64), |(x, y), p| (x.max(p.0), y.max(p.1)));
        let mut builder = ChartBuilder::on(area);
        builder.caption(title, FONT).margin(10).x_label_area_size(32).y_label_area_size(45);
        let mut chart = builder.build_cartesian_2d(0.0..end, 0.0..1.25 * top)?;
        let plain = |value: &f64| value.to_string();
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).y_labels(6).x_label_formatter(&plain).y_label_formatter(&plain);
        mesh.x_desc("seconds").draw()?;
        for ((name, points), colour) in series.iter().zip(COLOURS) {
            let (style, points) =
                (colour.stroke_width(2), points.iter().filter(|p| p.1.is_finite()));
            let line = chart.draw_series(LineSeries::new(points.copied(), style))?;
            line.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperRight).background_style(WHITE.mix(0.8)).draw()?;
    }
    Ok(area.present()?)
}
