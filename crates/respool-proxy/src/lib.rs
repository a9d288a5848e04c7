//! A TCP proxy in front of one PostgreSQL server. It cuts, stalls or turns away all traffic, or
//! catches one chosen request and leaves its fate to the caller.

use std::collections::HashMap;
use std::future::pending;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

/// The message that ends a request.
const SYNC: &[u8] = b"S\0\0\0\x04";
/// The message that ends an answer, but for its last byte.
const READY_FOR_QUERY: &[u8] = b"Z\0\0\0\x05";
const BUFFER_BYTES: usize = 1 << 16;

/// Dropping it breaks its connections, except those that it has caught.
#[derive(Debug)]
pub struct Proxy {
    /// Where clients connect, without TLS.
    pub address: SocketAddr,
    switches: Arc<Switches>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Debug, Default)]
struct Switches {
    trap: Mutex<Option<(&'static str, oneshot::Sender<Caught>)>>,
    is_closed: AtomicBool,
    refusal: watch::Sender<Option<Vec<u8>>>,
    turned_away: AtomicU64,
    cuts: watch::Sender<()>,
    stalled_until: watch::Sender<Option<Instant>>,
}

impl Proxy {
    /// Listens on a free port of this machine, for the server on `server_port`.
    pub async fn before(server_port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, switches) = (listener.local_addr()?, Arc::<Switches>::default());
        let shared = Arc::clone(&switches);
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                relays.spawn(relay(client, server_port, Arc::clone(&shared)));
                while relays.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, switches, _task: AbortOnDropHandle::new(task) })
    }

    /// Breaks every connection.
    pub fn cut_all(&self) {
        self.switches.cuts.send_replace(());
    }

    /// While it is closed, a connection breaks at its next byte.
    pub fn set_closed(&self, is_closed: bool) {
        self.switches.is_closed.store(is_closed, Ordering::SeqCst);
    }

    /// Answers every login and statement with a fatal error, as a pooler in trouble does.
    pub fn turn_away(&self, sqlstate: &str, message: &str) {
        let fields = format!("SFATAL\0C{sqlstate}\0M{message}\0\0");
        let length = u32::try_from(fields.len() + 4).unwrap_or(u32::MAX);
        let error = [b"E", &length.to_be_bytes()[..], fields.as_bytes()].concat();
        self.switches.refusal.send_replace(Some(error));
    }

    /// Ends [`turn_away`](Self::turn_away).
    pub fn admit(&self) {
        self.switches.refusal.send_replace(None);
    }

    /// How many requests have been turned away.
    pub fn turned_away(&self) -> u64 {
        self.switches.turned_away.load(Ordering::SeqCst)
    }

    /// Holds all traffic, and then lets it through.
    pub fn stall(&self, duration: Duration) {
        self.switches.stalled_until.send_replace(Some(Instant::now() + duration));
    }

    /// Catches the next request that contains `text` or runs a prepared statement that does, unless
    /// the receiver is dropped first.
    pub fn catch(&self, text: &'static str) -> oneshot::Receiver<Caught> {
        let (sender, receiver) = oneshot::channel();
        *self.switches.trap.lock().unwrap_or_else(PoisonError::into_inner) = Some((text, sender));
        receiver
    }
}

impl Switches {
    fn catcher_of(&self, texts: [&[u8]; 2]) -> Option<oneshot::Sender<Caught>> {
        let mut trap = self.trap.lock().unwrap_or_else(PoisonError::into_inner);
        let (_, catcher) = trap.take_if(|(wanted, _)| {
            let mut parts = texts.iter().flat_map(|text| text.windows(wanted.len()));
            parts.any(|part| part == wanted.as_bytes())
        })?;
        (!catcher.is_closed()).then_some(catcher)
    }
}

/// The texts of one connection's prepared statements, by name.
#[derive(Default)]
struct Statements(HashMap<Vec<u8>, Vec<u8>>);

impl Statements {
    /// The text of the prepared statement that `request` runs, if any. `None` if it only prepares one.
    fn follow(&mut self, request: &[u8]) -> Option<&[u8]> {
        // Parse begins with a name and a text, and Bind with a portal and that name.
        let mut strings = request.get(5..).unwrap_or_default().split(|&byte| byte == 0);
        match (request.first(), strings.next(), strings.next()) {
            (Some(b'P'), Some(name @ [_, ..]), Some(text)) => {
                self.0.insert(name.to_vec(), text.to_vec());
                None
            }
            (Some(b'B'), _, Some(name)) => Some(self.0.get(name).map_or(&[], Vec::as_slice)),
            _ => Some(&[]),
        }
    }
}

async fn relay(mut client: TcpStream, server_port: u16, switches: Arc<Switches>) -> io::Result<()> {
    let mut cuts = switches.cuts.subscribe();
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let [mut request, mut answer] = [(); 2].map(|()| Vec::with_capacity(BUFFER_BYTES));
    let mut statements = Statements::default();
    loop {
        let read = tokio::select! {
            read = client.read_buf(&mut request) => read?,
            read = server.read_buf(&mut answer) => read?,
            _ = cuts.changed() => 0,
        };
        if read == 0 {
            return Ok(());
        }
        let stalled_until = *switches.stalled_until.borrow();
        if let Some(end) = stalled_until.filter(|&end| end > Instant::now()) {
            sleep_until(end).await;
        }
        if switches.is_closed.load(Ordering::SeqCst) {
            return Ok(());
        }
        let refusal = switches.refusal.borrow().clone();
        if let Some(error) = refusal.filter(|_| !request.is_empty()) {
            switches.turned_away.fetch_add(1, Ordering::SeqCst);
            return client.write_all(&error).await;
        }
        if let Some(statement) = statements.follow(&request)
            && let Some(catcher) = switches.catcher_of([&request, statement])
        {
            catcher.send(Caught { request, client, server }).ok();
            return Ok(());
        }
        server.write_all(&request).await?;
        client.write_all(&answer).await?;
        request.clear();
        answer.clear();
    }
}

/// A request that the server has not seen. Its client gets no answer, and dropping this breaks the
/// connection on both sides.
#[derive(Debug)]
pub struct Caught {
    request: Vec<u8>,
    client: TcpStream,
    server: TcpStream,
}

impl Caught {
    /// Breaks the client's side now. The request can still be delivered.
    pub async fn cut_client(&mut self) -> io::Result<()> {
        self.client.shutdown().await
    }

    /// Passes the request on, as from a client that freezes before it reads the answer.
    pub async fn send(&mut self) -> io::Result<()> {
        self.server.write_all(&self.request).await
    }

    /// Passes the request on, as from a client that freezes between its Execute and its Sync.
    pub async fn send_without_sync(&mut self) -> io::Result<()> {
        let request = self.request.strip_suffix(SYNC).ok_or(io::ErrorKind::InvalidData)?;
        self.server.write_all(request).await
    }

    /// Lets the server run the request to its end, and gives the answer.
    pub async fn deliver(&mut self) -> io::Result<String> {
        self.send().await?;
        let (mut from_server, mut to_server) = self.server.split();
        // What was caught may be only the first part of a long request.
        let rest = async {
            tokio::io::copy(&mut self.client, &mut to_server).await.ok();
            pending().await
        };
        let answer = async {
            let mut answer = Vec::new();
            while !answer.split_last().is_some_and(|(_, most)| most.ends_with(READY_FOR_QUERY)) {
                if from_server.read_buf(&mut answer).await? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            Ok(String::from_utf8_lossy(&answer).into_owned())
        };
        tokio::select! {
            never = rest => never,
            answer = answer => answer,
        }
    }
}
