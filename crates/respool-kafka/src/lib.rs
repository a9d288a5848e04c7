//! Connects [respool] to Kafka, on librdkafka. Turn the feature `librdkafka` on.
//!
//! This crate only speaks to the brokers. What can be done with them is in [`respool::kafka`].
//!
//! ```no_run
//! # #[cfg(feature = "librdkafka")]
//! # async fn example(client: respool::Client) -> Result<(), Box<dyn std::error::Error>> {
//! use respool_kafka::{Connection, Properties};
//!
//! let properties = Properties::parse(&std::fs::read_to_string("client.properties")?)?;
//! let kafka = client.kafka(Connection::open("kafka-1:9093", properties)?);
//!
//! kafka.import("orders", "orders").once().await?;
//! let plan = kafka.move_group("orders", "billing").await?;
//! println!("{plan}");
//! plan.apply().await?;
//! # Ok(()) }
//! ```
#![cfg(feature = "librdkafka")]

mod connection;
mod faults;
#[allow(unsafe_code, reason = "rdkafka does not wrap these calls")]
mod native;
mod properties;
mod sink;
mod source;

pub use connection::Connection;
pub use properties::{Properties, PropertiesError};
