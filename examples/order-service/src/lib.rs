//! An order service: an HTTP API and two consumer groups around one stream.

mod database;
mod http;
mod mailer;
mod order;
mod release;
mod totals;

use anyhow::Result;
use respool::{Code, Consume, StreamConfig};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use database::Database;
pub use mailer::{Mail, MailSink};
pub use order::Order;
pub use release::Release;
pub use totals::Totals;

/// Runs the service until `shutdown` is cancelled or a part fails, and finishes what is in hand.
pub async fn run(
    release: Release,
    database: Database,
    sink: impl MailSink,
    listener: TcpListener,
    shutdown: CancellationToken,
) -> Result<()> {
    let orders = database.client().stream::<Order>(release.stream);
    orders.register(StreamConfig::default().shares(release.shares)).await?;
    let totals = totals::member(&orders, &database, release).await?;
    let mailer = mailer::member(&orders, &sink, release).await?;
    let api = axum::serve(listener, http::router(orders.clone(), database.clone()))
        .with_graceful_shutdown(shutdown.clone().cancelled_owned());

    // Not `try_join!`: dropping a member is a crash, after which mail in flight is sent again.
    let (api, totals, mailer) = tokio::join!(
        api,
        run_member(totals.version(release.version), &shutdown),
        run_member(mailer.version(release.version), &shutdown),
    );
    totals.and(mailer).and(Ok(api?))
}

async fn run_member<'a>(member: Consume<'a>, shutdown: &'a CancellationToken) -> Result<()> {
    match member.until(shutdown.cancelled()).await {
        Ok(_) => Ok(()),
        // A cut-over moves one group at a time, so the rest of this process is still needed.
        Err(error) if error.code() == Code::GroupMoved => {
            tracing::info!("{error}");
            Ok(())
        }
        Err(error) => {
            shutdown.cancel();
            Err(error.into())
        }
    }
}
