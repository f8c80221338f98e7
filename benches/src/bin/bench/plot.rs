//! The bar chart of memory.

use std::fmt::Write;

use anyhow::Result;

use crate::{
    contender::Contender,
    figures::Figures,
    trial::{PEAK_RSS, SYNCED_RSS},
};

const WIDTH: f64 = 760.0;
const LEFT: f64 = 250.0;
const LONGEST_BAR: f64 = 420.0;
const TOP: f64 = 80.0;
const ROW: f64 = 48.0;
const BAR: f64 = 16.0;
const SERIES: [(&str, &str, &str); 2] = [
    (SYNCED_RSS, "until synced", "#9ecae1"),
    (PEAK_RSS, "through churn and a relist", "#08519c"),
];

pub fn memory(pods: usize, results: &[(Contender, Figures)]) -> Result<String> {
    let height = TOP + ROW * results.len() as f64 + 4.0;
    let highest = results
        .iter()
        .map(|(_, figures)| figures.median(PEAK_RSS))
        .fold(1.0, f64::max);
    let scale = LONGEST_BAR / highest;
    let title = format!(
        "Peak RSS of a controller that caches {} pods",
        grouped(pods)
    );
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>{title}</title>
<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>
<text x="20" y="30" font-size="16" font-weight="bold">{title}</text>
"##
    );
    draw_legend(&mut svg)?;
    for ((contender, figures), row) in results.iter().zip(0..) {
        let top = TOP + ROW * f64::from(row);
        draw_row(&mut svg, &contender.name(), figures, top, scale)?;
    }
    Ok(svg + "</svg>\n")
}

fn draw_legend(svg: &mut String) -> Result<()> {
    for ((_, label, colour), x) in SERIES.into_iter().zip([LEFT, LEFT + 130.0]) {
        writeln!(
            svg,
            r#"<rect x="{x}" y="49" width="12" height="12" fill="{colour}"/>"#
        )?;
        writeln!(svg, r#"<text x="{}" y="60">{label}</text>"#, x + 18.0)?;
    }
    Ok(())
}

/// One contender's name and bars. `scale` is in pixels a MiB.
fn draw_row(svg: &mut String, name: &str, figures: &Figures, top: f64, scale: f64) -> Result<()> {
    writeln!(
        svg,
        r#"<text x="{}" y="{}" text-anchor="end">{name}</text>"#,
        LEFT - 10.0,
        top + BAR + 5.0
    )?;
    for ((figure, _, colour), y) in SERIES.into_iter().zip([top, top + BAR + 1.0]) {
        let mebibytes = figures.median(figure);
        let width = (mebibytes * scale).round();
        let label = grouped(mebibytes.round() as usize);
        writeln!(
            svg,
            r#"<rect x="{LEFT}" y="{y}" width="{width}" height="{BAR}" fill="{colour}"/>"#
        )?;
        writeln!(
            svg,
            r#"<text x="{}" y="{}">{label} MiB</text>"#,
            LEFT + width + 6.0,
            y + BAR - 3.0
        )?;
    }
    Ok(())
}

/// With commas between the thousands.
pub fn grouped(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
