//! A TCP proxy in front of the tests' server, which mistreats one chosen statement.

use std::future::pending;
use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_postgres::Config;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Db, SERVER};

const LOOPBACK: &str = "127.0.0.1";
const SYNC: &[u8] = b"S\0\0\0\x04";
const READY: &[u8] = b"Z\0\0\0\x05I";

pub(super) enum Fault {
    /// The connection breaks before the server sees the statement.
    LoseRequest,
    /// The server runs it to the end, and the connection breaks before the answer.
    LoseAnswer,
    /// The client's side breaks at once, and the server gets the statement at the signal.
    DeliverLate(oneshot::Receiver<()>),
    /// The client freezes between its Execute and its Sync.
    NoSync,
    /// The client freezes before it reads the answer.
    LeaveUnread,
}

struct Trap {
    statement: &'static str,
    fault: Fault,
    sprung: oneshot::Sender<()>,
}

type Slot = Arc<Mutex<Option<Trap>>>;

pub(super) struct Proxy {
    /// Leads to the database through the proxy.
    pub(super) url: String,
    trap: Slot,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub(super) async fn before(db: &Db) -> Self {
        let listener = TcpListener::bind((LOOPBACK, 0)).await.unwrap();
        let direct = SERVER.tcp_url().unwrap();
        let server_port = direct.parse::<Config>().unwrap().get_ports()[0];
        let url = format!(
            "{}@{}/{}?sslmode=disable",
            direct.split_once('@').unwrap().0,
            listener.local_addr().unwrap(),
            db.url.parse::<Config>().unwrap().get_dbname().unwrap(),
        );
        let trap = Slot::default();
        let slot = Arc::clone(&trap);
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                relays.spawn(relay(client, server_port, Arc::clone(&slot)));
            }
        });
        Self { url, trap, _task: AbortOnDropHandle::new(task) }
    }

    /// Applies `fault` to the next request that contains `statement`, and signals when it has.
    pub(super) fn on(&self, statement: &'static str, fault: Fault) -> oneshot::Receiver<()> {
        let (sprung, signal) = oneshot::channel();
        *self.trap.lock().unwrap() = Some(Trap { statement, fault, sprung });
        signal
    }
}

async fn relay(mut client: TcpStream, server_port: u16, slot: Slot) -> io::Result<()> {
    let mut server = TcpStream::connect((LOOPBACK, server_port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut request, mut answer) = (Vec::with_capacity(1 << 16), Vec::with_capacity(1 << 16));
    let Trap { fault, sprung, .. } = loop {
        let read = tokio::select! {
            read = client.read_buf(&mut request) => read?,
            read = server.read_buf(&mut answer) => read?,
        };
        if read == 0 {
            return Ok(());
        }
        let text = String::from_utf8_lossy(&request);
        if let Some(trap) = slot.lock().unwrap().take_if(|trap| text.contains(trap.statement)) {
            break trap;
        }
        server.write_all(&request).await?;
        client.write_all(&answer).await?;
        request.clear();
        answer.clear();
    };

    read_until(&mut client, &mut request, SYNC).await?;
    let freezes = matches!(fault, Fault::NoSync | Fault::LeaveUnread);
    match fault {
        Fault::LoseRequest => {}
        Fault::LoseAnswer => {
            server.write_all(&request).await?;
            read_until(&mut server, &mut answer, READY).await?;
        }
        Fault::DeliverLate(signal) => {
            client.shutdown().await?;
            signal.await.unwrap();
            server.write_all(&request).await?;
            read_until(&mut server, &mut answer, READY).await?;
        }
        Fault::NoSync => server.write_all(request.strip_suffix(SYNC).unwrap()).await?,
        Fault::LeaveUnread => server.write_all(&request).await?,
    }
    sprung.send(()).ok();
    if freezes { pending().await } else { Ok(()) }
}

async fn read_until(from: &mut TcpStream, bytes: &mut Vec<u8>, end: &[u8]) -> io::Result<()> {
    while !bytes.ends_with(end) {
        if from.read_buf(bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}
