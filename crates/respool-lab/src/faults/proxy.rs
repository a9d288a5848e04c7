//! A TCP proxy in front of one server, which cuts, stalls and delays on request.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

/// The head of the message that ends each of the server's answers.
const READY_FOR_QUERY: &[u8] = b"Z\0\0\0\x05";
const BUFFER_BYTES: usize = 1 << 16;

#[derive(Debug, Clone, Copy)]
pub(super) enum Mishap {
    /// The server runs the request to its end, and the connection breaks before the answer.
    LoseAnswer,
    /// The client's side breaks at once, and the server gets the request after this long.
    DeliverLate(Duration),
}

struct Trap {
    needle: &'static str,
    mishap: Mishap,
    sprung: oneshot::Sender<()>,
}

#[derive(Default)]
struct Switches {
    trap: Mutex<Option<Trap>>,
    is_closed: AtomicBool,
    cuts: watch::Sender<()>,
    stalled_until: watch::Sender<Option<Instant>>,
}

pub(super) struct Proxy {
    pub(super) address: SocketAddr,
    switches: Arc<Switches>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub(super) async fn before(server_port: u16) -> io::Result<Self> {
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

    pub(super) fn cut_all(&self) {
        self.switches.cuts.send_replace(());
    }

    /// While it is closed, a connection breaks at its next byte.
    pub(super) fn set_closed(&self, is_closed: bool) {
        self.switches.is_closed.store(is_closed, Ordering::SeqCst);
    }

    /// Holds all traffic, and then lets it through.
    pub(super) fn stall(&self, duration: Duration) {
        self.switches.stalled_until.send_replace(Some(Instant::now() + duration));
    }

    /// Lies in wait for a request that contains `needle`, until the receiver is dropped.
    pub(super) fn trap(&self, needle: &'static str, mishap: Mishap) -> oneshot::Receiver<()> {
        let (sprung, receiver) = oneshot::channel();
        let trap = Trap { needle, mishap, sprung };
        *self.switches.trap.lock().unwrap_or_else(PoisonError::into_inner) = Some(trap);
        receiver
    }
}

impl Switches {
    fn spring(&self, request: &[u8]) -> Option<Mishap> {
        let mut armed = self.trap.lock().unwrap_or_else(PoisonError::into_inner);
        let trap = armed.take_if(|trap| contains(request, trap.needle.as_bytes()))?;
        trap.sprung.send(()).ok().map(|()| trap.mishap)
    }
}

async fn relay(mut client: TcpStream, server_port: u16, switches: Arc<Switches>) -> io::Result<()> {
    let mut cuts = switches.cuts.subscribe();
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let [mut request, mut answer] = [(); 2].map(|()| Vec::with_capacity(BUFFER_BYTES));
    let mishap = loop {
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
        if let Some(mishap) = switches.spring(&request) {
            break mishap;
        }
        server.write_all(&request).await?;
        client.write_all(&answer).await?;
        request.clear();
        answer.clear();
    };

    if let Mishap::DeliverLate(delay) = mishap {
        client.shutdown().await?;
        sleep(delay).await;
    }
    server.write_all(&request).await?;
    // The needle may have been in the first part of a long request.
    let (mut from_server, mut to_server) = server.split();
    let rest = async {
        tokio::io::copy(&mut client, &mut to_server).await.ok();
        sleep(Duration::from_secs(5)).await;
    };
    let answered = async {
        while !contains(&answer, READY_FOR_QUERY)
            && from_server.read_buf(&mut answer).await.is_ok_and(|read| read > 0)
        {}
    };
    tokio::select! {
        () = rest => {}
        () = answered => {}
    }
    Ok(())
}

fn contains(bytes: &[u8], needle: &[u8]) -> bool {
    bytes.windows(needle.len()).any(|window| window == needle)
}
