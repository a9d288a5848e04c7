//! Finding the id to which each share moves. This is all that sets the kinds of move apart.

use jiff::Timestamp;

use super::binding::{AsOf, Crossing, Scope};
use super::calls::{FindNamed, LowestSince};
use super::impact::{Move, MoveKind};
use super::planner::Facts;
use super::replay::{Narrowing, Selection};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, MoveId, Share};
use crate::base::names::GroupName;
use crate::db::Store;
use crate::links::hooks::Placement;
use crate::log::calls::{Locate, LocateByDistance};
use crate::log::draft::check_key;
use crate::log::locate::locate;
use crate::log::position::Position;
use crate::log::subject::check_patterns;

/// Gaps and a start lie between planned moves, but never many in a row.
const MOVES_TO_SEARCH: u32 = 1000;
const MAX_NAMED: usize = 10_000;
const NAMED_IN_WORDS: usize = 20;

#[derive(Debug, Clone)]
pub(crate) enum Target {
    Position(Position),
    EachShare(Vec<(Share, MessageId)>),
    Messages(Vec<MessageId>),
    /// Where the group stood before that move, or before the latest.
    Before(Option<MoveId>),
    /// In the other stream of the window that replaces the named one.
    OtherStream {
        place: Placement,
        is_back: bool,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Found {
    /// One for each share; `None` leaves it alone.
    pub(crate) ids: Vec<Option<MessageId>>,
    pub(crate) undoes: Option<MoveId>,
    pub(crate) as_of: Option<AsOf>,
    pub(crate) crossing: Option<Crossing>,
    pub(crate) named: Vec<IdSet>,
    pub(crate) scope: Option<Scope>,
    pub(crate) description: String,
    pub(crate) notes: Vec<String>,
}

/// Captures the group's place, and finds the target from there.
pub(crate) async fn find(
    store: &Store,
    name: &GroupName,
    kind: MoveKind,
    target: Target,
    only: Option<&[Share]>,
) -> Result<(Facts, Found)> {
    let undone = match target {
        Target::Before(id) => Some(move_to_undo(store, name, id).await?),
        _ => None,
    };
    let undoes = undone.as_ref().map(|undone| undone.id);
    let facts = store.capture(name, undoes).await?;
    let target = match target {
        Target::Position(position) => Target::Position(position.fixed(facts.status.time)),
        other => other,
    };
    let as_of = match target {
        Target::Position(Position::AsOf(time)) if kind != MoveKind::Skip => Some(time),
        _ => None,
    };
    only.into_iter().flatten().try_for_each(|&share| check_share(&facts, share))?;
    let is_chosen = |n: usize| only.is_none_or(|only| only.iter().any(|share| share.index() == n));
    let positions: Vec<_> = (facts.shares.iter().enumerate())
        .map(|(n, share)| is_chosen(n).then_some(share.position))
        .collect();

    let mut found = Found { undoes, ..Found::default() };
    match (target, undone) {
        (Target::Position(position), _) => {
            let finder = Finder { store, name, kind, facts: &facts, positions: &positions };
            found.ids = finder.ids(position, &mut found.notes).await?;
            found.description = position.to_string();
        }
        (Target::EachShare(given), _) => {
            found.ids = each_share(&facts, given)?;
            found.description = "the given positions".to_owned();
        }
        (Target::Messages(ids), _) => {
            found.ids = vec![None; positions.len()];
            (found.named, found.description) = named(store, name, &facts, ids).await?;
            found.scope = Some(Scope::Named);
        }
        (_, Some(undone)) if undone.kind == MoveKind::Replay => {
            found.ids = vec![None; positions.len()];
            found.description = format!("the rest of replay {}", undone.id);
            found.scope = Some(Scope::RestOfReplay);
        }
        (_, undone) => {
            for undone in undone.iter() {
                found.ids =
                    each_share(&facts, undone.impact.shares.iter().map(|s| (s.share, s.from)))?;
                found.description =
                    format!("its place before move {} ({})", undone.id, undone.kind);
                if undone.id != facts.latest_move {
                    found.notes.push(format!(
                        "Move {} is later, and is overridden too.",
                        facts.latest_move
                    ));
                }
            }
        }
    }
    if found.scope.is_some() && (only.is_some() || facts.status.config.external.is_some()) {
        let cause = "only whole groups with members can have single messages passed over";
        return Err(Error::new(Code::InvalidSetting, cause, "Name no share, or move a position."));
    }
    found.ids.iter_mut().zip(&positions).for_each(|(id, chosen)| *id = chosen.and(*id));
    check_single_position(&facts, &found.ids)?;
    let rows = facts.shares.iter().zip(&found.ids).map(|(share, &id)| share.last_row_below(id?));
    found.as_of = as_of.map(|time| AsOf { time, rows: rows.collect() });
    Ok((facts, found))
}

/// Makes the span of a replay from the target of a rewind.
pub(crate) async fn narrow(
    store: &Store,
    name: &GroupName,
    facts: &Facts,
    found: &mut Found,
    Narrowing { until, key, subjects }: Narrowing,
) -> Result<()> {
    key.as_deref().map_or(Ok(()), check_key)?;
    check_patterns(&subjects)?;
    if facts.status.config.external.is_some() {
        let cause = format!("{name} reads by itself, so nothing can deliver to it");
        return Err(Error::new(Code::GroupIsExternal, cause, "Rewind it, or read the span."));
    }
    let (stream, head) = (&name.stream, facts.status.head);
    let until = match until {
        None => head,
        Some(Position::Id(id)) => id.min(head),
        Some(other) => locate(store, stream, &store.bounds(stream).await?, other).await?.min(head),
    };
    // Where a group stood is not known beforehand, so that is no slip.
    let first = found.ids.iter().flatten().min().filter(|_| found.as_of.is_none());
    if first.is_some_and(|&first| until < first) {
        let cause = "the replay would end before it begins";
        return Err(Error::new(Code::InvalidPosition, cause, "Check which position is which."));
    }
    let from = std::mem::replace(&mut found.ids, vec![None; facts.shares.len()]);
    let selection = Selection { from, until, key, subjects };
    found.description = match &selection.key {
        Some(key) => selection.in_words().replacen("one key", &format!("key {key:?}"), 1),
        None => selection.in_words(),
    };
    found.scope = Some(Scope::Replay(selection));
    Ok(())
}

/// The ids by share, and in words.
async fn named(
    store: &Store,
    name: &GroupName,
    facts: &Facts,
    mut ids: Vec<MessageId>,
) -> Result<(Vec<IdSet>, String)> {
    ids.sort_unstable();
    ids.dedup();
    if !(1..=MAX_NAMED).contains(&ids.len()) {
        return Err(Error::invalid_setting("a skip names 1 to 10,000 messages"));
    }
    let mut wanted = IdSet::default();
    let given = ids.iter().filter(|id| (1..facts.status.head.get()).contains(&id.get()));
    given.for_each(|&id| wanted.insert(id..id.next()));
    let by_share = store.call(FindNamed { name, ids: &wanted }).await?;
    if let Some(id) = ids.iter().find(|&&id| !by_share.iter().any(|share| share.contains(id))) {
        let cause = format!("stream \"{}\" holds no message {id}", name.stream);
        return Err(Error::new(Code::InvalidPosition, cause, "Check the id."));
    }
    let shown: Vec<_> = ids.iter().take(NAMED_IN_WORDS).map(MessageId::to_string).collect();
    let words = match ids.len() {
        1 => format!("message {}", shown[0]),
        2..=NAMED_IN_WORDS => format!("messages {}", shown.join(", ")),
        count => format!("messages {} and {} more", shown.join(", "), count - NAMED_IN_WORDS),
    };
    Ok((by_share, words))
}

async fn move_to_undo(store: &Store, name: &GroupName, id: Option<MoveId>) -> Result<Move> {
    let moves = store.history(name, None, MOVES_TO_SEARCH).await?;
    let mut planned = moves.iter().filter(|found| found.kind.was_planned());
    let undone = id.or(planned.clone().next().map(|latest| latest.id));
    if planned.any(|found| found.kind == MoveKind::Cutover && Some(found.id) >= undone) {
        let cause = format!("an undo cannot take {name} back across a cut-over");
        return Err(Error::new(
            Code::WindowRefused,
            cause,
            "Move the group back to the old stream, or rewind.",
        ));
    }
    let is_later = |found: &&Move| undone.is_some_and(|undone| found.id >= undone);
    if moves.iter().filter(is_later).any(|found| found.kind == MoveKind::Subjects) {
        let cause = format!("an undo cannot take {name} back across a change of its subjects");
        return Err(Error::new(Code::UnknownMove, cause, "Change them back, or rewind."));
    }
    let replay_of = |undo: &Move| undo.undoes.filter(|_| undo.impact.selection.is_some());
    if let Some(replay) = moves.iter().find(|found| Some(found.id) == undone).and_then(replay_of) {
        let cause = format!("the move to undo has called off replay {replay} of {name}");
        return Err(Error::new(Code::UnknownMove, cause, "Replay again, or name an earlier move."));
    }
    let moves = if id.is_some() { store.history(name, id, 1).await? } else { moves };
    let mut planned = moves.into_iter().filter(|found| found.kind.was_planned());
    planned.find(|found| id.is_none_or(|id| id == found.id)).ok_or_else(|| {
        let which = id.map(|id| format!(" {id}")).unwrap_or_default();
        let next_step = "See the group's history. Only a move of its positions can be undone.";
        Error::new(Code::UnknownMove, format!("{name} has no move{which} to undo"), next_step)
    })
}

fn check_share(facts: &Facts, share: Share) -> Result<()> {
    if share.index() < facts.shares.len() {
        return Ok(());
    }
    let next_step = format!("Choose from 0 to {}.", facts.shares.len() - 1);
    Err(Error::new(Code::InvalidPosition, format!("the stream has no share {share}"), next_step))
}

fn each_share(
    facts: &Facts,
    given: impl IntoIterator<Item = (Share, MessageId)>,
) -> Result<Vec<Option<MessageId>>> {
    let head = facts.status.head;
    let mut ids = vec![None; facts.shares.len()];
    for (share, id) in given {
        check_share(facts, share)?;
        if ids[share.index()].replace(id).is_some() {
            let cause = format!("share {share} is given twice");
            return Err(Error::new(Code::InvalidPosition, cause, "Give each share once."));
        }
        if id.get() == 0 || id > head {
            let cause =
                format!("share {share} is given the id {id}, which the stream does not have");
            return Err(Error::new(
                Code::InvalidPosition,
                cause,
                format!("Choose from 1 to {head}."),
            ));
        }
    }
    Ok(ids)
}

fn has_single_position(facts: &Facts) -> bool {
    facts.status.config.external.as_ref().is_some_and(|table| table.share_column.is_none())
}

fn check_single_position(facts: &Facts, ids: &[Option<MessageId>]) -> Result<()> {
    if !has_single_position(facts) || ids.windows(2).all(|pair| pair[0] == pair[1]) {
        return Ok(());
    }
    let cause = "the group's table holds one position for all shares";
    Err(Error::new(Code::InvalidPosition, cause, "Move all shares to the same id."))
}

struct Finder<'a> {
    store: &'a Store,
    name: &'a GroupName,
    kind: MoveKind,
    facts: &'a Facts,
    /// Those of the shares that are to move.
    positions: &'a [Option<MessageId>],
}

impl Finder<'_> {
    async fn ids(
        &self,
        position: Position,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Option<MessageId>>> {
        let (store, stream) = (self.store, &self.name.stream);
        let id = match position {
            Position::Earliest => self.facts.floor,
            Position::Head => self.facts.status.head,
            Position::Id(id) => store.locate_id(stream, id).await?,
            Position::AtTime(time) if time > self.facts.status.time => {
                if matches!(self.kind, MoveKind::Rewind | MoveKind::Replay) {
                    notes.push(format!("{time} is in the future, so there is nothing to rewind."));
                    return Ok(vec![None; self.positions.len()]);
                }
                notes.push(format!("{time} is in the future, so the target is the head."));
                self.facts.status.head
            }
            Position::AtTime(time) => {
                let id = store.call(Locate { stream, id: None, time: Some(time) }).await?;
                notes.extend(self.as_of_hint(time, id).await?);
                id
            }
            Position::AsOf(time) if time > self.facts.status.time => {
                notes.push(format!("{time} is in the future, so nothing has been handled since."));
                return Ok(vec![None; self.positions.len()]);
            }
            Position::AsOf(time) => return self.as_of(time).await,
            Position::Ago(_) | Position::AsOfAgo(_) => unreachable!("`find` has fixed the time"),
            Position::Back(count) => return self.by_distance(count, -1, Ord::min).await,
            Position::Forward(count) => return self.by_distance(count, 1, Ord::max).await,
        };
        // The stream may have grown since the capture.
        Ok(vec![Some(id.min(self.facts.status.head)); self.positions.len()])
    }

    async fn as_of(&self, time: Timestamp) -> Result<Vec<Option<MessageId>>> {
        let mut ids = self.store.call(LowestSince { name: self.name, time }).await?;
        if has_single_position(self.facts) {
            let lowest = ids.iter().flatten().min().copied();
            ids.fill(lowest);
        }
        // A share that has handled nothing since may do so before the stop.
        let or_position = |(id, position): (Option<_>, &Option<_>)| match self.kind {
            MoveKind::Skip => id,
            _ => id.into_iter().chain(*position).min(),
        };
        Ok(ids.into_iter().zip(self.positions).map(or_position).collect())
    }

    async fn as_of_hint(&self, time: Timestamp, id: MessageId) -> Result<Option<String>> {
        if self.kind == MoveKind::Skip {
            return Ok(None);
        }
        let lowest = self.store.call(LowestSince { name: self.name, time }).await?;
        let chosen =
            lowest.into_iter().zip(self.positions).filter_map(|(id, chosen)| chosen.and(id));
        Ok(chosen.min().filter(|&lowest| lowest < id).map(|lowest| {
            format!(
                "The group has handled older messages since then, from id {lowest}. \
                 To repeat those too, use as-of:{time}."
            )
        }))
    }

    /// `clamp` keeps a share that lies on the far side of the id from going the wrong way.
    async fn by_distance(
        &self,
        count: u64,
        direction: i64,
        clamp: fn(MessageId, MessageId) -> MessageId,
    ) -> Result<Vec<Option<MessageId>>> {
        if count == 0 || self.positions.iter().all(Option::is_none) {
            return Ok(self.positions.to_vec());
        }
        let distance = i64::try_from(count).unwrap_or(i64::MAX) * direction;
        let id = self
            .store
            .call(LocateByDistance {
                stream: &self.name.stream,
                positions: self.positions,
                distance,
                subjects: &self.facts.status.config.subjects,
            })
            .await?;
        let id = id.min(self.facts.status.head);
        Ok(self.positions.iter().map(|position| position.map(|from| clamp(from, id))).collect())
    }
}
