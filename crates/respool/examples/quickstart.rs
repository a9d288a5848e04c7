//! Produces an order, handles it, rewinds the group and handles it again.

use respool::{Client, Delivery, GroupConfig, Position, StreamConfig};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Order {
    customer: String,
    cents: u64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = respool_embedded::Server::temporary()?; // or any PostgreSQL URL
    let client = Client::connect(&server.url()).await?;

    let orders = client.stream::<Order>("orders.placed");
    orders.register(StreamConfig::default()).await?;
    let order = Order { customer: "c-17".into(), cents: 4200 };
    orders.produce(&order).key(&order.customer).await?; // one await: durable

    let indexer = orders.group("search-indexer");
    indexer.register(GroupConfig::default()).await?;
    let index = |order: Delivery<Order>| async move {
        println!("{} paid {} (repeat: {})", order.customer, order.cents, order.is_repeat());
        Ok(())
    };
    indexer.consume(index).concurrency(32).until_idle().await?;

    let plan = indexer.rewind(Position::Earliest).await?; // changes nothing
    println!("{plan}"); // count, id range, time span
    plan.apply().await?;
    assert_eq!(indexer.consume(index).until_idle().await?.handled, 1);
    Ok(())
}
