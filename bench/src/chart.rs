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
