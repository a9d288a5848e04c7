//! The fault run: real processes against real servers, struck on a seeded schedule.
//!
//! A seed fixes the script and the random choices, but not the timing, so a round that fails
//! keeps its ledger, its logs and the records that the checker saw.

mod backup;
mod cast;
mod fault;
mod gather;
mod operator;
mod plant;
mod roles;
mod round;
mod script;
mod setup;
mod site;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Serialize;

use self::fault::Fault;
use self::plant::Plant;
use self::round::Round;
use self::script::Plot;
use crate::check::{self, Evidence, Promise, Tally, Violation};
use crate::languages::Language;
use crate::{Result, actor, ledger};

/// How many violations of one promise a round prints.
const SHOWN: usize = 3;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// How many rounds to run, each with the next seed and servers of its own.
    #[arg(long, value_name = "N", default_value_t = 1)]
    rounds: u64,
    /// The first round's seed.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The least number of faults in a round. More strike while its script is unfinished.
    #[arg(long, value_name = "N", default_value_t = 50)]
    faults: u64,
    /// Strike only with these faults.
    #[arg(long, value_name = "FAULT", value_delimiter = ',')]
    only: Vec<Fault>,
    /// What happens in the rounds. Their seeds pick from these in turn.
    #[arg(long, value_delimiter = ',', default_value = "cutover,failovers,restores")]
    plot: Vec<Plot>,
    /// Break the schema in these ways first, to see the checker notice.
    #[arg(long, value_name = "BUG", value_delimiter = ',')]
    plant: Vec<Plant>,
    /// Add members in Python and TypeScript, from `RESPOOL_PYTHON` and `RESPOOL_NODE_PROJECT`.
    #[arg(long)]
    clients: bool,
    /// Send a stream through Kafka and back, with the jars in `RESPOOL_KAFKA_LIBS`.
    #[arg(long)]
    kafka: bool,
    /// Print one JSON document.
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Default, Serialize)]
struct Report {
    rounds: u64,
    faults: BTreeMap<Fault, u64>,
    checked: Tally,
    violations: Vec<Violation>,
    /// The folders of the rounds that had any.
    kept: Vec<PathBuf>,
}

impl Options {
    fn plot_of(&self, seed: u64) -> Plot {
        self.plot[(seed.wrapping_sub(1) % self.plot.len() as u64) as usize]
    }
}

pub(crate) async fn run(options: Options) -> Result<()> {
    // Before any server starts.
    actor::command_line()?;
    for language in Language::ALL.into_iter().filter(|_| options.clients) {
        language.home()?;
    }
    if options.kafka && !cfg!(feature = "kafka") {
        return Err("--kafka needs a build with `--features kafka`".into());
    }
    let mut report = Report { rounds: options.rounds, ..Report::default() };
    for seed in (options.seed..).take(options.rounds as usize) {
        let folder =
            tempfile::Builder::new().prefix(&format!("respool-faults-{seed}-")).tempdir()?;
        let began = Instant::now();
        let violations = play(&options, seed, folder.path(), &mut report).await?;
        let struck: u64 = report.faults.values().sum();
        eprintln!(
            "seed {seed} ({:?}, {} s): {} violations; {struck} faults so far",
            options.plot_of(seed),
            began.elapsed().as_secs(),
            violations.len()
        );
        for same in violations.chunk_by(|a, b| a.promise == b.promise) {
            same.iter().take(SHOWN).for_each(|violation| eprintln!("  {violation}"));
        }
        if !violations.is_empty() {
            eprintln!("  The evidence is in {}.", folder.path().display());
            report.kept.push(folder.keep());
        }
        report.violations.extend(violations);
    }

    if options.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        print(&report);
    }
    match report.violations.len() {
        0 => Ok(()),
        count => Err(format!("the checker found {count} violations").into()),
    }
}

async fn play(
    options: &Options,
    seed: u64,
    folder: &Path,
    report: &mut Report,
) -> Result<Vec<Violation>> {
    let mut round = Round::prepare(options, seed, folder).await?;
    let played = async {
        round.play().await?;
        round.wind_down(folder).await?;
        round.evidence(folder).await
    };
    let played = played.await;
    for (&fault, count) in &round.faults {
        *report.faults.entry(fault).or_default() += count;
    }
    let violations = match played {
        Ok(evidence) => {
            let records = format!("{:#?}\n", evidence.streams);
            std::fs::write(folder.join("records.txt"), records)?;
            check::all(&evidence, &mut report.checked)
        }
        Err(error) => {
            // The errors that actors have met may be why the round got stuck.
            let ledger = ledger::read(&cast::ledger_in(folder))?;
            let evidence = Evidence { ledger, ..Evidence::default() };
            let mut violations = check::all(&evidence, &mut Tally::default());
            violations
                .insert(0, Violation { promise: Promise::Recovery, detail: error.to_string() });
            violations
        }
    };
    if !violations.is_empty() {
        round.dump(folder)?;
    }
    Ok(violations)
}

fn print(report: &Report) {
    println!("{:>9}  faults in {} rounds", report.faults.values().sum::<u64>(), report.rounds);
    for (fault, count) in &report.faults {
        println!("{count:>9}    {}", serde_json::json!(fault).as_str().unwrap_or_default());
    }
    for (what, count) in &report.checked.0 {
        println!("{count:>9}  {what}");
    }
    println!("{:>9}  violations", report.violations.len());
}
