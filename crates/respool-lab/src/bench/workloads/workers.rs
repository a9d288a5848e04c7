//! Many worker processes on one queue, with jobs that take a while.

use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use respool::{Client, Delivery, GroupConfig, Stream, StreamConfig, StreamKind};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio::time::{interval, sleep};
use tokio_postgres::types::{Json, Type};

use super::in_turn;
use crate::bench::Bench;
use crate::bench::contenders::Peer;
use crate::bench::database::{Database, GROUP, STREAM};
use crate::bench::report::{Report, Target, Unit};
use crate::{Result, sql};

const JOB: Duration = Duration::from_millis(100);
const SLOW_JOB: Duration = Duration::from_secs(20);
/// The backlog keeps all workers busy for this long, at the ideal rate.
const BACKLOG_LASTS: Duration = Duration::from_secs(20);
const BETWEEN_RESTARTS: Duration = Duration::from_millis(300);
/// As respool's own poll.
const PGMQ_POLL_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Queue {
    Respool,
    Pgmq,
}

#[derive(Debug, Serialize, Deserialize)]
struct Job {
    takes: Duration,
    sent: Timestamp,
}

/// A line of a worker's output.
#[derive(Debug, Serialize, Deserialize)]
struct Done {
    job: Job,
    began: Timestamp,
    ended: Timestamp,
}

#[derive(Debug, Clone, Copy)]
struct Figures {
    part_of_ideal: f64,
    longest_wait_ms: f64,
}

pub(super) async fn measure(bench: &Bench, run: usize, report: &mut Report) -> Result<()> {
    let has_pgmq = bench.peers.has(Peer::Pgmq);
    let queues = &[Queue::Respool, Queue::Pgmq][..1 + usize::from(has_pgmq)];
    let figures = in_turn(queues, run, async |queue| measure_one(bench, queue).await).await?;
    let ours = figures[0];
    report.add("respool / ideal", Unit::Ratio, ours.part_of_ideal).target(Target::AtLeast(0.9));
    report
        .add("longest wait in a restart, respool", Unit::Ms, ours.longest_wait_ms)
        .target(Target::AtMost(1000.0));
    if let Some(pgmq) = figures.get(1) {
        report.add("pgmq / ideal", Unit::Ratio, pgmq.part_of_ideal);
        report.add("longest wait in a restart, pgmq", Unit::Ms, pgmq.longest_wait_ms);
    }
    Ok(())
}

async fn measure_one(bench: &Bench, queue: Queue) -> Result<Figures> {
    let database = Database::create(&bench.server).await?;
    let producer = Producer::open(bench, &database, queue).await?;
    let (to_tell, mut done) = mpsc::unbounded_channel();
    let start = || start_worker(&database.url, queue, to_tell.clone());
    let count = bench.count(50).max(2);
    let mut workers = (0..count).map(|_| start()).collect::<Result<Vec<_>>>()?;
    let mut collect = async |jobs: usize| {
        let mut lines = Vec::new();
        while lines.len() < jobs {
            lines.push(done.recv().await.ok_or("the workers have ended")??);
        }
        Result::<Vec<Done>>::Ok(lines)
    };
    // The processes start meanwhile.
    producer.send(count * 20, JOB).await?;
    collect(count * 20).await?;

    let jobs = count * bench.time(BACKLOG_LASTS).div_duration_f64(JOB).ceil() as usize;
    producer.send(jobs, JOB).await?;
    let lines = collect(jobs).await?;
    let began = lines.iter().map(|line| line.began).min().unwrap_or_default();
    let ended = lines.iter().map(|line| line.ended).max().unwrap_or_default();
    let ideal = JOB.as_secs_f64() * jobs as f64 / count as f64;
    let part_of_ideal = ideal / ended.duration_since(began).as_secs_f64();

    // Traffic that keeps a fifth of the workers busy, while each is replaced in turn.
    producer.send(1, bench.time(SLOW_JOB).max(2 * JOB)).await?;
    let (mut sent, mut replacements) = (1, Vec::new());
    let mut ticks = interval(JOB * 5 / count as u32);
    for worker in &mut workers {
        let mut pause = std::pin::pin!(sleep(BETWEEN_RESTARTS));
        while tokio::select! { _ = ticks.tick() => true, () = &mut pause => false } {
            producer.send(1, JOB).await?;
            sent += 1;
        }
        drop(worker.stdin.take());
        replacements.push(start()?);
    }
    let lines = collect(sent).await?;
    let waits = lines.iter().map(|line| line.began.duration_since(line.job.sent));
    let longest_wait_ms = waits.max().unwrap_or_default().as_millis_f64();

    for mut worker in workers.into_iter().chain(replacements) {
        if !worker.wait().await?.success() {
            return Err("a worker has failed".into());
        }
    }
    drop(to_tell);
    if done.recv().await.is_some() {
        return Err("a job has run twice".into());
    }
    database.remove().await?;
    Ok(Figures { part_of_ideal, longest_wait_ms })
}

enum Producer {
    Respool(Stream<Job>),
    Pgmq(tokio_postgres::Client),
}

impl Producer {
    async fn open(bench: &Bench, database: &Database<'_>, queue: Queue) -> Result<Self> {
        if queue == Queue::Pgmq {
            database.sql.batch_execute(&bench.peers.pgmq_sql).await?;
            database.sql.batch_execute("SELECT pgmq.create('orders')").await?;
            return Ok(Self::Pgmq(database.connect().await?));
        }
        let stream = database.client().await?.stream(STREAM);
        stream.register(StreamConfig::default().kind(StreamKind::Queue)).await?;
        stream.group(GROUP).register(GroupConfig::default()).await?;
        Ok(Self::Respool(stream))
    }

    async fn send(&self, count: usize, takes: Duration) -> Result<()> {
        let jobs = Vec::from_iter((0..count).map(|_| Job { takes, sent: Timestamp::now() }));
        match self {
            Self::Respool(stream) => _ = stream.produce_batch(&jobs).await?,
            Self::Pgmq(sql) => {
                let jobs = Vec::from_iter(jobs.iter().map(Json));
                let send = "SELECT count(*) FROM pgmq.send_batch('orders', $1)";
                sql.query_typed(send, &[(&jobs, Type::JSONB_ARRAY)]).await?;
            }
        }
        Ok(())
    }
}

/// It ends cleanly when its standard input is closed.
fn start_worker(
    url: &str,
    queue: Queue,
    done: mpsc::UnboundedSender<Result<Done>>,
) -> Result<Child> {
    let mut child = Command::new(std::env::current_exe()?)
        .args(["worker", &format!("{queue:?}").to_lowercase()])
        .env("RESPOOL_URL", url)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut lines = BufReader::new(child.stdout.take().ok_or("no output")?).lines();
    tokio::spawn(async move {
        while let Ok(Some(line)) = lines.next_line().await {
            done.send(serde_json::from_str(&line).map_err(Into::into)).ok();
        }
    });
    Ok(child)
}

/// One job at a time, until standard input is closed.
pub(crate) async fn run_worker(url: &str, queue: Queue) -> Result<()> {
    let dismissed = tokio::spawn(async { tokio::io::stdin().read_u8().await.ok() });
    let work = async |job: Job| {
        let began = Timestamp::now();
        sleep(job.takes).await;
        println!("{}", serde_json::json!(Done { job, began, ended: Timestamp::now() }));
    };
    if queue == Queue::Respool {
        let group = Client::connect(url).await?.stream(STREAM).group(GROUP);
        let handler = async |job: Delivery<Job>| {
            work(job.into_payload()).await;
            Ok(())
        };
        group.consume(handler).until(dismissed).await?;
        return Ok(());
    }

    let sql = sql::connect(url).await?;
    let read = sql.prepare("SELECT msg_id, message FROM pgmq.read('orders', 600, 1)").await?;
    let delete = sql.prepare("SELECT pgmq.delete('orders', $1::bigint)").await?;
    while !dismissed.is_finished() {
        let Some(row) = sql.query_opt(&read, &[]).await? else {
            sleep(PGMQ_POLL_EVERY).await;
            continue;
        };
        work(row.get::<_, Json<Job>>(1).0).await;
        sql.execute(&delete, &[&row.get::<_, i64>(0)]).await?;
    }
    Ok(())
}
