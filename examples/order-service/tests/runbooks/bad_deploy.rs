//! docs/runbooks/bad-deploy.md: a release drops the discounts.

use order_service::Release;
use respool_embedded::Server;

use crate::instance::Instance;
use crate::operator::Operator;
use crate::shop::Shop;
use crate::wait_until;

const BROKEN: Release =
    Release { version: "broken", price: |order| order.cents.into(), ..Release::CURRENT };
const FIXED: Release = Release { version: "fixed", ..Release::CURRENT };

#[test]
fn totals_are_mended_and_nobody_is_mailed_twice() {
    let server = Server::temporary().unwrap();
    let mut operator = Operator::new(&server.url());
    let mut shop = Shop::default();
    let inbox = shop.inbox();
    let deploy = |release| Instance::start(release, &server.url(), None, inbox.clone());

    let service = deploy(Release::CURRENT);
    shop.order(&service, 20);
    operator.verify("orders");
    service.stop();

    let service = deploy(BROKEN);
    shop.order(&service, 20);
    operator.verify("orders");
    assert_ne!(shop.served_totals(&service), shop.expected_totals());
    let mailer = operator.json("respool group show orders mailer");
    operator.export("DEPLOYED", mailer["members"][0]["started_at"].as_str().unwrap());

    // 1. Stop the damage. Orders keep coming.
    operator.run("respool group pause orders --all-groups");
    shop.order(&service, 10);

    // 2. Deploy the fix.
    service.stop();
    let service = deploy(FIXED);
    for group in ["totals", "mailer"] {
        wait_until("only the fix runs", || {
            let status = operator.json(&format!("respool group show orders {group}"));
            matches!(&status["members"].as_array().unwrap()[..], [one] if one["version"] == "fixed")
        });
    }

    // 3. Preview, and 4. apply.
    operator.run(
        r#"respool rewind orders --all-groups --except totals --to "as-of:$DEPLOYED" \
               --suppress-effects --reason 'discounts were dropped' --save rewind.json
           respool apply rewind.json --yes"#,
    );
    operator.rebuild_totals(&server);

    // 5. Resume and watch.
    operator.run(
        "respool group set orders mailer --rate-limit 2000
         respool group resume orders --all-groups
         respool watch orders --all-groups --timeout 1m
         respool group verify orders --all-groups --wait 1m
         respool group set orders mailer --rate-limit none",
    );
    let history = operator.json("respool history orders mailer");
    assert!(history[0]["repeated"].as_u64().unwrap() >= 20, "`as-of:` may err early, never late");

    shop.order(&service, 10);
    operator.verify("orders");
    shop.assert_all_is_well(&service);
    service.stop();
}
