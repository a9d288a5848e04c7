//! The figures of all runs, as a table or as JSON.

use std::fmt;

use serde::Serialize;

use super::BATCH;
use super::orders::{self, Order};
use crate::Result;

/// One figure of one run, with its name.
pub(super) type Sample = (&'static str, Unit, f64);

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(into = "&str")]
pub(super) enum Unit {
    PerSecond,
    Bytes,
    Ms,
    Ratio,
}

impl From<Unit> for &str {
    fn from(unit: Unit) -> Self {
        match unit {
            Unit::PerSecond => "messages/s",
            Unit::Bytes => "bytes/message",
            Unit::Ms => "ms",
            Unit::Ratio => "ratio",
        }
    }
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::PerSecond | Self::Bytes => format!("{value:.0}"),
            Self::Ms => format!("{value:.1}"),
            Self::Ratio => format!("{value:.2}"),
        }
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Report {
    build: &'static str,
    cores: usize,
    postgres: String,
    messages: usize,
    mean_payload_bytes: usize,
    batch: usize,
    history: u64,
    runs: u16,
    figures: Vec<Figure>,
}

#[derive(Debug, Serialize)]
struct Figure {
    workload: &'static str,
    name: &'static str,
    unit: Unit,
    #[serde(flatten)]
    spread: Spread,
    /// In the order of the runs.
    samples: Vec<f64>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Spread {
    median: f64,
    min: f64,
    max: f64,
}

impl Spread {
    /// Of one sample or more.
    fn of(samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { median, min: sorted[0], max: sorted[last] }
    }
}

impl Report {
    pub(super) fn new(postgres: &str, orders: &[Order], runs: u16, history: u64) -> Result<Self> {
        Ok(Self {
            build: if cfg!(debug_assertions) { "debug" } else { "release" },
            cores: std::thread::available_parallelism()?.get(),
            postgres: postgres.to_owned(),
            messages: orders.len(),
            mean_payload_bytes: orders::bytes(orders)? / orders.len(),
            batch: BATCH,
            history,
            runs,
            figures: Vec::new(),
        })
    }

    pub(super) fn add(&mut self, workload: &'static str, run: Vec<Sample>) {
        for (name, unit, value) in run {
            match self.figures.iter_mut().find(|it| (it.workload, it.name) == (workload, name)) {
                Some(figure) => {
                    figure.samples.push(value);
                    figure.spread = Spread::of(&figure.samples);
                }
                None => {
                    let (spread, samples) = (Spread::of(&[value]), vec![value]);
                    self.figures.push(Figure { workload, name, unit, spread, samples });
                }
            }
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { build, cores, postgres, messages, batch, history, runs, .. } = self;
        writeln!(f, "PostgreSQL {postgres}, {cores} cores, {build} build, {runs} runs")?;
        let bytes = self.mean_payload_bytes;
        writeln!(f, "{messages} messages of {bytes} bytes, batches of {batch}, history {history}")?;
        let mut row = |[workload, name, median, min, max, unit]: [&str; 6]| {
            write!(f, "\n{workload:12}{name:26}{median:>9}{min:>9}{max:>9}  {unit}")
        };
        row(["WORKLOAD", "FIGURE", "MEDIAN", "MIN", "MAX", "UNIT"])?;
        self.figures.iter().try_for_each(|Figure { workload, name, unit, spread, .. }| {
            let [median, min, max] = [spread.median, spread.min, spread.max].map(|n| unit.show(n));
            row([workload, name, &median, &min, &max, (*unit).into()])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_sample_or_between_the_two() {
        assert_eq!(Spread::of(&[9.0, 1.0, 2.0]), Spread { median: 2.0, min: 1.0, max: 9.0 });
        assert_eq!(Spread::of(&[9.0, 4.0, 1.0, 2.0]), Spread { median: 3.0, min: 1.0, max: 9.0 });
    }
}
