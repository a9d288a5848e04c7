//! The rates of `flow` as a bar chart, with whiskers from the lowest run to the highest.

use super::report::{Figure, Report, Unit};

const LEFT: f64 = 250.0;
const LONGEST: f64 = 400.0;
const ROW: f64 = 28.0;

pub(super) fn draw(report: &Report) -> String {
    let is_rate = |figure: &&Figure| figure.workload == "flow" && figure.unit == Unit::PerSecond;
    let mut bars = Vec::from_iter(report.figures.iter().filter(is_rate));
    bars.sort_by(|a, b| b.spread.median.total_cmp(&a.spread.median));
    let most = bars.iter().map(|bar| bar.spread.max).fold(0.0, f64::max);

    let height = 56.0 + ROW * bars.len() as f64;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%" height="100%" rx="6" fill="#fff"/>
<text x="16" y="26" font-weight="bold">Messages a second, produced and consumed at once (200 bytes, batches of 1,000)</text>
"##
    );
    for (n, Figure { name, spread, .. }) in bars.into_iter().enumerate() {
        let [median, min, max] =
            [spread.median, spread.min, spread.max].map(|n| n / most * LONGEST);
        let colour = if name == "respool" { "#1f6feb" } else { "#b6bec8" };
        svg += &format!(
            r##"<g transform="translate({LEFT} {y})"><text x="-10" y="14" text-anchor="end">{name}</text><rect width="{median:.0}" height="20" fill="{colour}"/><path d="M{min:.0} 10H{max:.0}" stroke="#222"/><text x="{label:.0}" y="14">{thousands:.0},000</text></g>
"##,
            y = 44.0 + ROW * n as f64,
            label = max + 8.0,
            thousands = spread.median / 1000.0,
        );
    }
    svg + "</svg>\n"
}
