//! One task a client that wakes its readers and renews its members' leases.
//!
//! Polling alone is enough for correctness: a notification only brings a wake-up forward. The
//! task is separate from the members, so a slow handler never costs a lease.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::poll_connection::Line;
use crate::base::error::Result;
use crate::base::ids::{MessageId, Share};
use crate::base::mutex::lock;
use crate::db::Store;

const POLL_EVERY: Duration = Duration::from_millis(100);
/// Leases expire without any transaction, so some polls must look even if none has ended.
const FULL_POLL_EVERY: Duration = Duration::from_secs(1);
const RECONNECT_AFTER: Duration = Duration::from_millis(200);

#[derive(Debug, Clone)]
pub(crate) struct Pulse {
    shared: Arc<Shared>,
    task: Arc<OnceLock<AbortOnDropHandle<()>>>,
}

#[derive(Debug)]
struct Shared {
    store: Store,
    listen: bool,
    streams: Mutex<HashMap<i32, watch::Sender<()>>>,
    seats: Mutex<Vec<Weak<Seat>>>,
    /// There is something new to poll for.
    interest: Notify,
}

/// A member's place with the pulse, from one claim to the next.
#[derive(Debug)]
pub(crate) struct Seat {
    member_id: i64,
    lease: Duration,
    standing: watch::Sender<Standing>,
    backing_off: AtomicBool,
}

/// What the pulse last learnt about a member.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Standing {
    /// Its leases last at least this long: counted from before the renewal was sent.
    pub(crate) valid_until: Instant,
    pub(crate) evicted: bool,
    pub(crate) generation: i64,
    pub(crate) free: Vec<Share>,
    /// Another member or a stop has expired, and somebody has to act on that.
    pub(crate) overdue: bool,
}

impl Standing {
    pub(crate) fn holds_at(&self, now: Instant) -> bool {
        !self.evicted && now < self.valid_until
    }
}

impl Seat {
    pub(crate) fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.subscribe()
    }

    pub(crate) fn holds_now(&self) -> bool {
        self.standing.borrow().holds_at(Instant::now())
    }

    pub(crate) fn set_backing_off(&self, backing_off: bool) {
        self.backing_off.store(backing_off, Ordering::Relaxed);
    }
}

impl Pulse {
    /// Does nothing until somebody subscribes or sits down.
    pub(crate) fn new(store: Store, listen: bool) -> Self {
        let (streams, seats, interest) = Default::default();
        let shared = Arc::new(Shared { store, listen, streams, seats, interest });
        Self { shared, task: Arc::default() }
    }

    /// Changes whenever the stream may have new messages.
    pub(crate) fn subscribe(&self, stream_id: i32) -> watch::Receiver<()> {
        let receiver = lock(&self.shared.streams).entry(stream_id).or_default().subscribe();
        self.poll_soon();
        receiver
    }

    /// Renews the leases of a claim that was sent at `claimed`, until the seat is dropped.
    pub(crate) fn seat(
        &self,
        member_id: i64,
        generation: i64,
        claimed: Instant,
        lease: Duration,
    ) -> Arc<Seat> {
        let standing = watch::Sender::new(Standing {
            valid_until: claimed + lease,
            evicted: false,
            generation,
            free: Vec::new(),
            overdue: false,
        });
        let seat = Arc::new(Seat { member_id, lease, standing, backing_off: false.into() });
        lock(&self.shared.seats).push(Arc::downgrade(&seat));
        self.poll_soon();
        seat
    }

    fn poll_soon(&self) {
        let shared = Arc::clone(&self.shared);
        self.task.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(run(shared))));
        self.shared.interest.notify_one();
    }
}

async fn run(shared: Arc<Shared>) {
    let mut poller = Poller { shared: &shared, heads: HashMap::new(), seen: None };
    let mut failures = 0_u64;
    loop {
        let Err(error) = poller.serve_one_connection(&mut failures).await;
        failures += 1;
        if failures.is_power_of_two() {
            tracing::warn!(%error, failures, "cannot poll or renew leases; trying again");
        }
        sleep(RECONNECT_AFTER).await;
    }
}

struct Poller<'a> {
    shared: &'a Arc<Shared>,
    /// Each stream's head and token at the last poll.
    heads: HashMap<i32, (Option<MessageId>, Option<i64>)>,
    /// The snapshot of the last poll that looked, and when that was.
    seen: Option<(String, Instant)>,
}

impl Poller<'_> {
    async fn serve_one_connection(
        &mut self,
        failures: &mut u64,
    ) -> Result<std::convert::Infallible> {
        let shared = Arc::clone(self.shared);
        let on_append = move |stream_id| shared.wake(stream_id);
        let line = self.shared.store.open_line(self.shared.listen, on_append).await?;
        self.seen = None;
        loop {
            let (streams, seats) = self.shared.interests();
            let is_idle = streams.is_empty() && seats.is_empty();
            if !is_idle {
                renew(&line, &seats).await?;
                self.poll(&line, &streams, &seats).await?;
                *failures = 0;
            }
            drop(seats);
            let pause = if is_idle { Duration::MAX } else { POLL_EVERY };
            if timeout(pause, self.shared.interest.notified()).await.is_ok() {
                self.seen = None;
            }
        }
    }

    async fn poll(&mut self, line: &Line, streams: &[i32], seats: &[Arc<Seat>]) -> Result<()> {
        let members: Vec<_> = seats.iter().map(|seat| seat.member_id).collect();
        let seen = self.seen.as_ref().filter(|(_, at)| at.elapsed() < FULL_POLL_EVERY);
        let seen = seen.map(|(snapshot, _)| snapshot.as_str());
        let Some(beat) = line.poll(streams, &members, seen).await? else { return Ok(()) };
        self.seen = Some((beat.snapshot, Instant::now()));

        let before = std::mem::take(&mut self.heads);
        for stream in beat.streams {
            let head = (stream.head, stream.token);
            if stream.undrained || before.get(&stream.id) != Some(&head) {
                self.shared.wake(stream.id);
            }
            self.heads.insert(stream.id, head);
        }
        let mut members: HashMap<_, _> = beat.members.into_iter().map(|m| (m.id, m)).collect();
        for seat in seats {
            let member = members.remove(&seat.member_id);
            seat.standing.send_if_modified(|standing| {
                let before = standing.clone();
                match member {
                    Some(member) => {
                        standing.generation = member.generation;
                        standing.free = member.free;
                        standing.overdue = member.overdue;
                    }
                    None => standing.evicted = true,
                }
                *standing != before || standing.overdue
            });
        }
        Ok(())
    }
}

/// Renews all leases as soon as a third of any one has run out.
async fn renew(line: &Line, seats: &[Arc<Seat>]) -> Result<()> {
    let sent = Instant::now();
    let is_due = |seat: &Arc<Seat>| {
        let standing = seat.standing.borrow();
        !standing.evicted && standing.valid_until < sent + seat.lease * 2 / 3
    };
    if !seats.iter().any(is_due) {
        return Ok(());
    }
    let members: Vec<_> = seats.iter().map(|seat| seat.member_id).collect();
    let backing_off = seats.iter().filter(|seat| seat.backing_off.load(Ordering::Relaxed));
    let backing_off: Vec<_> = backing_off.map(|seat| seat.member_id).collect();
    let renewed = line.renew(&members, &backing_off).await?;
    for seat in seats {
        seat.standing.send_modify(|standing| {
            standing.evicted |= !renewed.contains(&seat.member_id);
            standing.valid_until = sent + seat.lease;
        });
    }
    Ok(())
}

impl Shared {
    fn wake(&self, stream_id: i32) {
        if let Some(readers) = lock(&self.streams).get(&stream_id) {
            readers.send_replace(());
        }
    }

    /// The streams and seats that somebody still cares about.
    fn interests(&self) -> (Vec<i32>, Vec<Arc<Seat>>) {
        let (mut streams, mut seats) = (lock(&self.streams), lock(&self.seats));
        streams.retain(|_, readers| !readers.is_closed());
        seats.retain(|seat| seat.strong_count() > 0);
        (streams.keys().copied().collect(), seats.iter().filter_map(Weak::upgrade).collect())
    }
}
