//! A file of JSON lines into the database and out again, by the `respool` command and by psql.

use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;

use super::in_turn;
use crate::Result;
use crate::bench::Bench;
use crate::bench::database::{Database, GROUP, STREAM};
use crate::bench::orders::{self, Arrivals, Shape};
use crate::bench::report::{Report, Target, Unit};

const TABLE: &str =
    "CREATE TABLE plain (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, payload jsonb)";
const COPY_IN: &str = r"\copy plain (payload) FROM pstdin";
const COPY_OUT: &str = r"\copy (SELECT payload FROM plain ORDER BY id) TO pstdout";

pub(super) async fn measure(bench: &Bench, run: usize, report: &mut Report) -> Result<()> {
    let Some(program) = &bench.peers.command else { return Ok(()) };
    let orders = orders::generate(Shape::Small, bench.count(300_000));
    let folder = tempfile::tempdir()?;
    let (input, output) = (folder.path().join("in.ndjson"), folder.path().join("out.ndjson"));
    let lines: Vec<_> = orders.iter().map(|order| order.json()).collect::<Result<_>>()?;
    fs::write(&input, lines.join(&b'\n'))?;

    let seconds = in_turn(&[false, true], run, async |is_psql| {
        let database = Database::create(&bench.server).await?;
        let (produce, consume) = if is_psql {
            database.sql.batch_execute(TABLE).await?;
            let psql = |copy| {
                let mut psql = Command::from(bench.server.command("psql"));
                psql.args(["-Xq", "-c", copy, &database.url]);
                psql
            };
            (psql(COPY_IN), psql(COPY_OUT))
        } else {
            database.register().await?;
            let respool = |arguments: &[&str]| {
                let mut respool = Command::new(program);
                respool.args(arguments).args(["--url", &database.url]);
                respool
            };
            (respool(&["produce", STREAM]), respool(&["consume", STREAM, GROUP, "--until-idle"]))
        };
        let produce = database.cost_of(pipe(produce, &input, &output)).await?;
        let consume = database.cost_of(pipe(consume, Path::new("/dev/null"), &output)).await?;

        let arrivals = Arrivals::expect(&orders);
        let printed = fs::read_to_string(&output)?;
        printed.lines().try_for_each(|line| arrivals.note_json(line.as_bytes()))?;
        arrivals.check()?;
        database.remove().await.map(|()| [produce.seconds, consume.seconds])
    })
    .await?;

    let count = orders.len() as f64;
    for (name, [produce, consume]) in ["respool", "psql"].into_iter().zip(&seconds) {
        report.add(format!("{name}, in"), Unit::PerSecond, count / produce);
        report.add(format!("{name}, out"), Unit::PerSecond, count / consume);
    }
    let [ours, psql] = [0, 1].map(|n| seconds[n].iter().sum::<f64>());
    report.add("respool / psql, in and out", Unit::Ratio, psql / ours).target(Target::AtLeast(2.5));
    Ok(())
}

async fn pipe(mut command: Command, input: &Path, output: &Path) -> Result<()> {
    command.stdin(File::open(input)?).stdout(File::create(output)?).stderr(Stdio::piped());
    let ran = command.spawn()?.wait_with_output().await?;
    if ran.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&ran.stderr).into()) }
}
