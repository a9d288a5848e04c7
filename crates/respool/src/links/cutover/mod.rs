//! Replacing a stream: dual publication in a window, and moving its groups one by one.
//!
//! Both copies of a message are written in one transaction and have one id, so a group's place
//! means the same in either stream. Every step can be run again after a crash.

mod advice;
pub(crate) mod calls;
pub(crate) mod transfer;
pub(crate) mod translate;
pub(crate) mod window;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use self::calls::{
    Backfill, GroupsToHoldBack, HandDelaysToNew, Opening, Reopen, RetireStream, WindowBlocker,
};
use self::window::{Placement, WindowState, WindowStatus};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::millis;
use crate::base::names::GroupName;
use crate::db::Store;
use crate::moves::impact::MoveKind;
use crate::moves::{Propose, Step, Stop, StopOptions, Target};

/// How lately somebody must have produced to count as a writer that remains.
const RECENT: Duration = Duration::from_secs(60);
const QUIET: Duration = Duration::from_secs(7 * 86_400);

/// The handle on the replacement of one stream by another. Making it touches no database.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = respool_embedded::Server::temporary()?;
/// # let client = respool::Client::connect(&server.url()).await?;
/// # let orders = client.stream::<u64>("orders");
/// # orders.register(Default::default()).await?;
/// # orders.produce_batch(&[4200, 990]).await?;
/// # let indexer = orders.group("indexer");
/// # indexer.register(Default::default()).await?;
/// use respool::{Placement, StreamConfig};
///
/// let wider = client.stream::<u64>("orders-v2");
/// wider.register(StreamConfig::default().shares(16)).await?;
///
/// let cutover = orders.cutover();
/// cutover.open("orders-v2").backfill().await?;
/// cutover.move_group("indexer", Placement::Exact).await?.apply().await?;
/// cutover.close().await?;
/// assert_eq!(wider.group("indexer").status().await?.unread, 2);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Cutover {
    store: Store,
    old: Arc<str>,
}

impl Cutover {
    pub(crate) fn new(store: Store, old: Arc<str>) -> Self {
        Self { store, old }
    }

    /// Opens a window to the empty stream `new`. From then on whatever is produced to either
    /// lands once in both. Opening the same window again only resumes its backfill.
    pub fn open(&self, new: &str) -> OpenWindow {
        let opening = Opening { new: new.to_owned(), ..Opening::default() };
        OpenWindow { cutover: self.clone(), opening, stop_options: StopOptions::default() }
    }

    /// The checklist.
    pub async fn status(&self) -> Result<WindowStatus> {
        let mut status = self.store.window_status(&self.old, RECENT).await?;
        status.next_step = status.find_next_step();
        Ok(status)
    }

    /// Plans to move a group to the new stream, with its settings and its whole place.
    ///
    /// Members that have started there get its shares, and those left here end with an error.
    pub fn move_group(&self, group: &str, place: Placement) -> Propose {
        self.propose(group, place, false)
    }

    /// Plans to return a group to the old stream.
    pub fn move_back(&self, group: &str, place: Placement) -> Propose {
        self.propose(group, place, true)
    }

    fn propose(&self, group: &str, place: Placement, is_back: bool) -> Propose {
        let name = GroupName::new(&self.old, group);
        Propose::new(
            self.store.clone(),
            name,
            MoveKind::Cutover,
            Target::OtherStream { place, is_back },
        )
    }

    /// Ends dual publication. The old stream then refuses producers, and stays readable.
    pub fn close(&self) -> EndWindow {
        self.end(WindowState::Closing)
    }

    /// Calls the cut-over off. The new stream then refuses producers, and can be deleted.
    pub fn abort(&self) -> EndWindow {
        self.end(WindowState::Aborting)
    }

    fn end(&self, state: WindowState) -> EndWindow {
        let stop_options = StopOptions::default();
        EndWindow {
            cutover: self.clone(),
            state,
            force: false,
            recent: RECENT,
            quiet: QUIET,
            stop_options,
        }
    }

    /// Gives the old stream what it has missed since the close, and lets it take producers again.
    /// It also takes back a close or an abort that was interrupted, and can itself be run again.
    pub async fn reopen(&self) -> Result<()> {
        while self.store.call(Reopen { stream: &self.old }).await? > 0 {}
        Ok(())
    }

    /// Deletes the old stream, after a quiet period with no readers. Its name stays behind, and
    /// gives an error that names the new one.
    pub fn retire(&self) -> Retire {
        Retire { cutover: self.clone(), accept_loss: false }
    }

    async fn check(&self, step: &str, force: bool, recent: Duration) -> Result<()> {
        self.store.drain(Some(&self.old)).await?;
        let blocker = self
            .store
            .call(WindowBlocker { stream: &self.old, step, force, recent_ms: millis::of(recent) })
            .await?;
        blocker.map_or(Ok(()), |cause| {
            Err(Error::new(Code::WindowRefused, cause, "Follow the next step in its status."))
        })
    }
}

/// A window about to open. Await it; with a backfill, that lasts until the history is copied.
///
/// If the future is dropped, the window may be open with its backfill unfinished. Opening it again
/// resumes that.
#[derive(Debug)]
#[must_use = "nothing opens until this is awaited"]
pub struct OpenWindow {
    cutover: Cutover,
    opening: Opening,
    stop_options: StopOptions,
}

impl OpenWindow {
    /// Also brings the retained history over, a page at a time, while producers go on.
    pub fn backfill(mut self) -> Self {
        self.opening.backfill = true;
        self
    }

    /// The application writes both streams by itself. Nothing is copied, and no move is exact.
    pub fn unpaired(mut self) -> Self {
        self.opening.unpaired = true;
        self
    }

    /// Converts each payload for the new stream with this SQL function. It takes and returns
    /// `jsonb`, `json`, `text` or `bytea`, and rejects a message by raising or returning NULL.
    pub fn convert(mut self, function: impl Into<String>) -> Self {
        self.opening.convert = Some(function.into());
        self
    }

    /// The same for the way back. Without it, the new stream refuses producers until every group
    /// has left the old one.
    pub fn convert_back(mut self, function: impl Into<String>) -> Self {
        self.opening.convert_back = Some(function.into());
        self
    }

    /// The payload version of what [`convert`](Self::convert) makes. Default: none is stated.
    pub fn convert_version(mut self, version: u32) -> Self {
        self.opening.version = Some(version);
        self
    }

    /// The same for [`convert_back`](Self::convert_back).
    pub fn convert_back_version(mut self, version: u32) -> Self {
        self.opening.version_back = Some(version);
        self
    }

    /// Reports the backfill's progress.
    pub fn on_step(mut self, report: impl Fn(Step) + Send + Sync + 'static) -> Self {
        self.stop_options.on_step = Arc::new(report);
        self
    }
}

impl IntoFuture for OpenWindow {
    type Output = Result<WindowStatus>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let Cutover { store, old } = &self.cutover;
            let open = store.open_window(old, &self.opening);
            holding_back(store, &self.opening.new, &self.stop_options, open).await?;
            while let left @ 1.. = store.call(Backfill { stream: old }).await? {
                self.stop_options.report(Step::Backfilling(left));
            }
            self.cutover.status().await
        })
    }
}

/// A close or an abort about to happen. Await it to carry it out.
///
/// It is refused while groups or recent writers remain on the stream that is given up. It waits
/// for transactions that have produced to that stream, or fails naming them, with nothing changed.
///
/// If the future is dropped, that stream may go on refusing producers. Run it again to finish, or
/// take it back with [`Cutover::reopen`].
#[derive(Debug)]
#[must_use = "nothing changes until this is awaited"]
pub struct EndWindow {
    cutover: Cutover,
    state: WindowState,
    force: bool,
    recent: Duration,
    quiet: Duration,
    stop_options: StopOptions,
}

impl EndWindow {
    /// Goes ahead although groups or writers remain. An abort still needs moved groups back.
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// How lately a writer must have produced to remain. Default: 1 minute.
    pub fn recent(self, recent: Duration) -> Self {
        Self { recent: recent.min(millis::LONGEST), ..self }
    }

    /// How long nobody may read the old stream before it can be retired. Default: 7 days.
    pub fn quiet(self, quiet: Duration) -> Self {
        Self { quiet: quiet.min(millis::LONGEST), ..self }
    }

    /// How long producing transactions have to end. Default: 30 seconds.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.stop_options.wait = wait;
        self
    }

    /// Reports each step as it happens.
    pub fn on_step(mut self, report: impl Fn(Step) + Send + Sync + 'static) -> Self {
        self.stop_options.on_step = Arc::new(report);
        self
    }

    /// Fails if it would be refused now. Changes nothing.
    pub async fn check(&self) -> Result<()> {
        let step = if self.state == WindowState::Closing { "closing" } else { "aborting" };
        self.cutover.check(step, self.force, self.recent).await
    }

    async fn run(self) -> Result<()> {
        let Cutover { store, old } = &self.cutover;
        let sealed = store.seal_window(old, self.state, self.force, self.recent).await?;
        if let Err(error) = self.stop_options.await_producers(store, &sealed).await {
            store.seal_window(old, WindowState::Open, false, self.recent).await?;
            return Err(error);
        }
        self.stop_options.report(Step::Sealed);
        let end = store.end_publication(old, self.state, self.quiet);
        match self.state {
            WindowState::Aborting => holding_back(store, old, &self.stop_options, end).await,
            _ => end.await,
        }
    }
}

/// Runs the `step` that gives `stream` another's producers. If it is a queue, its members let go
/// first, so that they run no job ahead of what is left in the other.
async fn holding_back(
    store: &Store,
    stream: &str,
    options: &StopOptions,
    step: impl Future<Output = Result<()>>,
) -> Result<()> {
    let groups = store.call(GroupsToHoldBack { stream }).await?;
    if groups.is_empty() {
        return step.await;
    }
    let names: Vec<_> = groups.iter().map(|group| GroupName::new(stream, group)).collect();
    let mut stop = Stop::new(store);
    let result = match stop.begin(&names, false, options).await {
        Ok(()) => stop.keep_alive_during(step).await,
        refused => refused,
    };
    // If this fails, the stop lapses.
    stop.lift().await.ok();
    result
}

impl IntoFuture for EndWindow {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

/// The deletion of a replaced stream, about to happen. Await it to carry it out.
///
/// If the future is dropped, the stream is still there or wholly gone.
#[derive(Debug)]
#[must_use = "nothing is deleted until this is awaited"]
pub struct Retire {
    cutover: Cutover,
    accept_loss: bool,
}

impl Retire {
    /// Gives up the messages that only the old stream holds, and any that a failover stranded.
    pub fn accept_loss(self) -> Self {
        Self { accept_loss: true, ..self }
    }

    /// Fails if it would be refused now. Changes nothing.
    pub async fn check(&self) -> Result<()> {
        self.cutover.check("retire", self.accept_loss, RECENT).await
    }

    async fn run(self) -> Result<()> {
        let Cutover { store, old } = &self.cutover;
        let retire = async {
            self.check().await?;
            while store.call(HandDelaysToNew { stream: old }).await? {}
            store.call(RetireStream { stream: old, accept_loss: self.accept_loss }).await
        };
        match retire.await {
            Err(error) if error.code() == Code::StreamReplaced => {} // by an earlier run
            retired => retired?,
        }
        store.erase_deleted().await;
        Ok(())
    }
}

impl IntoFuture for Retire {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
