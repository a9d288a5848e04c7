//! What a producer, a consumer and an operator can do, and what they cannot.

use std::fmt::Debug;
use std::time::Duration;

use respool::{
    Batch, Client, Code, DeadFilter, Delivery, Effects, ExternalTable, Failure, GroupConfig,
    Position, StreamConfig,
};
use tokio_postgres::Client as Sql;
use tokio_postgres::error::SqlState;

use super::roles::{granted, new_login};
use crate::support::tools::{
    AT_ONCE, number, numbers, produce_in_sql, refusal, run, stored_messages,
};
use crate::support::warnings::Warnings;
use crate::support::{Db, consume_all, eventually, indexer, payloads, produce, soon};

#[track_caller]
fn needs<T: Debug>(grant: &str, result: respool::Result<T>) {
    let error = result.unwrap_err();
    assert_eq!(error.code(), Code::PermissionDenied, "{error}");
    assert!(error.next_step().contains(&format!("respool.grant('{grant}', 'role_")), "{error}");
}

async fn denied(sql: &Sql, statements: &[&str]) {
    for statement in statements {
        let error = refusal(sql, statement).await;
        let is_denied = error.code() == &SqlState::INSUFFICIENT_PRIVILEGE
            || error.detail() == Some("permission_denied");
        assert!(is_denied, "{statement}: {error}");
    }
}

async fn with_upkeep(db: &Db) -> Client {
    Client::builder().upkeep_every(Duration::from_millis(10)).connect(&db.url).await.unwrap()
}

#[tokio::test]
async fn a_producer_produces_in_every_way_and_cannot_read() {
    let db = Db::new().await;
    Client::builder().migrate(&db.url).await.unwrap();
    let producer = granted(&db, &["producer"]).await;
    producer.orders(StreamConfig::default()).await;
    let orders = producer.orders(StreamConfig::default()).await;
    let mut sql = producer.sql().await;
    produce_in_sql(&sql, 1).await;
    for _twice in 0..2 {
        orders.produce(&2).idempotency_key("two").await.unwrap();
    }
    let mut transaction = sql.transaction().await.unwrap();
    orders.produce(&3).within(&mut transaction).await.unwrap();
    transaction.commit().await.unwrap();
    run(&sql, "BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT respool.produce('orders', '4'); COMMIT")
        .await;
    run(&sql, "CALL respool.drain()").await;
    assert_eq!(numbers(&db.client.stream("orders")).await, [1, 2, 3, 4]);

    let group = orders.group("indexer");
    needs("consumer", orders.read(Position::Earliest).await.map(drop));
    needs("consumer", group.register(GroupConfig::default()).await);
    indexer(&db.client.stream::<u64>("orders"), GroupConfig::default()).await;
    needs("consumer", soon(group.consume(async |_| Ok(()))).await);
    needs("consumer", group.dead_letters(DeadFilter::default()).page(None).await);
    needs("operator", orders.configure(|config| config.retention(AT_ONCE)).await);
    needs("operator", orders.delete().await);
    let error = refusal(&sql, "SELECT respool.read('orders')").await;
    assert!(error.message().contains("the consumer grant"), "{error}");
    let ways_to_read = [
        "TABLE respool.inbox",
        "TABLE respool.chunks",
        "TABLE respool.dead_letters",
        "TABLE respool.idempotency_keys",
        "SELECT respool.fetch(1, '{1}', 1000, NULL, NULL)",
        "SELECT respool.as_producer('read', '{\"stream\": \"orders\"}')",
        "SELECT respool.as_consumer('stream_names', '{}')",
        "SELECT respool.dispatch('stream_bounds', '{\"stream\": \"orders\"}')",
    ];
    denied(&sql, &ways_to_read).await;
}

#[tokio::test]
async fn a_consumer_reads_retries_and_commits_in_its_own_transaction() {
    let db = Db::new().await;
    let owned = db.orders(StreamConfig::default()).await;
    let consumer = granted(&db, &["consumer"]).await;
    // In the log, and in the inbox.
    produce(&owned, 1..=2).await;
    produce_in_sql(&db.sql().await, 3).await;
    let orders = consumer.orders(StreamConfig::default()).await;
    let config = GroupConfig::default().backoff(AT_ONCE).start(Position::Back(3));
    let group = indexer(&orders, config).await;

    let picky = async |delivery: Delivery<u64>| match (*delivery.payload(), delivery.attempt()) {
        (1, 1) => Err("not yet".into()),
        (2, _) => Err(Failure::give_up("never")),
        _ => Ok(()),
    };
    let consumed = soon(group.consume(picky).until_idle()).await.unwrap();
    assert_eq!((consumed.handled, consumed.failed, consumed.dead), (2, 2, 1));
    produce(&owned, [4]).await;
    let within = async |batch: Batch<u64>| {
        let mut sql = consumer.sql().await;
        let mut transaction = sql.transaction().await.unwrap();
        batch.commit_within(&mut transaction).await.unwrap();
        transaction.commit().await.unwrap();
        Ok(())
    };
    assert_eq!(soon(group.consume_batches(9, within).until_idle()).await.unwrap().handled, 1);

    assert_eq!(numbers(&orders).await, [1, 2, 3, 4]);
    assert_eq!(group.dead_letters(DeadFilter::default()).page(None).await.unwrap().len(), 1);
    let in_sql = "SELECT count(*) FROM respool.read('orders'), respool.dead_letters";
    assert_eq!(number(&consumer.sql().await, in_sql).await, 4);
}

#[tokio::test]
async fn a_consumer_cannot_produce_move_delete_or_edit_the_record() {
    let db = Db::new().await;
    let owned = db.orders(StreamConfig::default().shares(1)).await;
    let consumer = granted(&db, &["consumer"]).await;
    produce(&owned, 1..=3).await;
    let orders = consumer.client.stream::<u64>("orders");
    let group = indexer(&orders, GroupConfig::default().start(Position::Head)).await;

    needs("producer", orders.produce(&4).await);
    needs("producer", consumer.client.stream::<u64>("new").register(Default::default()).await);
    needs("operator", group.rewind(Position::Earliest).await);
    needs("operator", group.pause().await);
    needs("operator", group.delete().await);
    needs("operator", orders.delete().await);
    let external = GroupConfig::default().external(ExternalTable::new("pg_authid", "oid"));
    needs("operator", orders.group("external").register(external).await);
    let sql = consumer.sql().await;
    let ways_to_write = [
        "SELECT respool.produce('orders', '4')",
        "DELETE FROM respool.moves",
        "UPDATE respool.moves SET actor = 'somebody else'",
        "DELETE FROM respool.progress",
        "DELETE FROM respool.chunks",
        "SELECT respool.place_share(respool.find_group('orders', 'indexer'), 0, 1)",
        "SELECT respool.as_consumer('delete_stream', '{\"stream\": \"orders\"}')",
        "INSERT INTO respool.function_grants VALUES ('grant', '{consumer}')",
        "SELECT respool.grant('operator', current_user)",
    ];
    denied(&sql, &ways_to_write).await;

    // Commits that go back under the right lease, and forward under none.
    for (position, token) in [(1, "token"), (9, "NULL"), (9, "0")] {
        let commit = format!(
            "SELECT respool.invoke('commit_progress', jsonb_build_object(
                 'group_id', group_id, 'mark', '{{}}', 'rows', '[]'::jsonb, 'receipts', '[]'::jsonb,
                 'member', 'm', 'carried', NULL, 'shares', ARRAY[jsonb_build_object(
                     'share', 0, 'epoch', epoch, 'seq', 1, 'token', {token}, 'latest_move', 0, 'count', 0,
                     'position', {position}, 'handled', '{{}}', 'without_effects', '{{}}', 'repeats', 0)]))
             FROM respool.leases"
        );
        assert_eq!(refusal(&sql, &commit).await.detail(), Some("lease_lost"));
    }
    assert_eq!(group.status().await.unwrap().shares[0].position.get(), 4);
    assert_eq!(group.history(9).await.unwrap()[0].impact.skip, 3);
}

#[tokio::test]
async fn producers_and_consumers_do_the_upkeep_quietly_and_leave_external_groups_to_an_operator() {
    let db = Db::new().await;
    let (warnings, admin) = (Warnings::collect(), db.sql().await);
    db.orders(StreamConfig::default().retention(AT_ONCE)).await;
    let audit = db.client.stream::<u64>("audit");
    audit.register(StreamConfig::default()).await.unwrap();
    produce(&audit, 1..=2).await;
    run(&admin, "CREATE TABLE cursors AS SELECT 1::bigint AS next").await;
    indexer(&audit, GroupConfig::default().external(ExternalTable::new("cursors", "next"))).await;
    run(&admin, "UPDATE cursors SET next = 3; GRANT SELECT ON cursors TO PUBLIC").await;
    let sampled = "SELECT max(position) FROM respool.progress";

    let mut services = Vec::new();
    for (floor, kind) in [(2, "producer"), (3, "consumer")] {
        services.clear();
        produce_in_sql(&admin, 1).await;
        services.push(with_upkeep(&granted(&db, &[kind]).await).await);
        let highest_floor = "SELECT max(floor) FROM respool.streams";
        eventually(async || number(&admin, highest_floor).await == floor).await;
        eventually(async || stored_messages(&admin).await == 2).await;
    }
    services[0].stream::<u64>("audit").group("indexer").status().await.unwrap();
    assert_eq!(number(&admin, sampled).await, 1);

    services.clear();
    run(&admin, "UPDATE respool.upkeep_lease SET holder = 0, expires_at = 'infinity'").await;
    let _operator = with_upkeep(&granted(&db, &["operator"]).await).await;
    eventually(async || number(&admin, sampled).await == 3).await;
    assert_eq!(warnings.text(), "");
}

#[tokio::test]
async fn a_conversion_is_the_owners_and_works_whoever_appends() {
    let db = Db::new().await;
    db.orders(StreamConfig::default()).await;
    let (producer, operator) =
        (granted(&db, &["producer"]).await, granted(&db, &["operator"]).await);
    let new = operator.client.stream::<u64>("new");
    new.register(StreamConfig::default()).await.unwrap();
    let admin = db.sql().await;
    let functions = "GRANT CREATE ON SCHEMA public TO PUBLIC; CREATE TABLE rate AS SELECT 100 AS n;
        CREATE FUNCTION up(jsonb) RETURNS jsonb LANGUAGE sql AS 'SELECT to_jsonb($1::int * n) FROM rate'";
    run(&admin, functions).await;
    run(&operator.sql().await, "CREATE FUNCTION mine(jsonb) RETURNS jsonb RETURN $1").await;

    let cutover = operator.client.stream::<u64>("orders").cutover();
    for untrusted in ["mine", "pg_read_file"] {
        let error = cutover.open("new").convert(untrusted).await.unwrap_err();
        assert_eq!(error.code(), Code::PermissionDenied, "{error}");
    }
    cutover.open("new").convert("up").await.unwrap();
    let orders = producer.client.stream::<u64>("orders");
    produce_in_sql(&producer.sql().await, 1).await;
    produce(&orders, [2]).await;
    let consumer = granted(&db, &["consumer"]).await;
    assert_eq!(numbers(&consumer.client.stream("new")).await, [100, 200]);
    assert_eq!(
        number(&consumer.sql().await, "SELECT count(*) FROM respool.read('orders')").await,
        2
    );

    let swap = r#"UPDATE respool.windows SET convert = '{"name": "public.mine", "type": "jsonb"}'"#;
    run(&operator.sql().await, swap).await;
    produce(&orders, [3]).await;
    assert_eq!(number(&admin, "SELECT max(id) FROM respool.rejects").await, 3);
}

#[tokio::test]
async fn grants_add_up_are_inherited_and_are_revoked_one_by_one() {
    let db = Db::new().await;
    let owned = db.orders(StreamConfig::default()).await;
    let ((role, url), admin) = (new_login(&db).await, db.sql().await);
    let team = format!("A \"team\"; of {role}");
    let quoted = format!("\"{}\"", team.replace('"', "\"\""));
    run(&admin, &format!("CREATE ROLE {quoted} ROLE {role}; CREATE TABLE respool.mine ()")).await;
    let change = async |verb: &str, kind: &str| {
        run(&admin, &format!("SELECT respool.{verb}('{kind}', '{team}')")).await;
        number(&admin, "SELECT count(*) FROM respool.grants").await
    };
    for (count, kind) in (1..).zip(["producer", "consumer", "operator"]) {
        assert_eq!(change("grant", kind).await, count);
    }
    let service = Db::at(url).await;
    denied(&service.sql().await, &["TABLE respool.mine"]).await;

    assert_eq!(change("revoke", "operator").await, 2);
    let orders = service.client.stream::<u64>("orders");
    needs("operator", orders.delete().await);
    produce(&orders, [1]).await;
    assert_eq!(change("revoke", "producer").await, 1);
    needs("producer", orders.produce(&2).await);
    assert_eq!(payloads(&consume_all(&indexer(&orders, GroupConfig::default()).await).await), [1]);
    assert_eq!(change("revoke", "consumer").await, 0);
    // It fails while the role has any right left.
    run(&admin, &format!("DROP ROLE {quoted}")).await;
    assert_eq!(numbers(&owned).await, [1]);

    for arguments in [format!("'{role}', 'producer'"), "'producer', 'nobody'".into()] {
        let error = refusal(&admin, &format!("SELECT respool.grant({arguments})")).await;
        assert_eq!(error.detail(), Some("invalid_setting"));
    }
}

#[tokio::test]
async fn every_definer_is_pinned_and_private_and_every_table_is_granted() {
    let db = Db::new().await;
    produce(&db.orders(StreamConfig::default()).await, [1]).await;
    let strays = "
        SELECT proname FROM pg_proc WHERE pronamespace = 'respool'::regnamespace AND prosecdef
          AND (has_function_privilege('public', oid, 'EXECUTE')
               OR ('search_path=pg_catalog, pg_temp' = ANY (proconfig)) IS NOT TRUE)
        UNION ALL
        SELECT relname FROM pg_class WHERE relnamespace = 'respool'::regnamespace
          AND relkind IN ('r', 'v') AND NOT has_table_privilege(oid, 'SELECT')";
    let rows = granted(&db, &["operator"]).await.sql().await.query(strays, &[]).await.unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.get::<_, &str>(0))), [""; 0]);
}

#[tokio::test]
async fn a_consumer_can_make_its_group_one_way_and_not_repeatable_again() {
    let db = Db::new().await;
    let group = indexer(&db.orders(StreamConfig::default()).await, GroupConfig::default()).await;
    let consumer = granted(&db, &["consumer"]).await;
    let own = consumer.client.stream::<u64>("orders").group("indexer");

    let declared = GroupConfig::default().effects(Effects::OneWay).max_attempts(3);
    let registered = own.register(declared).await.unwrap();
    assert_eq!(registered.config, GroupConfig::default().effects(Effects::OneWay));
    assert_eq!(registered.differing, ["max_attempts"]);
    assert_eq!(own.register(GroupConfig::default()).await.unwrap().differing, ["effects"]);
    assert_eq!(group.config().await.unwrap(), registered.config);
}
