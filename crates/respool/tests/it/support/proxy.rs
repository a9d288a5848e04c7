//! A way into a test's database on which one chosen statement is mistreated.

use std::future::pending;
use std::ops::Deref;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_postgres::Config;

use super::{Db, SERVER};

pub(crate) enum Fault {
    /// The connection breaks before the server sees the statement.
    LoseRequest,
    /// The server runs it to the end, and the connection breaks before the answer.
    LoseAnswer,
    /// The client's side breaks at once, and the server gets the statement at the signal.
    DeliverLate(oneshot::Receiver<()>),
    /// The client freezes for good between its Execute and its Sync.
    NoSync,
    /// The client freezes for good before it reads the answer.
    LeaveUnread,
}

pub(crate) struct Proxy {
    /// Leads to the database through the proxy.
    pub(crate) url: String,
    proxy: respool_proxy::Proxy,
}

impl Proxy {
    pub(crate) async fn before(db: &Db) -> Self {
        let direct = SERVER.tcp_url().unwrap();
        let port = direct.parse::<Config>().unwrap().get_ports()[0];
        let proxy = respool_proxy::Proxy::before(port).await.unwrap();
        let url = format!(
            "{}@{}/{}?sslmode=disable",
            direct.split_once('@').unwrap().0,
            proxy.address,
            db.url.parse::<Config>().unwrap().get_dbname().unwrap(),
        );
        Self { url, proxy }
    }

    /// Applies `fault` to the next request that contains `statement`.
    pub(crate) fn on(&self, statement: &'static str, fault: Fault) -> JoinHandle<()> {
        let caught = self.catch(statement);
        tokio::spawn(async move {
            let Ok(mut caught) = caught.await else { return };
            match fault {
                Fault::LoseRequest => {}
                Fault::LoseAnswer => _ = caught.deliver().await.unwrap(),
                Fault::DeliverLate(signal) => {
                    caught.cut_client().await.unwrap();
                    signal.await.unwrap();
                    caught.deliver().await.unwrap();
                }
                Fault::NoSync => {
                    caught.send_without_sync().await.unwrap();
                    pending().await
                }
                Fault::LeaveUnread => {
                    caught.send().await.unwrap();
                    pending().await
                }
            }
        })
    }
}

impl Deref for Proxy {
    type Target = respool_proxy::Proxy;

    fn deref(&self) -> &Self::Target {
        &self.proxy
    }
}
