//! docs/runbooks/cutover.md: `orders-v2`, with 16 shares, replaces `orders`.

use order_service::Release;
use respool_embedded::Server;

use crate::instance::Instance;
use crate::operator::Operator;
use crate::shop::Shop;

const NEXT: Release =
    Release { version: "next", stream: "orders-v2", shares: 16, ..Release::CURRENT };

#[test]
fn every_order_counts_once_and_is_mailed_once() {
    let server = Server::temporary().unwrap();
    let operator = Operator::new(&server.url());
    let mut shop = Shop::default();
    let old = Instance::start(Release::CURRENT, &server.url(), None, shop.inbox());
    shop.order(&old, 20);

    // 1. Open the window.
    operator.run(
        "respool stream create orders-v2 --shares 16
         respool cutover open orders orders-v2 --backfill
         respool cutover status orders",
    );
    shop.order(&old, 10);

    // 2. Move each group. Both releases take orders meanwhile.
    let new = Instance::start(NEXT, &server.url(), None, shop.inbox());
    for group in ["totals", "mailer"] {
        shop.order(&new, 10);
        operator.run(&format!(
            "respool cutover move orders {group} --dry-run
             respool cutover move orders {group} --yes
             respool group show orders-v2 {group}"
        ));
        shop.order(&old, 10);
    }

    // 3. Move the writers, and close. The flags skip the minute of silence, and 4. the quiet week.
    old.stop();
    operator.run(
        "respool cutover status orders
         respool cutover close orders --recent 0s --quiet 0s --yes",
    );
    shop.order(&new, 10);

    // 5. Retire the old stream.
    operator.run("respool cutover retire orders --yes");
    shop.order(&new, 10);

    // A repeated request changes nothing.
    new.place(&shop.placed[0]).unwrap();
    operator.verify("orders-v2");
    shop.assert_all_is_well(&new);
    new.stop();
}
