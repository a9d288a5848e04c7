//! Runs the service as the environment says, until SIGINT or SIGTERM.

use std::env;

use anyhow::{Context, Result};
use order_service::{Database, Mail, MailSink, Release};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Stands in for a mail provider.
struct LogSink;

impl MailSink for LogSink {
    async fn send(&self, mail: Mail) -> Result<()> {
        tracing::info!(mail.to, mail.order, mail.cents, "receipt");
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt::init();
    let url = env::var("RESPOOL_URL").context("set RESPOOL_URL to the database's URL")?;
    let standby_url = env::var("RESPOOL_STANDBY_URL").ok();
    let address = env::var("LISTEN_ADDRESS").unwrap_or_else(|_| "127.0.0.1:3000".into());

    let database = Database::connect(&url, standby_url.as_deref()).await?;
    let listener =
        TcpListener::bind(&address).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("listening on {}", listener.local_addr()?);

    let shutdown = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signal, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move {
            signal.recv().await;
            shutdown.cancel();
        });
    }
    order_service::run(Release::CURRENT, database, LogSink, listener, shutdown).await
}
