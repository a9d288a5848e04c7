//! A shop that keeps running, for the console to show: some of its groups are well, some are not.

use std::time::Duration;

use respool::{
    Client, Delivery, Effects, Group, GroupConfig, Policy, PolicyEntry, Position, Printable,
    Restart, Stream, StreamConfig,
};
use respool_embedded::Server;
use tokio::task::JoinSet;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::{Order, place_orders};
use crate::console::Databases;
use crate::fault::{Fault, Result};
use crate::output;

const HISTORY: u64 = 3000;
const TICK: Duration = Duration::from_millis(250);
/// The ticks from one rush of orders to the next.
const RUSH_EVERY: u64 = 240;

pub(super) struct Shop {
    client: Client,
    standby_url: String,
    work: JoinSet<()>,
}

impl Shop {
    pub(super) async fn open(server: &Server) -> Result<Self> {
        let client = Client::connect(&server.create_database()?).await?;
        let mut shop =
            Self { client, standby_url: server.create_database()?, work: JoinSet::new() };
        shop.take_orders().await?;
        shop.take_payments().await?;
        shop.replace_parcels().await?;
        Ok(shop)
    }

    pub(super) fn databases(&self) -> Databases {
        let standby = Some((Client::builder(), self.standby_url.clone()));
        Databases { client: self.client.clone(), standby }
    }

    /// Ends its work, which would otherwise complain when the server goes.
    pub(super) async fn close(mut self) {
        self.work.shutdown().await;
    }

    async fn take_orders(&mut self) -> Result {
        let orders = self.stream("orders", 8).await?;
        place_orders(&orders, 1..=HISTORY).await?;
        let usual = || GroupConfig::default().start(Position::Earliest);

        let billing =
            group(&orders, "billing", usual().effects(Effects::OneWay).rate_limit(400)).await?;
        self.member(&billing, "billing-1");
        self.member(&billing, "billing-2");
        // Too slow for a rush, so that its curve rises and falls.
        let indexer = group(&orders, "search-indexer", usual().rate_limit(90)).await?;
        self.member(&indexer, "indexer-1");
        let impatient = usual().max_attempts(3).backoff(Duration::from_millis(50));
        let mailer = group(&orders, "mailer", impatient.effects(Effects::OneWay)).await?;
        // Its past leaves dead letters, which now succeed if they are redriven.
        let bounce = |order: Delivery<Order>| async move {
            match order.number % 900 {
                0 => Err(format!("452 the mailbox of {} is full", order.customer).into()),
                _ => Ok(()),
            }
        };
        let past = mailer.consume(bounce).name("mailer-1").until_idle();
        past.into_future().with_subscriber(NoSubscriber::new()).await?;
        self.member(&mailer, "mailer-1");
        group(&orders, "analytics", usual()).await?;

        self.traffic(
            orders,
            HISTORY,
            |tick| if tick % RUSH_EVERY < RUSH_EVERY / 4 { 40 } else { 8 },
        );
        Ok(())
    }

    async fn take_payments(&mut self) -> Result {
        let payments = self.stream("payments", 4).await?;
        self.member(&group(&payments, "ledger", GroupConfig::default()).await?, "ledger-1");
        let policy =
            Policy::new(Restart::Early, "the payments team").margin(Duration::from_secs(10));
        self.client.set_policies([PolicyEntry::new(payments.name(), None, policy)]).await?;

        let standby = Client::connect(&self.standby_url).await?;
        let mirror = self.client.mirror(&standby).streams([payments.name()]);
        self.run(mirror.into_future());
        self.traffic(payments, 0, |_| 3);
        Ok(())
    }

    async fn replace_parcels(&mut self) -> Result {
        let (old, new) = (self.stream("parcels", 2).await?, self.stream("parcels-v2", 8).await?);
        let shipping = group(&old, "shipping", GroupConfig::default()).await?;
        old.cutover().open(new.name()).await?;
        self.member(&shipping, "shipping-1");
        self.member(&group(&new, "shipping", GroupConfig::default()).await?, "shipping-2");
        self.traffic(old, 0, |_| 1);
        Ok(())
    }

    /// It expires even unread, so that a forgotten demo does not fill the disk.
    async fn stream(&self, name: &str, shares: u16) -> Result<Stream<Order>> {
        let stream = self.client.stream(name);
        let config =
            StreamConfig::default().shares(shares).retention(Duration::from_secs(6 * 3600));
        stream.register(config.allow_drop_past_committed(true)).await?;
        Ok(stream)
    }

    fn member(&mut self, group: &Group<Order>, name: &str) {
        let handler = |_| async { Ok(()) };
        self.run(group.consume(handler).name(name).version("1.2").into_future());
    }

    /// Produces the orders that follow number `last`, so many at each tick.
    fn traffic(&mut self, stream: Stream<Order>, mut last: u64, at_tick: fn(u64) -> u64) {
        self.run(async move {
            for tick in 0.. {
                tokio::time::sleep(TICK).await;
                place_orders(&stream, last + 1..=last + at_tick(tick)).await?;
                last += at_tick(tick);
            }
            Result::<()>::Ok(())
        });
    }

    /// The shop goes on when a part ends, as a member does that a cut-over leaves behind.
    fn run<T, E: Into<Fault>>(
        &mut self,
        part: impl Future<Output = Result<T, E>> + Send + 'static,
    ) {
        self.work.spawn(async move {
            if let Err(fault) = part.await.map_err(Into::into) {
                output::note(format_args!(
                    "A part of the shop has ended: {}.",
                    Printable(&fault.cause)
                ));
            }
        });
    }
}

async fn group(stream: &Stream<Order>, name: &str, config: GroupConfig) -> Result<Group<Order>> {
    let group = stream.group(name);
    group.register(config).await?;
    Ok(group)
}
