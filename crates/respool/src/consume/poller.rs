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

use super::poll_connection::PollConnection;
use crate::base::error::Result;
use crate::base::ids::{MessageId, Share};
use crate::base::millis;
use crate::base::mutex::lock;
use crate::db::Store;

const POLL_EVERY: Duration = Duration::from_millis(100);
/// For a member that gets a job whenever it asks, and so hears of changes in its exchanges.
const BUSY_POLL_EVERY: Duration = Duration::from_secs(1);
/// Leases expire without any transaction, so some polls must look even if none has ended.
const FULL_POLL_EVERY: Duration = Duration::from_secs(1);
/// Delayed messages that are due closer together than this fire together.
const FIRE_EVERY: Duration = Duration::from_millis(10);
const RECONNECT_AFTER: Duration = Duration::from_millis(200);

#[derive(Debug, Clone)]
pub(crate) struct Poller {
    shared: Arc<Shared>,
    task: Arc<OnceLock<AbortOnDropHandle<()>>>,
}

#[derive(Debug)]
struct Shared {
    store: Store,
    listen: bool,
    streams: Mutex<HashMap<i32, watch::Sender<()>>>,
    watches: Mutex<Vec<Weak<LeaseWatch>>>,
    /// There is something new to poll for.
    interest: Notify,
}

/// A member's entry with the poller, from one claim to the next.
#[derive(Debug)]
pub(crate) struct LeaseWatch {
    member_id: i64,
    lease: Duration,
    state: watch::Sender<LeaseState>,
    backing_off: AtomicBool,
    /// Its latest exchange has brought all the jobs that it asked for.
    is_busy: AtomicBool,
}

/// What the poller last learnt about a member.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct LeaseState {
    /// Its leases last at least this long: counted from before the renewal was sent.
    pub(crate) valid_until: Instant,
    pub(crate) evicted: bool,
    pub(crate) generation: i64,
    pub(crate) free: Vec<Share>,
    /// Another member or a stop has expired, or a replay's next page is due. Somebody has to act.
    pub(crate) overdue: bool,
    /// A job can be taken.
    pub(crate) has_jobs: bool,
    /// The database was away since the claim, and may have come back without its latest commits.
    pub(crate) has_reconnected: bool,
}

impl LeaseState {
    pub(crate) fn holds_at(&self, now: Instant) -> bool {
        !self.evicted && now < self.valid_until
    }
}

impl LeaseWatch {
    pub(crate) fn state(&self) -> watch::Receiver<LeaseState> {
        self.state.subscribe()
    }

    pub(crate) fn holds_at(&self, now: Instant) -> bool {
        self.state.borrow().holds_at(now)
    }

    pub(crate) fn set_backing_off(&self, backing_off: bool) {
        self.backing_off.store(backing_off, Ordering::Relaxed);
    }
}

impl Poller {
    /// Does nothing until somebody subscribes, or has leases watched.
    pub(crate) fn new(store: Store, listen: bool) -> Self {
        let (streams, watches, interest) = Default::default();
        let shared = Arc::new(Shared { store, listen, streams, watches, interest });
        Self { shared, task: Arc::default() }
    }

    /// Changes whenever the stream may have new messages.
    pub(crate) fn subscribe(&self, stream_id: i32) -> watch::Receiver<()> {
        let receiver = lock(&self.shared.streams).entry(stream_id).or_default().subscribe();
        self.poll_soon();
        receiver
    }

    /// Renews the leases of a claim that was sent at `claimed`, until the watch is dropped.
    pub(crate) fn watch_leases(
        &self,
        member_id: i64,
        generation: i64,
        claimed: Instant,
        lease: Duration,
    ) -> Arc<LeaseWatch> {
        let state = watch::Sender::new(LeaseState {
            valid_until: claimed + lease,
            evicted: false,
            generation,
            free: Vec::new(),
            overdue: false,
            has_jobs: false,
            has_reconnected: false,
        });
        let lease_watch = Arc::new(LeaseWatch {
            member_id,
            lease,
            state,
            backing_off: false.into(),
            is_busy: false.into(),
        });
        lock(&self.shared.watches).push(Arc::downgrade(&lease_watch));
        self.poll_soon();
        lease_watch
    }

    pub(crate) fn set_busy(&self, watch: &LeaseWatch, is_busy: bool) {
        if watch.is_busy.swap(is_busy, Ordering::Relaxed) && !is_busy {
            self.poll_soon();
        }
    }

    fn poll_soon(&self) {
        let shared = Arc::clone(&self.shared);
        self.task.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(run(shared))));
        self.shared.interest.notify_one();
    }
}

async fn run(shared: Arc<Shared>) {
    let mut poller =
        PollLoop { shared: &shared, heads: HashMap::new(), due: HashMap::new(), seen: None };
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

struct PollLoop<'a> {
    shared: &'a Arc<Shared>,
    /// Each stream's head and token at the last poll.
    heads: HashMap<i32, (Option<MessageId>, Option<i64>)>,
    /// When each stream next has something to fire. No transaction marks that moment.
    due: HashMap<i32, Instant>,
    /// The snapshot of the last poll that looked, and when that was.
    seen: Option<(String, Instant)>,
}

impl PollLoop<'_> {
    async fn serve_one_connection(
        &mut self,
        failures: &mut u64,
    ) -> Result<std::convert::Infallible> {
        let shared = Arc::clone(self.shared);
        let on_append = move |stream_id| shared.wake(stream_id);
        let connection =
            self.shared.store.open_poll_connection(self.shared.listen, on_append).await?;
        self.seen = None;
        if *failures > 0 {
            let (_, watches) = self.shared.interests();
            for watch in watches {
                watch.state.send_modify(|state| state.has_reconnected = true);
            }
        }
        loop {
            let (streams, watches) = self.shared.interests();
            let is_idle = streams.is_empty() && watches.is_empty();
            if !is_idle {
                renew(&connection, &watches).await?;
                self.poll(&connection, &streams, &watches).await?;
                *failures = 0;
            }
            let pause = if is_idle { Duration::MAX } else { self.shared.pause_for(&watches) };
            let pause = pause.min(self.wake_due());
            drop(watches);
            if timeout(pause, self.shared.interest.notified()).await.is_ok() {
                self.seen = None;
            }
        }
    }

    /// Wakes the readers of the streams that have something to fire, and says when the next has.
    fn wake_due(&mut self) -> Duration {
        let now = Instant::now();
        self.due.extract_if(|_, due| *due <= now).for_each(|(id, _)| self.shared.wake(id));
        self.due.values().min().map_or(Duration::MAX, |&due| (due - now).max(FIRE_EVERY))
    }

    async fn poll(
        &mut self,
        connection: &PollConnection,
        streams: &[i32],
        watches: &[Arc<LeaseWatch>],
    ) -> Result<()> {
        let members: Vec<_> = watches.iter().map(|watch| watch.member_id).collect();
        let seen = self.seen.as_ref().filter(|(_, at)| at.elapsed() < FULL_POLL_EVERY);
        let seen = seen.map(|(snapshot, _)| snapshot.as_str());
        let Some(polled) = connection.poll(streams, &members, seen).await? else { return Ok(()) };
        self.seen = Some((polled.snapshot, Instant::now()));

        let before = std::mem::take(&mut self.heads);
        self.due.clear();
        for stream in polled.streams {
            if let Some(ms) = stream.due_in_ms {
                let wait = Duration::from_millis(ms.try_into().unwrap_or(0)).min(millis::LONGEST);
                self.due.insert(stream.id, Instant::now() + wait);
            }
            let head = (stream.head, stream.token);
            if stream.undrained || before.get(&stream.id) != Some(&head) {
                self.shared.wake(stream.id);
            }
            self.heads.insert(stream.id, head);
        }
        let members: HashMap<_, _> = polled.members.into_iter().map(|m| (m.id, m)).collect();
        for watch in watches {
            let member = members.get(&watch.member_id);
            watch.state.send_if_modified(|state| {
                let before = state.clone();
                match member {
                    Some(member) => {
                        state.generation = member.generation;
                        state.free.clone_from(&member.free);
                        state.has_jobs = member.has_jobs;
                        state.overdue = member.overdue;
                    }
                    None => state.evicted = true,
                }
                *state != before || state.overdue || state.has_jobs
            });
        }
        Ok(())
    }
}

/// Renews all leases as soon as a third of any one has run out.
async fn renew(connection: &PollConnection, watches: &[Arc<LeaseWatch>]) -> Result<()> {
    let sent = Instant::now();
    let is_due = |watch: &Arc<LeaseWatch>| {
        let state = watch.state.borrow();
        !state.evicted && state.valid_until < sent + watch.lease * 2 / 3
    };
    if !watches.iter().any(is_due) {
        return Ok(());
    }
    let members: Vec<_> = watches.iter().map(|watch| watch.member_id).collect();
    let backing_off = watches.iter().filter(|watch| watch.backing_off.load(Ordering::Relaxed));
    let backing_off: Vec<_> = backing_off.map(|watch| watch.member_id).collect();
    let renewed = connection.renew(&members, &backing_off).await?;
    for watch in watches {
        watch.state.send_modify(|state| {
            state.evicted |= !renewed.contains(&watch.member_id);
            state.valid_until = sent + watch.lease;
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

    /// Polls would otherwise cost as much as jobs of 100 ms do. Each busy member reads one stream.
    fn pause_for(&self, watches: &[Arc<LeaseWatch>]) -> Duration {
        let readers: usize = lock(&self.streams).values().map(watch::Sender::receiver_count).sum();
        let are_all_busy = readers <= watches.len()
            && watches.iter().all(|watch| watch.is_busy.load(Ordering::Relaxed));
        let shortest_lease = watches.iter().map(|watch| watch.lease).min().filter(|_| are_all_busy);
        shortest_lease.map_or(POLL_EVERY, |lease| (lease / 10).clamp(POLL_EVERY, BUSY_POLL_EVERY))
    }

    /// The streams and watches that somebody still cares about.
    fn interests(&self) -> (Vec<i32>, Vec<Arc<LeaseWatch>>) {
        let (mut streams, mut watches) = (lock(&self.streams), lock(&self.watches));
        streams.retain(|_, readers| !readers.is_closed());
        watches.retain(|watch| watch.strong_count() > 0);
        (streams.keys().copied().collect(), watches.iter().filter_map(Weak::upgrade).collect())
    }
}
