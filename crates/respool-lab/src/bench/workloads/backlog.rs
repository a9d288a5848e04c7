//! The same work on a stream of one million messages and on one of ten million, in turn. On each,
//! one group has handled everything and others nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use respool::{Client, Delivery, Group, GroupConfig, Position, Stream};
use tokio::process::Command;
use tokio::time::sleep;

use super::in_turn;
use crate::Result;
use crate::bench::database::{Database, STREAM};
use crate::bench::orders::{self, Arrivals, Order, Shape};
use crate::bench::report::{Report, Target, Unit};
use crate::bench::{Bench, usage};

const SLOW_GROUP: &str = "slow";
/// The rates count as the same within this much.
const SAME: f64 = 0.9;

struct History<'a> {
    database: Database<'a>,
    stream: Stream<Order>,
    caught_up: Group<Order>,
}

struct Figures {
    produce: f64,
    consume: f64,
    lagging: f64,
    preview_ms: f64,
}

pub(super) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let round = orders::generate(Shape::Small, bench.count(200_000));
    let [short, long] =
        [History::of(bench, &round, 5).await?, History::of(bench, &round, 50).await?];
    report
        .add("slow member, resident", Unit::Megabytes, long.slow_member_peak(bench).await?)
        .target(Target::AtMost(100.0));

    for run in 0..usize::from(bench.runs) {
        let figures =
            in_turn(&[&short, &long], run, async |history| history.work(&round, run).await).await?;
        let (short, long) = (&figures[0], &figures[1]);
        for (name, unit, short, long, target) in [
            ("produce", Unit::PerSecond, short.produce, long.produce, Target::AtLeast(SAME)),
            ("consume", Unit::PerSecond, short.consume, long.consume, Target::AtLeast(SAME)),
            (
                "consume far behind",
                Unit::PerSecond,
                short.lagging,
                long.lagging,
                Target::AtLeast(SAME),
            ),
            ("preview", Unit::Ms, short.preview_ms, long.preview_ms, Target::AtMost(2.0)),
        ] {
            report.add(format!("{name}, 1 million"), unit, short);
            report.add(format!("{name}, 10 million"), unit, long);
            report
                .add(format!("{name}, 10 million / 1 million"), Unit::Ratio, long / short)
                .target(target);
        }
    }
    short.database.remove().await?;
    long.database.remove().await
}

impl<'a> History<'a> {
    async fn of(bench: &'a Bench, round: &Arc<[Order]>, rounds: usize) -> Result<Self> {
        let database = Database::create(&bench.server).await?;
        let (stream, caught_up) = database.register().await?;
        for _ in 0..rounds {
            orders::produce(&stream, round).await?;
            consume(&caught_up, round).await?;
        }
        Ok(Self { database, stream, caught_up })
    }

    async fn work(&self, round: &Arc<[Order]>, run: usize) -> Result<Figures> {
        let (messages, began) = (self.stream.status().await?.messages, Instant::now());
        let plan = self.caught_up.rewind(Position::Earliest).await?;
        let preview_ms = began.elapsed().as_secs_f64() * 1000.0;
        if plan.preview().impact.repeat != messages {
            return Err(format!("the preview does not count {messages} repeats:\n{plan}").into());
        }

        let lagging = self.stream.group(&format!("lagging-{run}"));
        lagging.register(GroupConfig::default()).await?;
        let (database, count) = (&self.database, round.len() as f64);
        Ok(Figures {
            produce: count / database.cost_of(orders::produce(&self.stream, round)).await?.seconds,
            consume: count / database.cost_of(consume(&self.caught_up, round)).await?.seconds,
            lagging: count / database.cost_of(consume(&lagging, round)).await?.seconds,
            preview_ms,
        })
    }

    async fn slow_member_peak(&self, bench: &Bench) -> Result<f64> {
        let group = self.stream.group(SLOW_GROUP);
        group.register(GroupConfig::default()).await?;
        let unread = group.status().await?.unread;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("slow-member").env("RESPOOL_URL", &self.database.url);
        let mut member = command.kill_on_drop(true).spawn()?;
        sleep(bench.time(Duration::from_secs(20))).await;
        while group.status().await?.unread == unread && member.try_wait()?.is_none() {
            sleep(Duration::from_millis(50)).await;
        }
        usage::peak_megabytes(member.id().ok_or("the slow member has ended")?)
    }
}

async fn consume(group: &Group<Order>, round: &Arc<[Order]>) -> Result<()> {
    let arrivals = Arrivals::expect(round);
    let handler = |order: Delivery<Order>| {
        arrivals.note(&order);
        async { Ok(()) }
    };
    group.consume(handler).max_messages(round.len() as u64).await?;
    arrivals.check()
}

/// The process whose memory is measured. It runs until it is killed.
pub(crate) async fn run_slow_member(url: &str) -> Result<()> {
    let group = Client::connect(url).await?.stream::<Order>(STREAM).group(SLOW_GROUP);
    let slow = async |_| {
        sleep(Duration::from_millis(1)).await;
        Ok(())
    };
    group.consume(slow).await?;
    Ok(())
}
