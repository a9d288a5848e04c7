//! A stream gets more shares, and its group goes over in the middle of its work.

use std::collections::HashMap;

use respool::{Client, Delivery, Group, GroupConfig, Placement, StreamConfig};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Narrator, Order, place_orders};
use crate::fault::Result;
use crate::views;

const BEFORE: u64 = 3000;
const HANDLED_BEFORE: u64 = 2000;
const ORDERS: u64 = 6000;

/// Each customer's orders, as they were shipped.
type Shipped = Mutex<HashMap<String, Vec<u64>>>;

fn shipping<'a>(group: &Group<Order>, shipped: &'a Shipped) -> respool::Consume<'a> {
    let ship = move |order: Delivery<Order>| async move {
        shipped.lock().await.entry(order.customer.clone()).or_default().push(order.number);
        Ok(())
    };
    group.consume(ship).concurrency(16)
}

pub(super) async fn tell(narrator: Narrator, url: &str) -> Result<Value> {
    let client = Client::connect(url).await?;
    let (old, new) = (client.stream::<Order>("orders"), client.stream::<Order>("orders-v2"));
    old.register(StreamConfig::default().shares(4)).await?;
    new.register(StreamConfig::default().shares(16)).await?;
    old.group("shipping").register(GroupConfig::default()).await?;
    let shipped = Shipped::default();

    narrator.chapter("A quieter day: four shares are too few")?;
    place_orders(&old, 1..=BEFORE).await?;
    shipping(&old.group("shipping"), &shipped).max_messages(HANDLED_BEFORE).await?;
    old.cutover().open(new.name()).backfill().await?;
    place_orders(&old, BEFORE + 1..=BEFORE + 1000).await?;
    place_orders(&new, BEFORE + 1001..=ORDERS).await?;
    narrator.say("$ respool cutover open orders orders-v2 --backfill\n\n")?;
    narrator.say(format_args!("{}\n\n", views::cutover::status(&old.cutover().status().await?)))?;

    let applied = old.cutover().move_group("shipping", Placement::Exact).await?.apply().await?;
    narrator.say(format_args!(
        "$ respool cutover move orders shipping\n\n{}\n\n",
        applied.record().impact
    ))?;
    shipping(&new.group("shipping"), &shipped).until_idle().await?;

    let shipped = shipped.into_inner();
    let count: usize = shipped.values().map(Vec::len).sum();
    let out_of_turn = shipped
        .values()
        .flat_map(|orders| orders.windows(2))
        .filter(|pair| pair[0] >= pair[1])
        .count();
    narrator.say(format_args!(
        "{count} of {ORDERS} orders are shipped, and {out_of_turn} twice or out of turn."
    ))?;
    Ok(json!({ "orders": ORDERS, "shipped": count, "out_of_turn": out_of_turn }))
}
