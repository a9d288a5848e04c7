//! The occurrences that the database finds.

use jiff::{Timestamp, ZonedDateTime};
use respool::{Code, StreamConfig};

use crate::links::standby::fixture::refused;
use crate::support::Db;

/// The first `count` from `from` on.
async fn occurrences(
    db: &Db,
    cron: &str,
    zone: &str,
    from: Timestamp,
    count: i32,
) -> Vec<Timestamp> {
    db.client.stream::<u64>("orders").schedule("s", cron, &1).zone(zone).replace().await.unwrap();
    let query =
        "SELECT respool.occurrences(respool.schedule_of(d), $1, $1::timestamptz + '99 years', $2)
                 FROM respool.delayed d WHERE schedule IS NOT NULL";
    db.sql().await.query_one(query, &[&from, &count]).await.unwrap().get(0)
}

#[tokio::test]
async fn they_are_the_cron_librarys_own_where_the_clocks_never_change() {
    let db = Db::new().await;
    db.orders(StreamConfig::default()).await;
    let from: ZonedDateTime = "2027-12-30T23:58:31+05:30[Asia/Kolkata]".parse().unwrap();
    for cron in [
        "* * * * *",
        "*/20 5 */7 * * *",
        "30 9 * * MON-FRI",
        "0 0 29 2 *",
        "0 12 L * *",
        "0 12 13 * FRI",
        "15 3 * JAN,JUL SUN#2",
        "0 8 15W * *",
        "@monthly",
    ] {
        let oracle: croner::Cron = cron.parse().unwrap();
        let expected =
            Vec::from_iter(oracle.iter_after(from.clone()).take(20).map(|at| at.timestamp()));
        assert_eq!(
            occurrences(&db, cron, "Asia/Kolkata", from.timestamp(), 20).await,
            expected,
            "{cron}"
        );
    }
}

#[tokio::test]
async fn a_daily_one_runs_once_and_an_hourly_one_every_hour_as_the_clocks_change() {
    let db = Db::new().await;
    db.orders(StreamConfig::default()).await;
    for (cron, zone, expected) in [
        (
            "30 2 * * *",
            "Europe/Berlin",
            ["2027-03-27T01:30Z", "2027-03-28T01:30Z", "2027-03-29T00:30Z"],
        ),
        (
            "30 2 * * *",
            "Europe/Berlin",
            ["2027-10-30T00:30Z", "2027-10-31T00:30Z", "2027-11-01T01:30Z"],
        ),
        (
            "30 2,3 * * *",
            "Europe/Berlin",
            ["2027-03-27T02:30Z", "2027-03-28T01:30Z", "2027-03-29T00:30Z"],
        ),
        (
            "30 * * * *",
            "Europe/Berlin",
            ["2027-03-28T00:30Z", "2027-03-28T01:30Z", "2027-03-28T02:30Z"],
        ),
        (
            "30 * * * *",
            "Europe/Berlin",
            ["2027-10-31T00:30Z", "2027-10-31T01:30Z", "2027-10-31T02:30Z"],
        ),
        (
            "0 0 * * *",
            "America/Santiago",
            ["2027-09-04T04:00Z", "2027-09-05T04:00Z", "2027-09-06T03:00Z"],
        ),
        (
            "45 1 * * *",
            "Australia/Lord_Howe",
            ["2027-04-02T14:45Z", "2027-04-03T14:45Z", "2027-04-04T15:15Z"],
        ),
    ] {
        let expected = expected.map(|time| time.parse::<Timestamp>().unwrap());
        assert_eq!(
            occurrences(&db, cron, zone, expected[0], 3).await,
            expected,
            "{cron} in {zone}"
        );
    }
}

#[tokio::test]
async fn a_bad_expression_or_zone_is_refused_with_a_good_one() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let long = "1,".repeat(300) + "2 * * * *";
    for cron in [
        "",
        "daily",
        "61 * * * *",
        "* * * *",
        "*/0 * * * *",
        "0 0 30 2 *",
        "é * * * *",
        "0 0 0 * * * 2030",
        &long,
    ] {
        let error = refused(orders.schedule("s", cron, &1).await, Code::InvalidSetting);
        assert!(error.next_step().contains("30 9 * * MON-FRI"), "{cron}: {error}");
    }
    for zone in ["", "CET", "+02:00", "Europe/Atlantis", "a\0b"] {
        let error =
            refused(orders.schedule("s", "@daily", &1).zone(zone).await, Code::InvalidSetting);
        assert!(error.next_step().contains("Europe/Berlin"), "{zone}: {error}");
    }
    assert!(db.client.schedules().await.unwrap().is_empty());
}
