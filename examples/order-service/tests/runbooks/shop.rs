//! The world outside the service: who has ordered what, and which mail has arrived.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use order_service::{Mail, MailSink, Order, Totals};

use crate::instance::Instance;
use crate::wait_until;

#[derive(Clone, Default)]
pub struct Inbox(Arc<Mutex<Vec<Mail>>>);

impl MailSink for Inbox {
    async fn send(&self, mail: Mail) -> anyhow::Result<()> {
        self.0.lock().unwrap().push(mail);
        Ok(())
    }
}

#[derive(Default)]
pub struct Shop {
    pub placed: Vec<Order>,
    inbox: Inbox,
}

impl Shop {
    pub fn inbox(&self) -> Inbox {
        self.inbox.clone()
    }

    /// Places `count` orders, repeating each request until it is accepted.
    pub fn order(&mut self, service: &Instance, count: u32) {
        for _ in 0..count {
            let n = u32::try_from(self.placed.len()).unwrap();
            let (id, customer) = (format!("o-{n:04}"), format!("c-{}", n % 7));
            let order = Order { id, customer, cents: 1000 + n, discount: 100 };
            wait_until("the order is accepted", || service.place(&order).is_ok());
            self.placed.push(order);
        }
    }

    pub fn expected_totals(&self) -> BTreeMap<&str, Totals> {
        let mut expected = BTreeMap::<_, Totals>::new();
        for order in &self.placed {
            let totals = expected.entry(order.customer.as_str()).or_default();
            totals.orders += 1;
            totals.cents += i64::from(order.cents - order.discount);
        }
        expected
    }

    pub fn served_totals(&self, service: &Instance) -> BTreeMap<&str, Totals> {
        let customers = self.expected_totals().into_keys();
        customers.map(|customer| (customer, service.totals(customer).unwrap())).collect()
    }

    /// Every total is right, and every order has had exactly one receipt.
    #[track_caller]
    pub fn assert_all_is_well(&self, service: &Instance) {
        assert_eq!(self.served_totals(service), self.expected_totals());

        let inbox = self.inbox.0.lock().unwrap();
        let mut mailed: Vec<_> = inbox.iter().map(|mail| (&mail.order, &mail.to)).collect();
        mailed.sort();
        let placed: Vec<_> = self.placed.iter().map(|order| (&order.id, &order.customer)).collect();
        assert_eq!(mailed, placed);
    }
}
