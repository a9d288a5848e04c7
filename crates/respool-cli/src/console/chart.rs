//! A lag curve as SVG. Only the curve is stretched to the page's width; labels are placed by
//! percentages, so they keep their size.

use jiff::Timestamp;
use maud::{Markup, html};
use respool::{LagCurve, LagPoint, Move};

use super::widgets::count;

/// Seconds between the labels of the time axis.
const TIME_STEPS: [i64; 17] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, DAY, 2 * DAY];
const DAY: i64 = 86_400;
const MAX_TIME_LABELS: i64 = 5;
/// The width of a move's label, in percent. One that would cover another is left out.
const LABEL_WIDTH: f64 = 9.0;

/// A coordinate, from a number between 0 and 100.
pub(super) fn percent(value: f64) -> String {
    format!("{value:.2}%")
}

/// The side of a label that keeps it inside the drawing, at this many percent from the left.
pub(super) fn anchor(x: f64) -> &'static str {
    if x > 60.0 { "end" } else { "start" }
}

/// Maps times and counts to percentages of the drawing.
struct Scale {
    begins: Timestamp,
    ends: Timestamp,
    /// The distance between grid lines, of which `top` is a multiple.
    step: u64,
    top: u64,
}

impl Scale {
    fn new(curve: &LagCurve, lowest_top: u64) -> Self {
        let highest = curve.points.iter().map(|point| point.unread).fold(lowest_top, u64::max);
        let step = round_step(highest);
        let begins = curve.points.first().map_or(curve.time, |point| point.time);
        Self { begins, ends: curve.time, step, top: highest.div_ceil(step) * step }
    }

    fn x(&self, time: Timestamp) -> f64 {
        let since = |time: Timestamp| time.duration_since(self.begins).as_secs_f64();
        if self.begins < self.ends { 100.0 * since(time) / since(self.ends) } else { 100.0 }
    }

    fn y(&self, unread: u64) -> f64 {
        100.0 - 100.0 * unread as f64 / self.top as f64
    }

    fn time_labels(&self) -> impl Iterator<Item = (f64, String)> {
        let (begins, ends) = (self.begins.as_second(), self.ends.as_second());
        let fits = |step: &i64| ends - begins <= step * MAX_TIME_LABELS;
        let step = TIME_STEPS.into_iter().find(fits).unwrap_or(7 * DAY);
        let format = match step {
            ..60 => "%T",
            60..DAY => "%R",
            _ => "%b %-d",
        };
        (begins / step + 1..=ends / step)
            .filter_map(move |n| Timestamp::from_second(n * step).ok())
            .map(move |time| (self.x(time), time.strftime(format).to_string()))
    }

    fn draw(&self, points: &[LagPoint]) -> Markup {
        let place =
            |point: &LagPoint| format!("{:.2},{:.2} ", self.x(point.time), self.y(point.unread));
        let line: String = points.iter().map(place).collect();
        html! {
            svg viewBox="0 0 100 100" preserveAspectRatio="none" {
                polygon.area points={ "0,100 " (line) "100,100" } {}
                polyline.curve points=(line) {}
            }
        }
    }
}

/// The lowest of 1, 2, 5, 10, 20 and so on that reaches `highest` in five steps.
fn round_step(highest: u64) -> u64 {
    let mut steps = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)));
    steps.find(|&step| highest.div_ceil(step) <= 5).unwrap_or(highest)
}

/// A round number in a few characters.
fn short(number: u64) -> String {
    let units = [(1_000_000_000, "G"), (1_000_000, "M"), (1000, "k")];
    match units.into_iter().find(|&(size, _)| number >= size) {
        Some((size, unit)) => format!("{}{unit}", number as f64 / size as f64),
        None => number.to_string(),
    }
}

/// The curve's shape alone, for a table's row.
pub(super) fn sparkline(curve: &LagCurve) -> Markup {
    // A handful of messages in flight must not look like a backlog.
    html! { svg.sparkline aria-hidden="true" { (Scale::new(curve, 100).draw(&curve.points)) } }
}

/// The curve with axes and with `moves`, newest first, marked on it. A click follows `link`.
pub(super) fn lag(curve: &LagCurve, moves: &[Move], link: impl Fn(Timestamp) -> String) -> Markup {
    let scale = Scale::new(curve, 10);
    let counts = || curve.points.iter().map(|point| point.unread);
    let [first, highest, last] =
        [counts().next(), counts().max(), counts().next_back()].map(|n| count(n.unwrap_or(0)));
    let words = format!("Unread messages: {first} at first, {highest} at most, {last} now");
    html! {
        svg.chart role="img" aria-label=(words) {
            @for level in (0..=scale.top / scale.step).map(|n| n * scale.step) {
                @let y = percent(scale.y(level));
                line.grid x1="0" x2="100%" y1=(y) y2=(y) {}
                text.axis x="-8" y=(y) dy="4" text-anchor="end" { (short(level)) }
            }
            @for (x, label) in scale.time_labels().filter(|&(x, _)| x < 97.0) {
                text.axis.time x=(percent(x)) y="100%" dy="20" text-anchor="middle" { (label) }
            }
            (scale.draw(&curve.points))
            (marks(&scale, moves))
            (probes(&scale, &curve.points, link))
        }
    }
}

fn marks(scale: &Scale, moves: &[Move]) -> Markup {
    let mut labelled = f64::INFINITY;
    let shown = moves.iter().filter(|record| (scale.begins..=scale.ends).contains(&record.time));
    let marks = shown.map(|record| {
        let x = scale.x(record.time);
        let has_room = labelled - x >= LABEL_WIDTH;
        labelled = if has_room { x } else { labelled };
        (record, x, has_room)
    });
    html! {
        @for (record, x, has_room) in marks {
            g.mark {
                line x1=(percent(x)) x2=(percent(x)) y1="-6" y2="100%" {}
                circle cx=(percent(x)) cy="-6" r="3" {}
                @if has_room {
                    @let anchor = if x > 95.0 { "end" } else { "middle" };
                    text x=(percent(x)) y="-15" text-anchor=(anchor) {
                        tspan.wide { (record.kind) " " } "#" (record.id)
                    }
                }
            }
        }
    }
}

/// Each point's figures, which the style sheet shows under the pointer.
fn probes(scale: &Scale, points: &[LagPoint], link: impl Fn(Timestamp) -> String) -> Markup {
    let xs: Vec<_> = points.iter().map(|point| scale.x(point.time)).collect();
    html! {
        @for (n, (point, &x)) in points.iter().zip(&xs).enumerate() {
            @let left = x.midpoint(xs[n.saturating_sub(1)]);
            @let right = x.midpoint(*xs.get(n + 1).unwrap_or(&x));
            a.probe href=(link(point.time)) tabindex="-1" {
                rect x=(percent(left)) width=(percent(right - left)) height="100%" {}
                line x1=(percent(x)) x2=(percent(x)) y2="100%" {}
                circle cx=(percent(x)) cy=(percent(scale.y(point.unread))) r="4" {}
                text x=(percent(x)) y="18" dx=(if anchor(x) == "end" { -8 } else { 8 })
                    text-anchor=(anchor(x)) {
                    (count(point.unread)) " unread at " (point.time.strftime("%T"))
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grid_lines_are_few_and_round() {
        assert_eq!([10, 11, 2400, 26_000].map(round_step), [2, 5, 500, 10_000]);
        assert_eq!([500, 1500, 20_000_000].map(short), ["500", "1.5k", "20M"]);
        assert_eq!(round_step(i64::MAX.unsigned_abs()), 2 * 10_u64.pow(18));
    }
}
