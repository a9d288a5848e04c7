//! A relay in front of the test server that breaks the connection at one call.

use std::sync::{Arc, Mutex};

use respool::{Client, Group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_postgres::Config;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Db, SERVER, soon};

type Trap = Arc<Mutex<Option<oneshot::Sender<Caught>>>>;

/// A call that the server has not seen yet. Its client waits until this is dropped.
pub(super) struct Caught {
    request: Vec<u8>,
    client: Option<TcpStream>,
    server: TcpStream,
}

impl Caught {
    pub(super) fn cut_client(&mut self) {
        self.client = None;
    }

    /// Passes the call on, and returns the answer that its client never gets.
    pub(super) async fn deliver(&mut self) -> String {
        self.server.write_all(&self.request).await.unwrap();
        let mut answer = Vec::new();
        while !answer.ends_with(b"Z\0\0\0\x05I") {
            assert!(soon(self.server.read_buf(&mut answer)).await.unwrap() > 0);
        }
        String::from_utf8_lossy(&answer).into_owned()
    }
}

pub(super) struct Relay {
    /// The group `indexer`, through the relay.
    pub(super) group: Group<u64>,
    caught: oneshot::Receiver<Caught>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    /// Catches the first call of the SQL function `function`.
    pub(super) async fn catching(db: &Db, function: &'static str) -> Self {
        let server: Config = SERVER.tcp_url().unwrap().parse().unwrap();
        let database: Config = db.url.parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!(
            "host=127.0.0.1 port={} user=postgres password={} dbname={} sslmode=disable",
            listener.local_addr().unwrap().port(),
            str::from_utf8(server.get_password().unwrap()).unwrap(),
            database.get_dbname().unwrap(),
        );
        let (sender, caught) = oneshot::channel();
        let (trap, port) = (Arc::new(Mutex::new(Some(sender))), server.get_ports()[0]);
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(pass_on(client, port, function, Arc::clone(&trap)));
            }
        }));
        let client = Client::builder().upkeep_every(None).connect(&url).await.unwrap();
        Self { group: client.stream("orders").group("indexer"), caught, _task: task }
    }

    pub(super) async fn caught(&mut self) -> Caught {
        soon(&mut self.caught).await.unwrap()
    }
}

async fn pass_on(mut client: TcpStream, port: u16, function: &str, trap: Trap) -> Option<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let (mut request, mut answer) = (Vec::with_capacity(1 << 16), Vec::with_capacity(1 << 16));
    loop {
        tokio::select! {
            read = client.read_buf(&mut request) => read.ok().filter(|&bytes| bytes > 0)?,
            read = server.read_buf(&mut answer) => read.ok().filter(|&bytes| bytes > 0)?,
        };
        if request.windows(function.len()).any(|bytes| bytes == function.as_bytes())
            && let Some(sender) = trap.lock().unwrap().take()
        {
            return sender.send(Caught { request, client: Some(client), server }).ok();
        }
        server.write_all(&request).await.ok()?;
        client.write_all(&answer).await.ok()?;
        request.clear();
        answer.clear();
    }
}
