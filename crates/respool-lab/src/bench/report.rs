//! The figures of all runs, as a table or as JSON.

use std::fmt;

use serde::Serialize;

use super::Bench;
use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(into = "&str")]
pub(super) enum Unit {
    PerSecond,
    Bytes,
    Micros,
    Ms,
    Ratio,
    Percent,
    Megabytes,
    Connections,
    Messages,
}

impl From<Unit> for &str {
    fn from(unit: Unit) -> Self {
        match unit {
            Unit::PerSecond => "messages/s",
            Unit::Bytes => "bytes/message",
            Unit::Micros => "µs/message",
            Unit::Ms => "ms",
            Unit::Ratio => "ratio",
            Unit::Percent => "% of a core",
            Unit::Megabytes => "MB",
            Unit::Connections => "connections",
            Unit::Messages => "messages",
        }
    }
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::PerSecond
            | Self::Bytes
            | Self::Megabytes
            | Self::Connections
            | Self::Messages => {
                format!("{value:.0}")
            }
            Self::Micros | Self::Ms | Self::Ratio | Self::Percent => format!("{value:.2}"),
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Debug, Serialize)]
pub(super) struct Report {
    build: &'static str,
    cores: usize,
    postgres: String,
    runs: u16,
    scale: f64,
    missing: Vec<String>,
    pub(super) figures: Vec<Figure>,
    /// The workload to which figures are being added.
    #[serde(skip)]
    pub(super) workload: String,
}

#[derive(Debug, Serialize)]
pub(super) struct Figure {
    pub(super) workload: String,
    pub(super) name: String,
    pub(super) unit: Unit,
    #[serde(flatten)]
    pub(super) spread: Spread,
    /// In the order of the runs.
    samples: Vec<f64>,
    target: Option<Target>,
    /// Whether the median meets the target.
    holds: Option<bool>,
}

impl Figure {
    pub(super) fn target(&mut self, target: Target) {
        self.target = Some(target);
        self.holds = Some(match target {
            Target::AtLeast(least) => self.spread.median >= least,
            Target::AtMost(most) => self.spread.median <= most,
        });
    }
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Spread {
    pub(super) median: f64,
    pub(super) min: f64,
    pub(super) max: f64,
}

impl Spread {
    /// Of one sample or more.
    pub(super) fn of(samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { median, min: sorted[0], max: sorted[last] }
    }
}

impl Report {
    pub(super) fn new(bench: &Bench) -> Result<Self> {
        Ok(Self {
            build: if cfg!(debug_assertions) { "debug" } else { "release" },
            cores: std::thread::available_parallelism()?.get(),
            postgres: bench.server.version().to_owned(),
            runs: bench.runs,
            scale: bench.scale,
            missing: bench.peers.missing.clone(),
            figures: Vec::new(),
            workload: String::new(),
        })
    }

    /// Adds one run's sample to the figure of that name.
    pub(super) fn add(&mut self, name: impl Into<String>, unit: Unit, value: f64) -> &mut Figure {
        let (workload, name) = (self.workload.clone(), name.into());
        let known = self.figures.iter().position(|it| it.workload == workload && it.name == name);
        let n = known.unwrap_or_else(|| {
            let (spread, (samples, target, holds)) = (Spread::of(&[value]), Default::default());
            self.figures.push(Figure { workload, name, unit, spread, samples, target, holds });
            self.figures.len() - 1
        });
        let figure = &mut self.figures[n];
        figure.samples.push(value);
        figure.spread = Spread::of(&figure.samples);
        figure
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { build, cores, postgres, runs, scale, .. } = self;
        writeln!(
            f,
            "PostgreSQL {postgres}, {cores} cores, {build} build, {runs} runs, scale {scale}"
        )?;
        self.missing.iter().try_for_each(|missing| writeln!(f, "Missing: {missing}"))?;
        let mut row = |[workload, name, median, min, max, unit, target]: [&str; 7]| {
            let row =
                format!("{workload:21}{name:42}{median:>9}{min:>9}{max:>9}  {unit:15}{target}");
            write!(f, "\n{}", row.trim_end())
        };
        row(["WORKLOAD", "FIGURE", "MEDIAN", "MIN", "MAX", "UNIT", "TARGET"])?;
        self.figures.iter().try_for_each(
            |Figure { workload, name, unit, spread, target, holds, .. }| {
                let [median, min, max] =
                    [spread.median, spread.min, spread.max].map(|n| unit.show(n));
                let verdict = if *holds == Some(true) { "holds" } else { "MISSED" };
                let target = target.map_or_else(String::new, |target| match target {
                    Target::AtLeast(least) => format!("≥ {}: {verdict}", unit.show(least)),
                    Target::AtMost(most) => format!("≤ {}: {verdict}", unit.show(most)),
                });
                row([workload, name, &median, &min, &max, (*unit).into(), &target])
            },
        )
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
