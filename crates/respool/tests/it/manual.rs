//! The Rust that the manual shows, with enough around it to run.

use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use respool::testing::TestMember;
use respool::{
    Batch, Client, DeadFilter, Delivery, Effects, Failure, FailureKind, GroupConfig, Position,
    StreamConfig,
};
use respool_embedded::Server;
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgPool};
use tokio_util::sync::CancellationToken;

use crate::support::{Db, SERVER, soon};

type Outcome = Result<(), Box<dyn Error>>;

#[derive(Serialize, Deserialize)]
struct Order {
    cents: i64,
}

#[test]
fn every_rust_block_of_the_manual_is_in_this_file() {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let here = squeezed(include_str!("manual.rs"));
    let mut checked = 0;
    for folder in ["docs", "docs/runbooks"] {
        let folder = format!("{}/../../{folder}", env!("CARGO_MANIFEST_DIR"));
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            // Its own test runs its whole program.
            if path.ends_with("tutorial.md") {
                continue;
            }
            let page = std::fs::read_to_string(&path).unwrap_or_default();
            for rest in page.split("```rust\n").skip(1) {
                let block = rest.split("```").next().unwrap();
                assert!(here.contains(&squeezed(block)), "{path:?} shows untested code:\n{block}");
                checked += 1;
            }
        }
    }
    assert!(checked > 0);
}

#[tokio::test]
async fn consuming_mending_and_moving() -> Outcome {
    let db = Db::new().await;
    let orders = db.client.stream::<Order>("orders");
    orders.register(StreamConfig::default()).await?;
    orders.produce(&Order { cents: 4200 }).await?;
    let shutdown = CancellationToken::new();
    let index = async |_: &Order| {
        shutdown.cancel();
        Err::<(), _>(Failure::give_up("timed out"))
    };

    let indexer = orders.group("search-indexer");
    indexer.register(GroupConfig::default()).await?; // an existing group resumes
    indexer
        .consume(async |order: Delivery<Order>| {
            index(&order).await?;
            Ok(())
        })
        .concurrency(32)
        .until(shutdown.cancelled())
        .await?;

    let timeouts = indexer.dead_letters(DeadFilter::default().error("timed out"));
    for letter in timeouts.page(None).await? {
        println!("{}: {} attempts", letter.message.id(), letter.attempts.len());
    }
    let plan = timeouts.redrive().await?; // or discard(); changes nothing yet
    println!("{} letters", plan.preview().count);
    plan.apply().await?;

    indexer.configure(|config| config.rate_limit(200)).await?;
    assert_eq!(soon(indexer.consume(async |_| Ok(())).until_idle()).await?.handled, 1);

    let plan = indexer.rewind("as-of:2h ago".parse()?).reason("bad deploy").await?; // changes nothing
    println!("{plan}");
    let applied = plan.apply().await?;
    applied.undo().await?.apply().await?;
    assert_eq!(indexer.history(2).await?[1].impact.repeat, 1);
    Ok(())
}

#[tokio::test]
async fn mailing() -> Outcome {
    let db = Db::new().await;
    let orders = db.client.stream::<Order>("orders");
    orders.register(StreamConfig::default()).await?;
    let mailer = orders.group("mailer");
    let send_receipt = async |_: &Order| Err::<(), Box<dyn Error + Send + Sync>>("no mail".into());

    let config = GroupConfig::default().effects(Effects::OneWay).start(Position::Head);
    mailer.register(config).await?;
    let member = mailer.consume(async |order: Delivery<Order>| {
        if order.effects_allowed() {
            send_receipt(&order).await?;
        }
        Ok(())
    });

    mailer.configure(|config| config.max_attempts(1)).await?;
    orders.produce(&Order { cents: 4200 }).await?;
    assert_eq!(soon(member.until_idle()).await?.dead, 1);
    Ok(())
}

#[tokio::test]
async fn failing_one_message_of_a_batch() -> Outcome {
    let db = Db::new().await;
    let orders = db.client.stream::<Order>("orders");
    orders.register(StreamConfig::default()).await?;
    orders.produce_batch(&[Order { cents: -1 }, Order { cents: 4200 }]).await?;
    let indexer = orders.group("search-indexer");
    indexer.register(GroupConfig::default().max_attempts(1)).await?;
    let index = async |order: &Order| u64::try_from(order.cents);

    let member = indexer.consume_batches(500, async |batch: Batch<Order>| {
        for order in &batch {
            if !batch.is_held_back(order)
                && let Err(error) = index(order).await
            {
                batch.fail(order, error);
            }
        }
        Ok(())
    });
    let consumed = soon(member.until_idle()).await?;
    assert_eq!((consumed.handled, consumed.dead), (1, 1));
    Ok(())
}

#[tokio::test]
async fn winding_down() {
    let render = async |_: &str| std::future::pending::<std::io::Result<()>>().await;
    let handler = async |video: Delivery<String>| {
        tokio::select! {
            done = render(&video) => Ok(done?),
            () = Delivery::context(&video).winding_down() => Err(Failure::delay(Duration::ZERO)),
        }
    };
    let member = TestMember::new("videos", "renderer");
    member.wind_down();
    let outcome = handler(member.message("launch.mp4".to_owned()).deliver()).await;
    assert_eq!(outcome, Err(Failure::delay(Duration::ZERO)));
}

#[tokio::test]
async fn testing_a_handler() {
    let send_receipt = async |order: Delivery<Option<&str>>| match order.payload() {
        Some(_) if order.effects_allowed() => Err("no mail server".into()),
        Some(_) => Ok(()),
        None => Err(Failure::give_up("no address")),
    };
    let (order, no_address) = (Some("orders@example.com"), None);

    let member = TestMember::new("orders", "mailer");
    let replayed = member.message(order).repeat(true).effects_allowed(false).deliver();
    assert_eq!(send_receipt(replayed).await, Ok(()));

    let failure = send_receipt(member.message(no_address).deliver()).await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::GiveUp);
}

async fn add_to_balance(connection: &mut PgConnection, order: &Order) -> sqlx::Result<()> {
    let add = sqlx::query("UPDATE balance SET cents = cents + $1").bind(order.cents);
    add.execute(connection).await.map(drop)
}

#[tokio::test]
async fn producing_and_consuming_in_transactions() -> Outcome {
    let db = Db::new().await;
    let (client, pool) = (&db.client, PgPool::connect(&db.url).await?);
    sqlx::query("CREATE TABLE balance AS SELECT 0::bigint AS cents").execute(&pool).await?;
    let (order, customer) = (Order { cents: 4200 }, "c-17");

    let orders = client.stream::<Order>("orders");
    orders.register(StreamConfig::default()).await?;
    orders.produce(&order).key(customer).await?; // durable once this returns

    let mut tx = pool.begin().await?;
    orders.produce(&order).key(customer).within(&mut tx).await?;
    tx.commit().await?; // with your own rows, or not at all

    let ledger = orders.group("ledger");
    ledger.register(GroupConfig::default()).await?;
    let shutdown = ledger.verify(Duration::from_secs(60));
    ledger
        .consume_batches(500, async |batch: Batch<Order>| {
            let mut tx = pool.begin().await?;
            for order in &batch {
                add_to_balance(&mut tx, order).await?;
            }
            batch.commit_within(&mut tx).await?;
            tx.commit().await?;
            Ok(())
        })
        .until(shutdown)
        .await?;
    let balance = sqlx::query_scalar::<_, i64>("SELECT cents FROM balance");
    assert_eq!(balance.fetch_one(&pool).await?, 8400);
    Ok(())
}

#[test]
fn a_database_for_each_test() {
    static SERVER: LazyLock<Server> = LazyLock::new(|| Server::temporary().unwrap());

    let url = SERVER.create_database().unwrap();
    assert_ne!(url, SERVER.url());
}

#[tokio::test]
async fn a_password_from_a_callback() -> Outcome {
    async fn token_for(_host: &str, _port: u16, _user: &str) -> std::io::Result<String> {
        let login: tokio_postgres::Config = SERVER.tcp_url().unwrap().parse().unwrap();
        Ok(String::from_utf8_lossy(login.get_password().unwrap()).into_owned())
    }
    let url =
        &format!("postgres://postgres@{}", SERVER.tcp_url().unwrap().split_once('@').unwrap().1);

    let client = Client::builder()
        .password(|login| async move { token_for(&login.host, login.port, &login.user).await })
        .connect(url)
        .await?;
    assert_eq!(client.stream_names().await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn subjects_and_erasure() -> Outcome {
    let db = Db::new().await;
    let (orders, order) = (db.client.stream::<Order>("orders"), Order { cents: 4200 });
    orders.register(StreamConfig::default()).await?;
    orders.produce(&order).key("c17").subject("order.us.paid").await?;
    orders.produce(&order).subject("order.us.placed").await?;

    orders.produce(&order).subject("order.eu.paid").await?;

    let billing = orders.group("billing");
    billing.register(GroupConfig::default().subjects(["order.*.paid"])).await?;
    assert_eq!(billing.status().await?.unread, 2);

    let plan = orders.erase("c17").await?; // changes nothing
    plan.apply().reason("request 4711").await?;
    assert_eq!(billing.status().await?.unread, 1);
    Ok(())
}

#[tokio::test]
async fn evolving_a_payload() -> Outcome {
    #[derive(Serialize, Deserialize)]
    struct OrderV1 {
        euros: f64,
    }
    let db = Db::new().await;
    let (client, old) = (&db.client, db.client.stream("orders"));
    old.register(StreamConfig::default()).await?;
    old.produce(&OrderV1 { euros: 9.9 }).key("c-17").await?;

    let orders = client
        .stream::<Order>("orders")
        .version(2)
        .upcast(1, |old: OrderV1| Order { cents: (old.euros * 100.0).round() as i64 });
    assert_eq!(orders.latest("c-17").await?.map(|order| order.cents), Some(990));
    Ok(())
}

#[tokio::test]
async fn delays_and_schedules() -> Outcome {
    let db = Db::new().await;
    let (reminders, order) = (db.client.stream::<Order>("reminders"), Order { cents: 4200 });
    reminders.register(StreamConfig::default()).await?;

    let two_hours = Duration::from_secs(2 * 3600);
    reminders.produce(&order).key("c-17").delay(two_hours).await?;
    reminders.produce(&order).key("c-17").delay(two_hours).replace().await?; // the wait begins anew
    reminders.delayed().key("c-17").cancel().await?;
    assert_eq!(reminders.delayed().count().await?.count, 0);

    reminders.schedule("nightly", "30 2 * * *", &order).zone("Europe/Berlin").await?;
    assert_eq!(db.client.schedule("nightly").status().await?.zone, "Europe/Berlin");
    Ok(())
}

#[tokio::test]
async fn latest_values() -> Outcome {
    let db = Db::new().await;
    let prices = db.client.stream::<u64>("prices");
    prices.register(StreamConfig::default()).await?;
    prices.produce(&450).key("tea").await?;

    let tea = prices.latest("tea").await?;

    let table = prices.table().follow().await?; // in memory, and kept current
    let milk = table.get("milk")?;
    assert_eq!((tea.map(|tea| *tea.payload()), milk.is_none()), (Some(450), true));
    Ok(())
}
