//! The handle on several groups.

use super::client::Client;
use super::group::Group;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::names::{GroupName, nearest};
use crate::db::Store;
use crate::log::payload::Raw;
use crate::log::position::Position;
use crate::moves::impact::MoveKind;
use crate::moves::{GroupsPlan, Propose, Target};

/// Groups of one stream or of several, which are moved, paused and resumed all or none.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = respool_embedded::Server::temporary()?;
/// # let client = respool::Client::connect(&server.url()).await?;
/// # for name in ["orders", "payments"] {
/// #     let stream = client.stream::<u64>(name);
/// #     stream.register(Default::default()).await?;
/// #     stream.group("indexer").register(Default::default()).await?;
/// #     stream.group("audit").register(Default::default()).await?;
/// # }
/// let groups = client.all_groups(["orders", "payments"]).await?.except("audit")?;
/// let plan = groups.rewind("as-of:2h ago".parse()?).suppress_effects().await?;
/// assert_eq!(plan.preview().groups.len(), 2);
/// plan.apply().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Groups {
    client: Client,
    names: Vec<GroupName>,
}

impl Groups {
    pub(super) fn new(client: Client, mut names: Vec<GroupName>) -> Self {
        names.sort();
        names.dedup();
        Self { client, names }
    }

    /// Leaves out the groups called `name`, or as `stream/group` only that one. It fails if there is
    /// none, since a slip in the name would move the very group that was to stay.
    pub fn except(mut self, name: &str) -> Result<Self> {
        let spellings =
            |one: &GroupName| [one.group.to_string(), format!("{}/{}", one.stream, one.group)];
        let known: Vec<_> = self.names.iter().flat_map(spellings).collect();
        if !known.iter().any(|known| known == name) {
            let next_step = match nearest(name, &known) {
                Some(other) => format!("Did you mean \"{other}\"?"),
                None => "Check its name.".to_owned(),
            };
            let cause = format!("there is no group \"{name}\" to leave out");
            return Err(Error::new(Code::UnknownGroup, cause, next_step));
        }
        self.names.retain(|one| !spellings(one).iter().any(|spelling| spelling == name));
        Ok(self)
    }

    /// The handle on each, by stream and then by name.
    pub fn each(&self) -> Vec<Group<Raw>> {
        self.names.iter().map(|name| self.client.stream(&name.stream).group(&name.group)).collect()
    }

    /// As [`Group::rewind`].
    pub fn rewind(&self, position: Position) -> Propose<GroupsPlan> {
        self.propose(MoveKind::Rewind, &Target::Position(position))
    }

    /// As [`Group::skip`].
    pub fn skip(&self, position: Position) -> Propose<GroupsPlan> {
        self.propose(MoveKind::Skip, &Target::Position(position))
    }

    /// As [`Group::move_to`].
    pub fn move_to(&self, position: Position) -> Propose<GroupsPlan> {
        self.propose(MoveKind::Move, &Target::Position(position))
    }

    /// As [`Group::replay`].
    pub fn replay(&self, position: Position) -> Propose<GroupsPlan> {
        self.propose(MoveKind::Replay, &Target::Position(position))
    }

    /// Plans to take back the latest plan that has moved any of them. Those that it did not move
    /// stay.
    pub fn undo(&self) -> Propose<GroupsPlan> {
        self.propose(MoveKind::Undo, &Target::Before(None))
    }

    /// As [`Group::pause`].
    pub async fn pause(&self) -> Result<()> {
        self.store()?.pause_groups(&self.names, true).await
    }

    /// As [`Group::resume`].
    pub async fn resume(&self) -> Result<()> {
        self.store()?.pause_groups(&self.names, false).await
    }

    fn propose(&self, kind: MoveKind, target: &Target) -> Propose<GroupsPlan> {
        let targets = self.names.iter().map(|name| (name.clone(), target.clone()));
        Propose::of(self.store(), kind, targets.collect())
    }

    fn store(&self) -> Result<Store> {
        self.client.store_of_all(self.names.iter().map(|name| &*name.stream))
    }
}
