//! One plan for several groups, which applies to all of them or to none.

use std::collections::BTreeSet;
use std::fmt;

use futures_util::future::BoxFuture;
use serde::Serialize;

use super::apply::Apply;
use super::impact::{Impact, Move, MoveKind};
use super::plan::Plan;
use super::preview::{Preview, write_notes};
use super::procedure::{Options, Procedure};
use super::propose::Propose;
use super::saved::{self, Saved};
use super::target::Target;
use crate::base::error::{Error, Result};
use crate::base::names::GroupName;
use crate::base::text::Printable;
use crate::db::Store;

/// A previewed move of several groups. It has changed nothing; printing it shows what applying it
/// would do. Each group's part is bound to its preview as a [`Plan`] is.
#[derive(Debug)]
#[must_use = "a plan changes nothing until it is applied"]
pub struct GroupsPlan {
    store: Store,
    plans: Vec<Plan>,
    preview: GroupsPreview,
}

/// A move of several groups as it would be if it were applied now.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct GroupsPreview {
    /// The host and the database.
    pub database: String,
    /// Whether it would change anything for any group.
    pub changes_anything: bool,
    /// The sums of the groups' counts.
    #[serde(flatten)]
    pub totals: Impact,
    /// Each group's part. There is at least one.
    pub groups: Vec<Preview>,
    /// What else the operator should know, apart from each group's notes.
    pub notes: Vec<String>,
}

impl GroupsPlan {
    pub(super) fn new(store: Store, plans: Vec<Plan>, notes: Vec<String>) -> Self {
        let groups: Vec<_> = plans.iter().map(|plan| plan.preview().clone()).collect();
        let preview = GroupsPreview {
            database: store.label(),
            changes_anything: groups.iter().any(|group| group.changes_anything),
            totals: total(groups.iter().map(|group| &group.impact)),
            groups,
            notes,
        };
        Self { store, plans, preview }
    }

    pub(crate) async fn load(store: Store, saved: Vec<Saved>) -> Result<Self> {
        let mut plans = Vec::new();
        for one in saved {
            plans.push(Plan::load(store.clone(), one).await?);
        }
        Ok(Self::new(store, plans, Vec::new()))
    }

    /// What it would do.
    pub fn preview(&self) -> &GroupsPreview {
        &self.preview
    }

    /// The first safety rule by which applying it would be refused, if there is one.
    pub fn refusal(&self) -> Option<&Error> {
        self.plans.iter().find_map(Plan::refusal)
    }

    /// The plan as JSON, to be reviewed and later given to
    /// [`Client::load_groups_plan`](crate::Client::load_groups_plan). It holds no password.
    pub fn save(&self) -> String {
        saved::write_many(self.plans.iter().map(Plan::to_saved).collect())
    }

    /// Stops all its groups, moves them in one transaction, reads that back and resumes them.
    pub fn apply(self) -> Apply<Self> {
        Apply { plan: self, options: Options::default() }
    }
}

fn total<'a>(impacts: impl Iterator<Item = &'a Impact>) -> Impact {
    let mut total = Impact::default();
    impacts.for_each(|impact| total.add(impact));
    total
}

impl IntoFuture for Apply<GroupsPlan> {
    type Output = Result<GroupsApplied>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let Self { plan: GroupsPlan { store, plans, .. }, options } = self;
            let procedure = Procedure { store: &store, plans: &plans, options, is_joint: true };
            let moved = |(plan, record): (&Plan, Move)| GroupMoved {
                stream: plan.name.stream.to_string(),
                group: plan.name.group.to_string(),
                record,
            };
            let groups: Vec<_> = procedure.run().await?.into_iter().map(moved).collect();
            let totals = total(groups.iter().map(|group| &group.record.impact));
            Ok(GroupsApplied { store: store.clone(), totals, groups })
        })
    }
}

/// A move of several groups that has been applied and read back.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct GroupsApplied {
    #[serde(skip)]
    store: Store,
    /// The sums of the final counts.
    #[serde(flatten)]
    pub totals: Impact,
    /// The groups for which it has changed anything.
    pub groups: Vec<GroupMoved>,
}

/// One group's part in such a move.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct GroupMoved {
    /// The stream's name.
    pub stream: String,
    /// The group's name.
    pub group: String,
    /// Its entry in the group's history.
    #[serde(flatten)]
    pub record: Move,
}

impl GroupsApplied {
    /// Plans to move them all back to where they stood before.
    pub fn undo(&self) -> Propose<GroupsPlan> {
        let target = |moved: &GroupMoved| {
            (GroupName::new(&moved.stream, &moved.group), Target::Before(Some(moved.record.id)))
        };
        Propose::of(
            Ok(self.store.clone()),
            MoveKind::Undo,
            self.groups.iter().map(target).collect(),
        )
    }
}

impl GroupsPreview {
    /// What it does, in a few words.
    pub fn action(&self) -> String {
        let count = self.groups.len();
        let subject = format!("{count} group{}", if count == 1 { "" } else { "s" });
        match &self.groups[..] {
            [first, rest @ ..] if rest.iter().all(|other| other.target == first.target) => {
                first.action(&subject)
            }
            [first, ..] if first.kind == MoveKind::Undo => {
                format!("undo the latest move of {subject}")
            }
            [first, ..] => format!("{} for {subject}", first.kind),
            [] => String::new(),
        }
    }

    /// Its own notes, and then each group's, once for all that have it.
    pub fn all_notes(&self) -> Vec<String> {
        let (mut notes, mut seen) = (self.notes.clone(), BTreeSet::new());
        for note in
            self.groups.iter().flat_map(|group| &group.notes).filter(|&note| seen.insert(note))
        {
            let having = self.groups.iter().filter(|group| group.notes.contains(note));
            let names: Vec<_> = having.map(name_of).collect();
            let names =
                if names.len() == self.groups.len() { "all".to_owned() } else { names.join(", ") };
            notes.push(format!("For {names}: {note}"));
        }
        notes
    }
}

fn name_of(group: &Preview) -> String {
    format!("{}/{}", group.stream, group.group)
}

impl fmt::Display for GroupsPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let preview = &self.preview;
        writeln!(f, "Plan: {}", Printable(&preview.action()))?;
        writeln!(f, "  database    {}\n{}", Printable(&preview.database), preview.totals)?;

        let width = preview.groups.iter().map(|group| name_of(group).chars().count()).max();
        let width = width.unwrap_or_default().max("group".len());
        write!(f, "\n  {:width$}", "group")?;
        for column in ["repeat", "skip", "recovered", "cancelled", "effects off", "run again"] {
            write!(f, "{column:>12}")?;
        }
        write!(f, "  members")?;
        for group in &preview.groups {
            let Impact {
                repeat, skip, recovered, cancelled, effects_off, effects_repeated, ..
            } = group.impact;
            write!(f, "\n  {:width$}", Printable(&name_of(group)).to_string())?;
            for count in [repeat, skip, recovered, cancelled, effects_off, effects_repeated] {
                write!(f, "{count:>12}")?;
            }
            write!(f, "  {}", group.members.len())?;
            let versions = group.members.iter().filter_map(|member| member.version.as_deref());
            for version in versions.collect::<BTreeSet<_>>() {
                write!(f, ", version {}", Printable(version))?;
            }
        }
        write_notes(f, &preview.all_notes())
    }
}
