//! Mails a receipt for each order.

use anyhow::Result;
use respool::{Consume, Delivery, Effects, Failure, GroupConfig, Position, Stream};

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
    Ok(group.consume(move |order| send_receipt(order, sink, release)).concurrency(16))
}

async fn send_receipt(
    order: Delivery<Order>,
    sink: &impl MailSink,
    release: Release,
) -> Result<(), Failure> {
    if order.effects_allowed() {
        let cents = (release.price)(&order);
        sink.send(Mail { to: order.customer.clone(), order: order.id.clone(), cents }).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use respool::FailureKind;
    use respool::testing::TestMember;

    use super::*;

    #[derive(Default)]
    struct Outbox(Mutex<Vec<(String, i64)>>);

    impl MailSink for Outbox {
        async fn send(&self, mail: Mail) -> Result<()> {
            anyhow::ensure!(mail.to != "unreachable", "the provider is down");
            self.0.lock().unwrap().push((mail.to, mail.cents));
            Ok(())
        }
    }

    fn order(customer: &str) -> Order {
        Order { id: "o-1".into(), customer: customer.into(), cents: 4200, discount: 200 }
    }

    #[tokio::test]
    async fn a_receipt_goes_out_only_while_effects_are_allowed() {
        let (member, outbox) = (TestMember::new("orders", "mailer"), Outbox::default());
        let replayed = member.message(order("bo")).repeat(true).effects_allowed(false);
        for message in [member.message(order("ada")), replayed] {
            send_receipt(message.deliver(), &outbox, Release::CURRENT).await.unwrap();
        }
        assert_eq!(*outbox.0.lock().unwrap(), [("ada".into(), 4000)]);
    }

    #[tokio::test]
    async fn a_provider_that_is_down_means_a_retry() {
        let order = TestMember::new("orders", "mailer").message(order("unreachable")).deliver();
        let failure = send_receipt(order, &Outbox::default(), Release::CURRENT).await.unwrap_err();
        assert_eq!(failure.kind(), FailureKind::Retry);
        assert_eq!(failure.error(), Some("the provider is down"));
    }
}
