//! The handle on a group.

use std::fmt;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::{MessageId, MoveId, Share};
use crate::base::millis;
use crate::base::names::{GroupName, check_name};
use crate::consume::{Batch, Consume, Delivery, Failure};
use crate::db::Store;
use crate::group::calls::{ConfigureGroup, DeclareOneWay, DeleteGroup, ReadLagCurve};
use crate::group::curve::LagCurve;
use crate::group::dead::DeadFilter;
use crate::group::dead_letters::DeadLetters;
use crate::group::settings::{Effects, GroupConfig};
use crate::group::status::GroupStatus;
use crate::links::standby::router::Router;
use crate::log::locate::locate;
use crate::log::payload::Decode;
use crate::log::position::Position;
use crate::log::registered::{Registered, changes, note_differences};
use crate::log::subject;
use crate::log::versions::Decoder;
use crate::moves::held::HeldMessages;
use crate::moves::impact::{Move, MoveKind};
use crate::moves::subjects::SubjectsPlan;
use crate::moves::{Observation, Propose, Target};
use crate::{consume, moves};

const ASK_EVERY: Duration = Duration::from_millis(200);

/// A named reader of a stream, with a stored position on every share. Making or cloning the
/// handle touches no database.
pub struct Group<T> {
    router: Router,
    name: GroupName,
    decoder: Decoder<T>,
}

impl<T> Group<T> {
    pub(crate) fn new(router: Router, name: GroupName, decoder: Decoder<T>) -> Self {
        Self { router, name, decoder }
    }

    fn store(&self) -> &Store {
        &self.router.database_of(&self.name.stream).store
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name.group
    }

    /// The name of its stream.
    pub fn stream_name(&self) -> &str {
        &self.name.stream
    }

    /// Creates the group unless it exists. Call it at every start: an existing group resumes
    /// where it stands, and its stored settings win. The one exception is
    /// [`Effects::OneWay`], which always takes effect.
    pub async fn register(&self, config: GroupConfig) -> Result<Registered<GroupConfig>> {
        check_name("group", self.name())?;
        config.check()?;
        let mut registered = match self.config().await {
            Ok(stored) => Registered { created: false, config: stored, differing: Vec::new() },
            // Only now is the start looked up: it may have expired since the group was made.
            Err(error) if error.code() == Code::UnknownGroup => self.create(&config).await?,
            Err(error) => return Err(error),
        };
        // Also for a new one: in a window, it may only stand in for a group on the other stream.
        if config.effects == Effects::OneWay {
            self.store().call(DeclareOneWay { name: &self.name }).await?;
            registered.config.effects = Effects::OneWay;
        }
        if !registered.created && config.start.is_some() {
            tracing::info!(
                group = self.name(),
                "the group exists and resumes; its start is not used"
            );
        }
        note_differences(&mut registered, &config, self.name());
        Ok(registered)
    }

    async fn create(&self, config: &GroupConfig) -> Result<Registered<GroupConfig>> {
        let (store, stream) = (self.store(), &self.name.stream);
        let start = match config.start {
            None if config.effects == Effects::OneWay && config.external.is_none() => {
                return Err(Error::new(
                    Code::StartRequired,
                    format!("{} has one-way effects, and no start", self.name),
                    "Give it one: `earliest` acts on all history, `head` on none.",
                ));
            }
            None | Some(Position::Earliest) => None,
            Some(start) => Some(locate(store, stream, &store.bounds(stream).await?, start).await?),
        };
        store.register_group(&self.name, config, start).await
    }

    /// Its stored settings.
    pub async fn config(&self) -> Result<GroupConfig> {
        self.store().group_config(&self.name).await
    }

    /// Stores what `change` changes in the settings, and returns them all. Live members pick
    /// the change up.
    pub async fn configure(
        &self,
        change: impl FnOnce(GroupConfig) -> GroupConfig,
    ) -> Result<GroupConfig> {
        let old = self.config().await?;
        let new = change(old.clone());
        new.check()?;
        if new.start.is_some() || new.external != old.external {
            let cause = "a group's start and its table are fixed when it is made";
            return Err(Error::new(
                Code::InvalidSetting,
                cause,
                "Move the group, or make another.",
            ));
        }
        match changes(&old, &new) {
            changes if changes.is_empty() => Ok(old),
            changes => {
                let (name, changes) = (&self.name, changes.into());
                Ok(self.store().call(ConfigureGroup { name, changes, paused: None }).await?.0)
            }
        }
    }

    /// Plans to give it other [subjects](GroupConfig::subjects), or with none, all messages.
    pub async fn change_subjects(
        &self,
        patterns: impl IntoIterator<Item: Into<String>>,
    ) -> Result<SubjectsPlan> {
        SubjectsPlan::new(self.store().clone(), self.name.clone(), subject::owned(patterns)).await
    }

    /// Tells its members to finish what is in hand and then wait. They keep running.
    ///
    /// It returns at once; [`wait_for_pause`](Self::wait_for_pause) waits for them.
    pub async fn pause(&self) -> Result<()> {
        self.store().pause_group(&self.name, true).await
    }

    /// Succeeds once it is paused and no member holds a share or a job, and so none can commit. They are
    /// given at most `wait`. It fails at once if the group is not paused.
    pub async fn wait_for_pause(&self, wait: Duration) -> Result<()> {
        let began = Instant::now();
        loop {
            let GroupStatus { paused, members, .. } = self.status().await?;
            if !paused {
                let cause = format!("{} is not paused", self.name);
                return Err(Error::new(Code::NotPaused, cause, "Pause it, or see who resumed it."));
            }
            let Some(busy) = members.iter().find(|member| member.holds_on()) else {
                return Ok(());
            };
            if began.elapsed() >= wait {
                let cause = format!("{} still works on {}", busy.name, self.name);
                let next_step = "The group stays paused. Give that member longer, or stop it.";
                return Err(Error::new(Code::StillWorking, cause, next_step));
            }
            sleep(ASK_EVERY).await;
        }
    }

    /// Ends a pause.
    pub async fn resume(&self) -> Result<()> {
        self.store().pause_group(&self.name, false).await
    }

    /// How it stands now.
    pub async fn status(&self) -> Result<GroupStatus> {
        self.store().group_status(&self.name).await
    }

    /// Its unread count over the last `span`, at up to `points` (1 to 1,000) regular times, now,
    /// and on both sides of each of its latest 50 moves. No message is read for it.
    pub async fn lag_curve(&self, span: Duration, points: u16) -> Result<LagCurve> {
        millis::check("the span of a curve", span, Duration::from_secs(1))?;
        if !(1..=1000).contains(&points) {
            return Err(Error::invalid_setting("a curve has 1 to 1,000 points"));
        }
        self.store()
            .call(ReadLagCurve { name: &self.name, span_ms: millis::of(span), points })
            .await
    }

    /// Succeeds only if the group is caught up and has no waiting, retrying, dead or held message.
    /// It is given at most `wait` to catch up.
    pub async fn verify(&self, wait: Duration) -> Result<GroupStatus> {
        let began = Instant::now();
        let mut status = self.status().await?;
        if let Some(stream) = &status.lives_in {
            let home =
                if status.is_in_kafka() { stream.clone() } else { format!("stream \"{stream}\"") };
            let cause = format!("group \"{}\" reads {home}, not this one", self.name());
            return Err(Error::new(Code::GroupMoved, cause, format!("Use \"{stream}\" instead.")));
        }
        while !status.can_go_no_further() && began.elapsed() < wait {
            sleep(ASK_EVERY).await;
            status = self.status().await?;
        }
        if status.is_idle() && status.dead == 0 && status.held == 0 {
            return Ok(status);
        }
        let GroupStatus { unread, retrying, waiting, dead, held, replay, .. } = status;
        let to_replay =
            replay.map(|replay| format!(", {} to replay", replay.left)).unwrap_or_default();
        let cause = format!(
            "{} has {unread} unread{to_replay}, {retrying} retrying, {waiting} waiting, {dead} dead and {held} held",
            self.name
        );
        let next_step = match (dead, held) {
            (1.., _) => "Redrive or discard its dead letters.",
            (_, 1..) => "Release or dismiss its held messages.",
            _ => "Let its members catch up.",
        };
        Err(Error::new(Code::NotVerified, cause, next_step))
    }

    /// Deletes it for good, with its dead letters and record of moves. Refused while it has live
    /// members or held messages. A queue keeps its unfinished, held and dead jobs for its next group.
    pub async fn delete(&self) -> Result<()> {
        self.store().call(DeleteGroup { name: &self.name, accept_loss: false }).await
    }

    /// [`delete`](Self::delete), held messages and all.
    pub async fn delete_accepting_loss(&self) -> Result<()> {
        self.store().call(DeleteGroup { name: &self.name, accept_loss: true }).await
    }

    /// Its dead letters that `filter` selects.
    pub fn dead_letters(&self, filter: DeadFilter) -> DeadLetters {
        DeadLetters::new(self.store().clone(), self.name.clone(), filter)
    }

    /// Its held messages: those whose effects may or may not have happened.
    pub fn held(&self) -> HeldMessages {
        HeldMessages::new(self.store().clone(), self.name.clone())
    }

    /// Plans a move back to `position`. No share moves forward.
    pub fn rewind(&self, position: Position) -> Propose {
        self.propose(MoveKind::Rewind, Target::Position(position))
    }

    /// Plans a move forward to `position`. No share moves back.
    pub fn skip(&self, position: Position) -> Propose {
        self.propose(MoveKind::Skip, Target::Position(position))
    }

    /// Plans to pass over the messages `ids` alone, whether they are unread, failing or dead: at
    /// most 10,000. No position moves.
    pub fn skip_messages(&self, ids: impl IntoIterator<Item = MessageId>) -> Propose {
        self.propose(MoveKind::Skip, Target::Messages(ids.into_iter().collect()))
    }

    /// Plans to deliver the messages from `position` on again, beside the new ones. No position
    /// moves. [`until`](Propose::until), [`key`](Propose::key) and [`subjects`](Propose::subjects)
    /// narrow it, and an [`undo`](Self::undo) calls it off.
    ///
    /// A key's replayed messages keep their order, but come after newer ones of that key.
    pub fn replay(&self, position: Position) -> Propose {
        self.propose(MoveKind::Replay, Target::Position(position))
    }

    /// Plans a move to `position`, in whichever direction that lies for each share.
    pub fn move_to(&self, position: Position) -> Propose {
        self.propose(MoveKind::Move, Target::Position(position))
    }

    /// Plans a move of each given share to an id of its own. Other shares stay.
    pub fn move_shares(&self, positions: impl IntoIterator<Item = (Share, MessageId)>) -> Propose {
        self.propose(MoveKind::Move, Target::EachShare(positions.into_iter().collect()))
    }

    /// Plans a move back to where the group stood before the move `id`, or before the latest. If
    /// that is a replay, it calls off what is left of it.
    pub fn undo(&self, id: impl Into<Option<MoveId>>) -> Propose {
        self.propose(MoveKind::Undo, Target::Before(id.into()))
    }

    fn propose(&self, kind: MoveKind, target: Target) -> Propose {
        Propose::new(self.store().clone(), self.name.clone(), kind, target)
    }

    /// Its latest `limit` moves and gaps, newest first.
    pub async fn history(&self, limit: u32) -> Result<Vec<Move>> {
        self.store().history(&self.name, None, limit).await
    }

    /// Whether it has gone on from where its latest move put it.
    pub async fn observe(&self) -> Result<Observation> {
        moves::observe(self.store(), &self.name).await
    }
}

impl<T: Decode> Group<T> {
    /// Makes this process a member that gives `handler` one message at a time.
    ///
    /// `Ok(())` commits the message. An error, a panic or a timeout is a recorded [`Failure`].
    ///
    /// The handler is called many times, so it can borrow its state or clone it, but not give it
    /// away: write `async |delivery| …`, with no `move`. It must end in `Ok(())` or a `Failure`,
    /// which `?` makes of any error; so a function that returns another error is passed as
    /// `async |delivery| Ok(handle(delivery).await?)`.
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
    /// use respool::{Delivery, Failure};
    ///
    /// let limit = 1000;
    /// let consumed = indexer
    ///     .consume(async |cents: Delivery<u64>| {
    ///         if *cents.payload() > limit {
    ///             return Err(Failure::give_up("too dear"));
    ///         }
    ///         Ok(())
    ///     })
    ///     .until_idle()
    ///     .await?;
    /// assert_eq!((consumed.handled, consumed.dead), (1, 1));
    /// # Ok(()) }
    /// ```
    pub fn consume<'a, H, F>(&self, handler: H) -> Consume<'a>
    where
        T: 'a,
        H: Fn(Delivery<T>) -> F + Send + Sync + 'a,
        F: Future<Output = Result<(), Failure>> + Send + 'a,
    {
        self.member(consume::for_each(self.decoder.clone(), handler), None)
    }

    /// Makes this process a member that gives `handler` up to `size` messages at a time, in id
    /// order. `size` is from 1 to 100,000.
    ///
    /// A batch that fails is halved until the failing message runs alone, and only that counts as
    /// an attempt. So the other messages are handed out again.
    pub fn consume_batches<'a, H, F>(&self, size: usize, handler: H) -> Consume<'a>
    where
        T: 'a,
        H: Fn(Batch<T>) -> F + Send + Sync + 'a,
        F: Future<Output = Result<(), Failure>> + Send + 'a,
    {
        self.member(consume::for_batches(self.decoder.clone(), handler), Some(size))
    }

    fn member<'a>(&self, handler: consume::Handler<'a>, batch_size: Option<usize>) -> Consume<'a> {
        let max_version = self.decoder.check().map(|()| self.decoder.newest());
        Consume::new(self.router.clone(), self.name.clone(), handler, batch_size, max_version)
    }
}

impl<T> Clone for Group<T> {
    fn clone(&self) -> Self {
        Self::new(self.router.clone(), self.name.clone(), self.decoder.clone())
    }
}

impl<T> fmt::Debug for Group<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.name.stream).field(&self.name.group).finish()
    }
}
