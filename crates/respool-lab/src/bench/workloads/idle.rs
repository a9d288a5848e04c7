//! What streams cost while nothing happens on them.

use std::time::Duration;

use futures_util::future::try_join_all;
use respool::{Delivery, GroupConfig, StreamConfig};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::Result;
use crate::bench::Bench;
use crate::bench::database::{Database, GROUP};
use crate::bench::report::{Report, Target, Unit};

const CONNECTIONS: &str = "
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()";

pub(super) async fn measure(bench: &Bench, report: &mut Report) -> Result<()> {
    let database = Database::create(&bench.server).await?;
    let client = database.client().await?;
    let mut groups = Vec::new();
    for n in 0..bench.count(200) {
        let stream = client.stream::<u64>(&format!("stream-{n}"));
        stream.register(StreamConfig::default()).await?;
        stream.produce(&1).await?;
        let group = stream.group(GROUP);
        group.register(GroupConfig::default()).await?;
        groups.push(group);
    }

    // Each member handles its one message, which shows that it is live.
    let handled = Semaphore::new(0);
    let handler = |_: Delivery<u64>| {
        handled.add_permits(1);
        async { Ok(()) }
    };
    let members = try_join_all(groups.iter().map(|group| group.consume(handler).into_future()));
    let watch = async {
        handled.acquire_many(groups.len() as u32).await?.forget();
        sleep(bench.time(Duration::from_secs(5))).await;
        for _ in 0..bench.runs {
            let quiet = async {
                sleep(bench.time(Duration::from_secs(10))).await;
                Ok(())
            };
            let cost = database.cost_of(quiet).await?;
            let percent = 100.0 * cost.server_cpu_seconds / cost.seconds;
            report.add("server CPU", Unit::Percent, percent).target(Target::AtMost(3.0));
            let connections: i64 = database.sql.query_one(CONNECTIONS, &[]).await?.get(0);
            report
                .add("connections", Unit::Connections, connections as f64)
                .target(Target::AtMost(10.0));
        }
        Result::<()>::Ok(())
    };
    tokio::select! {
        result = members => return Err(format!("the members ended: {result:?}").into()),
        result = watch => result?,
    }
    database.remove().await
}
