//! `respool demo`: bad days, with real work in throwaway databases. Every figure is measured.

mod bad_deploy;
mod lost_region;
mod replacement;
mod shop;

use std::fmt::Display;
use std::net::SocketAddr;

use respool::{Draft, Stream};
use respool_embedded::Server;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::shop::Shop;
use crate::console::{self, Settings};
use crate::context::Context;
use crate::fault::Result;
use crate::{interrupt, output};

const CUSTOMERS: u64 = 500;

/// Tell the story of a bad day, in a throwaway database
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool demo --console")]
pub(crate) struct Args {
    /// Then keep a shop running, with live traffic, and serve the console on it
    #[arg(long)]
    console: bool,
    /// The console's address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", requires = "console")]
    listen: SocketAddr,
}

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
        if self.is_silent { Ok(()) } else { Ok(output::line(format_args!("\n== {title}\n"))?) }
    }

    fn say(self, text: impl Display) -> Result {
        let text = text.to_string();
        let mut lines = text.lines().filter(|_| !self.is_silent);
        Ok(lines.try_for_each(|line| output::line(format!("   {line}").trim_end()))?)
    }
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let narrator = Narrator { is_silent: context.json };
        output::note("Starting a throwaway PostgreSQL.");
        let server = Server::temporary()?;
        if !self.console {
            return context.print(&tell_all(narrator, &server).await?, |_| {
                "\nThe databases are gone now. For one that stays: respool stream create orders"
                    .to_owned()
            });
        }
        let (hosts, tolerance) = Default::default();
        let settings = Settings { listen: self.listen, read_only: false, hosts, tolerance };
        let bound = console::bind(settings).await?;
        // It opens first, so that it has a past by the time that the stories are told.
        let shop = Shop::open(&server).await?;
        tell_all(narrator, &server).await?;
        narrator.chapter("A shop keeps running: rewind one of its groups, and watch the curve")?;
        bound.serve(context, shop.databases(), interrupt::signalled()?).await?;
        shop.close().await;
        Ok(())
    }
}

async fn tell_all(narrator: Narrator, server: &Server) -> Result<Value> {
    let bad_deploy = bad_deploy::tell(narrator, &server.create_database()?).await?;
    let lost_region = lost_region::tell(narrator, server).await?;
    let replacement = replacement::tell(narrator, &server.create_database()?).await?;
    Ok(json!({ "bad_deploy": bad_deploy, "lost_region": lost_region, "replacement": replacement }))
}
