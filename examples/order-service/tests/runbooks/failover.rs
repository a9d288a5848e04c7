//! docs/runbooks/failover.md: the primary crashes with orders that the mirror has not copied.

use order_service::Release;
use respool_embedded::Server;

use crate::instance::Instance;
use crate::operator::{Operator, psql};
use crate::shop::Shop;

#[test]
fn no_order_is_lost_and_nobody_is_mailed_twice() {
    let (primary, standby) = (Server::temporary().unwrap(), Server::temporary().unwrap());
    let mut operator = Operator::new(&primary.url());
    operator.export("RESPOOL_STANDBY_URL", &standby.url());
    operator.export("PRIMARY", &primary.url());
    operator.export("STANDBY", &standby.url());
    let mut shop = Shop::default();
    // This one instance runs throughout.
    let service =
        Instance::start(Release::CURRENT, &primary.url(), Some(&standby.url()), shop.inbox());
    shop.order(&service, 20);
    operator.verify("orders");

    // Prepare, and drill. The mirror runs only once, so that all later orders are stranded.
    operator.run(
        r#"respool policy set orders --url "$PRIMARY" --restart early --margin 5m --owner shop-team
           respool policy set orders --url "$PRIMARY" --group mailer --restart suppress-effects \
               --owner mail-team
           respool mirror --url "$PRIMARY" --to "$STANDBY" --once
           respool failover --url "$STANDBY" --dry-run"#,
    );

    // Ten stranded orders get their receipts, and five do not.
    shop.order(&service, 10);
    operator.verify("orders");
    operator.run("respool group pause orders mailer");
    shop.order(&service, 5);

    // The primary is lost.
    primary.crash().unwrap();
    operator.run(
        r#"respool failover --url "$STANDBY" --yes
           respool group show orders mailer --url "$STANDBY""#,
    );
    shop.order(&service, 10);
    // A mirror carries no tables, so the standby's are filled from the stream.
    operator.rebuild_totals(&standby);

    // Reconcile.
    operator.run(r#"respool reconcile --url "$STANDBY""#);
    primary.restart().unwrap();
    operator.run(r#"respool reconcile --url "$STANDBY" --primary "$PRIMARY""#);
    let stranded = operator
        .run(r#"respool reconcile --url "$STANDBY" --primary "$PRIMARY" --export stranded"#);
    assert_eq!(stranded.lines().count(), 15);
    operator.run(
        r#"respool reconcile --url "$STANDBY" --primary "$PRIMARY" --recover --dry-run
           respool reconcile --url "$STANDBY" --primary "$PRIMARY" --recover --yes"#,
    );
    operator.verify("orders");
    shop.assert_all_is_well(&service);
    assert_eq!(psql(&standby, "SELECT count(*) FROM orders"), shop.placed.len().to_string());

    // Fail back. The primary's tables are as the crash left them, so they need a rebuild too.
    operator.run(
        r#"respool mirror --url "$STANDBY" --to "$PRIMARY" --once
           respool failover --url "$PRIMARY" --primary "$STANDBY" --yes"#,
    );
    shop.order(&service, 10);
    operator.rebuild_totals(&primary);
    operator.verify("orders");
    shop.assert_all_is_well(&service);
    assert_eq!(psql(&primary, "SELECT count(*) FROM orders"), shop.placed.len().to_string());
    service.stop();
}
