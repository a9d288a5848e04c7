//! The primary is lost while its mirror is behind, and every message is accounted for.

use std::collections::HashMap;

use respool::{
    Client, Delivery, Effects, Group, GroupConfig, Policy, PolicyEntry, Position, Restart,
    StreamConfig,
};
use respool_embedded::Server;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Narrator, Order, place_orders};
use crate::fault::Result;
use crate::views::{failover, reconcile};

const HANDLED_AT_COPY: u64 = 4000;
const COPIED: u64 = 5000;
const HANDLED_AT_LOSS: u64 = 4600;
const ORDERS: u64 = 5200;

/// How many mails each order has had.
type Mails = Mutex<HashMap<u64, u32>>;

fn mailer<'a>(group: &Group<Order>, mails: &'a Mails) -> respool::Consume<'a> {
    group.consume(move |order: Delivery<Order>| async move {
        if order.effects_allowed() {
            *mails.lock().await.entry(order.number).or_default() += 1;
        }
        Ok(())
    })
}

pub(super) async fn tell(narrator: Narrator, west: &Server) -> Result<Value> {
    let east = Server::temporary()?;
    let (primary, standby) =
        (Client::connect(&east.url()).await?, Client::connect(&west.url()).await?);
    let orders = primary.stream::<Order>("orders");
    orders.register(StreamConfig::default().shares(4)).await?;
    let group = orders.group("mailer");
    group
        .register(GroupConfig::default().start(Position::Earliest).effects(Effects::OneWay))
        .await?;
    let policy = Policy::new(Restart::SuppressEffects, "the mail team");
    primary.set_policies([PolicyEntry::new("orders", Some("mailer"), policy)]).await?;
    let mails = Mails::default();

    narrator.chapter("Another day: the primary's region is lost")?;
    place_orders(&orders, 1..=COPIED).await?;
    mailer(&group, &mails).max_messages(HANDLED_AT_COPY).await?;
    primary.mirror(&standby).once().await?;
    place_orders(&orders, COPIED + 1..=ORDERS).await?;
    mailer(&group, &mails).max_messages(HANDLED_AT_LOSS - HANDLED_AT_COPY).await?;
    drop((group, orders, primary));
    east.crash()?;
    narrator.say(format_args!(
        "At the mirror's last copy there were {COPIED} orders and {HANDLED_AT_COPY} mails. At the loss \
         there are {ORDERS}\nand {HANDLED_AT_LOSS}, but the standby cannot know that.\n\n$ respool failover\n\n"
    ))?;
    narrator.say(failover::render(&standby.failover().await?.apply().await?))?;
    let group = standby.stream::<Order>("orders").group("mailer");
    mailer(&group, &mails).until_idle().await?;

    narrator.chapter("The old primary is back")?;
    east.restart()?;
    let found = standby.reconcile(Some(&Client::connect(&east.url()).await?)).await?;
    narrator.say(format_args!(
        "$ respool reconcile --primary … --recover\n\n{}",
        reconcile::render(found.report())
    ))?;
    let recovered = found.recover().await?;
    mailer(&group, &mails).until_idle().await?;

    let mails = mails.into_inner();
    let (mailed, twice) = (mails.len(), mails.values().filter(|&&count| count > 1).count());
    narrator.say(format_args!(
        "\n{} stranded orders are appended, and {} that were wrongly held back are mailed.\n\
         {mailed} of {ORDERS} orders have had a mail, and {twice} have had two.",
        recovered.appended, recovered.redelivered,
    ))?;
    Ok(json!({ "orders": ORDERS, "mailed": mailed, "mailed_twice": twice, "recovered": recovered }))
}
