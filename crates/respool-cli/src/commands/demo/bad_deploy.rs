//! A deploy mishandles orders, and the live group is rewound to handle them again.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use respool::{Client, Delivery, Effects, Group, GroupConfig, Position, StreamConfig};
use serde_json::{Value, json};
use tokio::sync::{Mutex, oneshot};

use super::{Narrator, Order, place_orders};
use crate::fault::Result;

const BEFORE: u64 = 12_000;
const ORDERS: u64 = 20_000;

/// What the billing service has done.
#[derive(Default)]
struct Books {
    booked: HashMap<u64, u64>,
    receipts_mailed: u64,
    repeats: u64,
}

impl Books {
    fn wrong(&self) -> usize {
        self.booked
            .iter()
            .filter(|&(&number, &cents)| cents != Order::numbered(number).total())
            .count()
    }
}

fn billing<'a>(
    group: &Group<Order>,
    books: &'a Mutex<Books>,
    version: &str,
    amount: fn(&Order) -> u64,
) -> respool::Consume<'a> {
    let book = move |order: Delivery<Order>| async move {
        let mut books = books.lock().await;
        books.booked.insert(order.number, amount(&order));
        books.repeats += u64::from(order.is_repeat());
        books.receipts_mailed += u64::from(order.effects_allowed());
        Ok(())
    };
    group.consume(book).concurrency(16).name("billing-1").version(version)
}

pub(super) async fn tell(narrator: Narrator, url: &str) -> Result<Value> {
    let orders = Client::connect(url).await?.stream::<Order>("orders");
    orders.register(StreamConfig::default().shares(4)).await?;
    let group = orders.group("billing");
    group
        .register(GroupConfig::default().start(Position::Earliest).effects(Effects::OneWay))
        .await?;
    let books = Mutex::new(Books::default());

    narrator.chapter("A good morning")?;
    place_orders(&orders, 1..=BEFORE).await?;
    let handled = billing(&group, &books, "1.0", Order::total).until_idle().await?.handled;
    narrator
        .say(format_args!("Billing 1.0 books {handled} orders, and mails a receipt for each."))?;

    narrator.chapter("A bad deploy")?;
    let deployed: Timestamp = group.status().await?.time;
    place_orders(&orders, BEFORE + 1..=ORDERS).await?;
    let handled = billing(&group, &books, "1.1", |order| order.cents).until_idle().await?.handled;
    let wrong_before = books.lock().await.wrong();
    narrator.say(format_args!("Billing 1.1 forgets discounts. Of {handled} more orders, {wrong_before} are booked wrongly."))?;

    narrator.chapter("The fix runs, and the group is rewound while it does")?;
    let (done, is_done) = oneshot::channel::<()>();
    let member = billing(&group, &books, "1.2", Order::total).until(is_done).into_future();
    let operator = async {
        let _done = done;
        while group.status().await?.members.is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        narrator.say(format_args!(
            "$ respool rewind orders billing --to as-of:{deployed} --suppress-effects\n\n"
        ))?;
        let plan = group
            .rewind(Position::AsOf(deployed))
            .suppress_effects()
            .reason("1.1 forgot discounts")
            .await?;
        narrator.say(format_args!("{plan}\n\n"))?;
        let applied =
            plan.apply().on_step(move |step| drop(narrator.say(format_args!("- {step}")))).await?;
        group.verify(Duration::from_secs(60)).await?;
        Result::<_>::Ok(applied.record().impact.repeat)
    };
    let (consumed, planned) = tokio::join!(member, operator);
    let (_, planned) = (consumed?, planned?);

    narrator.chapter("Afterwards")?;
    let books = books.into_inner();
    let (wrong, repeats, mailed) = (books.wrong(), books.repeats, books.receipts_mailed);
    narrator
        .say(format_args!("The move promised {planned} repeats, and the handler saw {repeats}."))?;
    narrator.say(format_args!(
        "{wrong} orders are booked wrongly, and {ORDERS} orders have had {mailed} receipts."
    ))?;
    Ok(json!({
        "orders": ORDERS, "wrong_before": wrong_before, "wrong_after": wrong,
        "repeat": planned, "repeated": repeats, "receipts": mailed,
    }))
}
