//! Mails a receipt for each order.

use anyhow::Result;
use respool::{Consume, Delivery, Effects, GroupConfig, Position, Stream};

use crate::{Order, Release};

/// A receipt.
#[derive(Debug, Clone)]
pub struct Mail {
    /// The customer.
    pub to: String,
    /// The order's id. Give it to a provider that removes duplicates: a crash can repeat a mail.
    pub order: String,
    /// What was paid.
    pub cents: i64,
}

/// Where mail goes.
pub trait MailSink: Send + Sync {
    /// Sends one mail. After an error it is tried again, with backoff.
    fn send(&self, mail: Mail) -> impl Future<Output = Result<()>> + Send;
}

/// Registers the group `mailer`, and returns a member of it.
pub(crate) async fn member<'a>(
    orders: &Stream<Order>,
    sink: &'a impl MailSink,
    release: Release,
) -> respool::Result<Consume<'a>> {
    let group = orders.group("mailer");
    // A mail cannot be taken back, so whoever rewinds this group must say whether to send again.
    let config = GroupConfig::default().effects(Effects::OneWay).start(Position::Earliest);
    group.register(config).await?;
    let send_receipt = move |order: Delivery<Order>| async move {
        if order.effects_allowed() {
            let cents = (release.price)(&order);
            sink.send(Mail { to: order.customer.clone(), order: order.id.clone(), cents }).await?;
        }
        Ok(())
    };
    Ok(group.consume(send_receipt).concurrency(16))
}
