//! Choices that several commands offer, and the console too.

use std::time::Duration;

use respool::{
    Apply, DeliveryChoice, Draft, Examine, Group, Groups, GroupsPlan, MoveId, Position, Propose,
    Raw, Share,
};

use crate::values::{self, choice};

/// What a command gives every message that it produces.
#[derive(Debug, Clone, clap::Args)]
pub(crate) struct Stamps {
    /// The key, which keeps messages in order
    #[arg(long, value_name = "KEY")]
    pub(crate) key: Option<String>,
    /// What it is about, as in order.paid
    #[arg(long, value_name = "SUBJECT")]
    subject: Option<String>,
    /// The version of the payload, from 1
    #[arg(long, value_name = "N")]
    payload_version: Option<u32>,
    /// A header; repeat it for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::header)]
    header: Vec<(String, String)>,
}

impl Stamps {
    pub(crate) fn onto<'a, T>(&'a self, draft: Draft<'a, T>) -> Draft<'a, T> {
        let draft = self.key.iter().fold(draft, Draft::key);
        let draft = self.subject.iter().fold(draft, Draft::subject);
        let draft = self.payload_version.into_iter().fold(draft, Draft::version);
        self.header.iter().fold(draft, |draft, (name, value)| draft.header(name, value))
    }
}

/// The choices that shape a plan.
#[derive(Debug, clap::Args)]
pub(crate) struct PlanChoices {
    /// Move only these shares, or with --kafka these partitions
    #[arg(long, alias = "partition", value_name = "N", value_delimiter = ',')]
    pub(crate) share: Vec<u16>,
    /// Turn effects off where they are done or uncertain; of several groups, in the one-way ones
    #[arg(long, conflicts_with = "allow_effects")]
    pub(crate) suppress_effects: bool,
    /// Let a group with one-way effects repeat them
    #[arg(long)]
    pub(crate) allow_effects: bool,
    /// Retrying and dead messages in a rewound span: run them afresh, leave them, or refuse
    #[arg(long, default_value = "reset", value_parser = choice::<DeliveryChoice>(&["reset", "keep", "block"]))]
    pub(crate) deliveries: DeliveryChoice,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    pub(crate) reason: Option<String>,
}

/// How a procedure that stops groups treats those who are slow to let go.
#[derive(Debug, clap::Args)]
pub(crate) struct Patience {
    /// How long to wait for work that is in hand [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub(crate) wait: Option<Duration>,
    /// Cut off members that have not let go by then
    #[arg(long)]
    pub(crate) fence: bool,
}

impl Patience {
    pub(crate) const WAIT: &str = "30s";

    pub(crate) fn wait(&self) -> Duration {
        self.wait.unwrap_or(Duration::from_secs(30))
    }
}

/// The choices of how a plan is carried out.
#[derive(Debug, clap::Args)]
pub(crate) struct ApplyChoices {
    #[command(flatten)]
    pub(crate) patience: Patience,
    /// Refuse a group that has live members
    #[arg(long)]
    pub(crate) if_stopped: bool,
    /// Leave the group paused
    #[arg(long)]
    pub(crate) stay_paused: bool,
    /// Confirm that the readers of an external group are not running
    #[arg(long)]
    pub(crate) readers_stopped: bool,
}

impl PlanChoices {
    pub(crate) fn onto<P>(&self, mut propose: Propose<P>) -> Propose<P> {
        if !self.share.is_empty() {
            propose = propose.shares(self.share.iter().copied().map(Share::new));
        }
        if self.suppress_effects {
            propose = propose.suppress_effects();
        } else if self.allow_effects {
            propose = propose.allow_effects();
        }
        propose = self.reason.as_deref().into_iter().fold(propose, Propose::reason);
        propose.deliveries(self.deliveries)
    }
}

impl ApplyChoices {
    pub(crate) fn onto<P>(&self, apply: Apply<P>) -> Apply<P> {
        let mut apply = apply.wait(self.patience.wait());
        for (is_set, set) in [
            (self.patience.fence, Apply::fence as fn(_) -> _),
            (self.if_stopped, Apply::if_stopped),
            (self.stay_paused, Apply::stay_paused),
            (self.readers_stopped, Apply::readers_stopped),
        ] {
            apply = if is_set { set(apply) } else { apply };
        }
        apply
    }
}

/// A move that one group can make, and several too.
#[derive(Debug, Clone)]
pub(crate) enum Movement {
    Rewind {
        to: Position,
        rebuild: bool,
    },
    Skip(Position),
    Move(Position),
    Replay {
        from: Position,
        until: Option<Position>,
        key: Option<String>,
        subjects: Vec<String>,
    },
    /// Several groups take back their latest plan.
    Undo(Option<MoveId>),
}

impl Movement {
    pub(crate) fn of_group(&self, group: &Group<Raw>) -> Propose {
        self.narrow(match *self {
            Self::Rewind { to, .. } => group.rewind(to),
            Self::Skip(to) => group.skip(to),
            Self::Move(to) => group.move_to(to),
            Self::Replay { from, .. } => group.replay(from),
            Self::Undo(id) => group.undo(id),
        })
    }

    pub(crate) fn of_groups(&self, groups: &Groups) -> Propose<GroupsPlan> {
        self.narrow(match *self {
            Self::Rewind { to, .. } => groups.rewind(to),
            Self::Skip(to) => groups.skip(to),
            Self::Move(to) => groups.move_to(to),
            Self::Replay { from, .. } => groups.replay(from),
            Self::Undo(_) => groups.undo(),
        })
    }

    fn narrow<P>(&self, propose: Propose<P>) -> Propose<P> {
        match self {
            Self::Rewind { rebuild: true, .. } => propose.rebuild(),
            Self::Replay { until, key, subjects, .. } => {
                let propose =
                    until.iter().copied().fold(propose.subjects(subjects), Propose::until);
                key.iter().fold(propose, Propose::key)
            }
            _ => propose,
        }
    }
}

/// The flags of every command that makes checkups.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct Tolerance {
    /// How long a group, a mirror, an inbox or the upkeep may stand still [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    stalled_after: Option<Duration>,
    /// How long a pause or a cut-over may last [default: 1d]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    forgotten_after: Option<Duration>,
}

impl Tolerance {
    pub(crate) fn over(&self, examine: Examine) -> Examine {
        let examine = self.stalled_after.into_iter().fold(examine, Examine::stalled_after);
        self.forgotten_after.into_iter().fold(examine, Examine::forgotten_after)
    }
}
