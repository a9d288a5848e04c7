//! What changes from one deploy to the next.

use crate::Order;

/// One version of the service. The tests deploy others: a broken one, and one on a new stream.
#[derive(Debug, Clone, Copy)]
pub struct Release {
    /// The label that `respool group show` gives for each member.
    pub version: &'static str,
    /// The stream that it writes and reads.
    pub stream: &'static str,
    /// That stream's share count. Registering it with another is an error.
    pub shares: u16,
    /// What the customer pays, in cents.
    pub price: fn(&Order) -> i64,
}

impl Release {
    /// The release that the binary runs.
    pub const CURRENT: Self = Self {
        version: env!("CARGO_PKG_VERSION"),
        stream: "orders",
        shares: 8,
        price: |order| i64::from(order.cents.saturating_sub(order.discount)),
    };
}
