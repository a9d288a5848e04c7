//! `respool demo`: bad days, with real work in throwaway databases. Every figure is measured.

mod bad_deploy;
mod lost_region;
mod replacement;

use std::fmt::Display;

use respool::{Draft, Stream};
use respool_embedded::Server;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::context::Context;
use crate::fault::Result;
use crate::output;

const CUSTOMERS: u64 = 500;

#[derive(Debug, Serialize, Deserialize)]
struct Order {
    number: u64,
    customer: String,
    cents: u64,
    discount_cents: u64,
}

impl Order {
    fn numbered(number: u64) -> Self {
        let cents = 500 + number * 7919 % 20_000;
        let discount_cents = if number.is_multiple_of(5) { cents / 10 } else { 0 };
        Self {
            number,
            customer: format!("customer-{}", number * 31 % CUSTOMERS),
            cents,
            discount_cents,
        }
    }

    fn total(&self) -> u64 {
        self.cents - self.discount_cents
    }
}

async fn place_orders(stream: &Stream<Order>, numbers: std::ops::RangeInclusive<u64>) -> Result {
    let orders: Vec<_> = numbers.map(Order::numbered).collect();
    for batch in orders.chunks(1000) {
        stream
            .produce_batch(batch.iter().map(|order| Draft::new(order).key(&order.customer)))
            .await?;
    }
    Ok(())
}

/// Tells the story, unless only the figures are wanted.
#[derive(Clone, Copy)]
struct Narrator {
    is_silent: bool,
}

impl Narrator {
    fn chapter(self, title: &str) -> Result {
        if self.is_silent { Ok(()) } else { output::line(format_args!("\n== {title}\n")) }
    }

    fn say(self, text: impl Display) -> Result {
        let text = text.to_string();
        let mut lines = text.lines().filter(|_| !self.is_silent);
        lines.try_for_each(|line| output::line(format!("   {line}").trim_end()))
    }
}

pub(super) async fn run(context: &Context) -> Result {
    let narrator = Narrator { is_silent: context.json };
    output::note("Starting a throwaway PostgreSQL.");
    let server = Server::temporary()?;
    let bad_deploy = bad_deploy::tell(narrator, &server.create_database()?).await?;
    let lost_region = lost_region::tell(narrator, &server).await?;
    let replacement = replacement::tell(narrator, &server.create_database()?).await?;
    let stories =
        json!({ "bad_deploy": bad_deploy, "lost_region": lost_region, "replacement": replacement });
    context.print(&stories, |_| {
        "\nThe databases are gone now. For one that stays: respool stream create orders".to_owned()
    })
}
