//! Planning a replay, and planning to call one off. Neither moves a position, so the planner keeps
//! the group's place as it is, and the counts of the replay come on top.

use serde::{Deserialize, Serialize};

use super::assess::{Assessment, refusal, within_stream};
use super::calls::{MeasureSelected, TimesOf};
use super::effects::EffectsChoice;
use super::impact::Impact;
use super::planner::{Facts, Request, ShareFacts};
use crate::base::error::Result;
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, Share};
use crate::base::names::GroupName;
use crate::db::Store;
use crate::group::settings::Effects;
use crate::log::calls::{Measure, RefuseExpired, Span};
use crate::log::position::Position;

/// How a replay is narrowed, as it was asked for.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Narrowing {
    pub(crate) until: Option<Position>,
    pub(crate) key: Option<String>,
    pub(crate) subjects: Vec<String>,
}

/// The messages to replay, with the span fixed to ids.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Selection {
    /// One for each share; `None` leaves it out.
    pub(crate) from: Vec<Option<MessageId>>,
    pub(crate) until: MessageId,
    pub(crate) key: Option<String>,
    pub(crate) subjects: Vec<String>,
}

impl Selection {
    /// For the record, and so without the key.
    pub(crate) fn in_words(&self) -> String {
        let from = self.from.iter().flatten().min().unwrap_or(&self.until);
        let mut words = format!("id:{from} up to id:{}", self.until);
        if self.key.is_some() {
            words += " of one key";
        }
        if !self.subjects.is_empty() {
            words += &format!(" with subject {}", self.subjects.join(" or "));
        }
        words
    }
}

/// What the database needs to carry a replay out.
#[derive(Debug, Serialize)]
pub(crate) struct NewReplay {
    ids: Vec<IdSet>,
    key: Option<String>,
    subjects: Vec<String>,
    allows_effects: bool,
    repeats: u64,
    recovered: u64,
}

/// One share's part of the span, by what becomes of it.
struct Parts {
    /// The first two are replayed.
    handled: IdSet,
    never_handled: IdSet,
    /// Of those, in a one-way group: done or uncertain, and uncertain.
    spent: IdSet,
    uncertain: IdSet,
    /// These are left as they are.
    unread: IdSet,
    rows: IdSet,
}

impl Parts {
    const COUNT: usize = 6;

    fn of(place: &ShareFacts, span: &IdSet, is_one_way: bool) -> Self {
        let rows = place.rows().within(span);
        let reached = IdSet::below(place.position).union(&place.passed);
        let chosen = span.within(&reached).without(&rows);
        let guarded = if is_one_way { chosen.clone() } else { IdSet::default() };
        Self {
            handled: chosen.within(&place.handled),
            never_handled: chosen.without(&place.handled),
            spent: guarded.within(&place.effects.spent()),
            uncertain: guarded.within(&place.effects.uncertain()),
            unread: span.without(&reached).without(&rows),
            rows,
        }
    }

    fn sets(&self) -> [&IdSet; Self::COUNT] {
        [&self.handled, &self.never_handled, &self.spent, &self.uncertain, &self.unread, &self.rows]
    }
}

pub(super) async fn assess_start(
    store: &Store,
    name: &GroupName,
    (facts, request): (&Facts, &Request),
    selection: &Selection,
) -> Result<Assessment> {
    let is_one_way = facts.status.config.effects == Effects::OneWay;
    let allows_effects = request.effects == Some(EffectsChoice::Allow);
    let mut parts = Vec::new();
    for (place, from) in facts.shares.iter().zip(&selection.from) {
        if from.is_some_and(|from| from <= place.expired_id) {
            store.call(RefuseExpired { stream: &name.stream }).await?;
        }
        let span = from.map(|from| IdSet::span(from, selection.until)).unwrap_or_default();
        parts.push(Parts::of(place, &span, is_one_way));
    }
    let spans: Vec<_> = ((0..).map(Share::new).zip(&parts))
        .flat_map(|(share, parts)| parts.sets().map(|ids| (share, ids.clone())))
        .collect();
    let Selection { key, subjects, .. } = selection;
    let measure =
        MeasureSelected { name, spans: &Span::all(&spans), key: key.as_deref(), subjects };
    let measured = store.call(measure).await?;
    let by_share = measured.as_chunks::<{ Parts::COUNT }>().0;
    let [repeats, recovered, spent, uncertain, unread, rows] =
        std::array::from_fn(|part| by_share.iter().map(|share| share[part].count).sum::<u64>());

    let mut assessment = within_stream(store, name, facts, request).await?;
    let impact = &mut assessment.impact;
    if repeats + recovered == 0 {
        *impact = Impact::default();
    }
    let effects_off = if allows_effects { 0 } else { spent };
    impact.add(&Impact {
        repeat: repeats,
        recovered,
        effects_off,
        held: if allows_effects { 0 } else { uncertain },
        effects_on: if is_one_way { repeats + recovered - effects_off } else { 0 },
        effects_repeated: spent - effects_off,
        ..Impact::default()
    });
    for (share, [handled, never_handled, ..]) in impact.shares.iter_mut().zip(by_share) {
        share.repeat += handled.count;
        share.recovered += never_handled.count;
    }
    let replayed = || by_share.iter().flat_map(|share| &share[..2]);
    let bound = |pick: fn(&Measure) -> Option<MessageId>| replayed().filter_map(pick);
    (impact.first_id, impact.last_id) =
        (bound(|it| it.first_id).min(), bound(|it| it.last_id).max());
    let ends = [impact.first_id, impact.last_id];
    [impact.first_time, impact.last_time] =
        store.call(TimesOf { stream: &name.stream, ids: &ends }).await?;

    // Only what lies between a share's first and last match is searched again.
    let ids = parts.iter().zip(by_share).map(|(parts, share)| {
        let first = share[..2].iter().filter_map(|it| it.first_id).min();
        let last = share[..2].iter().filter_map(|it| it.last_id).max();
        let between = first.zip(last).map(|(first, last)| IdSet::span(first, last.next()));
        parts.handled.union(&parts.never_handled).within(&between.unwrap_or_default())
    });
    let (key, subjects) = (key.clone(), subjects.clone());
    assessment.refusal = refusal(name, facts, request, impact, spent);
    assessment.changes_anything = repeats + recovered > 0;
    assessment.own_notes = notes(assessment.changes_anything, unread, rows);
    assessment.replay =
        Some(NewReplay { ids: ids.collect(), key, subjects, allows_effects, repeats, recovered });
    Ok(assessment)
}

fn notes(replays_any: bool, unread: u64, rows: u64) -> Vec<String> {
    let mut notes = Vec::new();
    if replays_any {
        notes.push("They keep their order within a key, but come after its newer messages.".into());
    }
    if unread > 0 {
        notes.push(format!("{unread} of the span are unread, and arrive once in their turn."));
    }
    if rows > 0 {
        notes.push(format!(
            "{rows} of the span are waiting, retrying, dead or discarded, and stay so."
        ));
    }
    notes
}

pub(super) async fn assess_end(
    store: &Store,
    name: &GroupName,
    (facts, request): (&Facts, &Request),
) -> Result<Assessment> {
    let is_under_way = facts.status.replay.as_ref().map(|replay| replay.move_id) == request.undoes;
    let named = facts.shares.iter().filter(|_| is_under_way).map(|share| share.replayed.clone());
    let request = Request { named: named.collect(), ..request.clone() };
    let mut assessment = within_stream(store, name, facts, &request).await?;
    assessment.changes_anything = is_under_way;
    if is_under_way {
        assessment.impact.cancelled += facts.unfed_repeats;
        assessment.impact.skip += facts.unfed_others;
        if facts.unfed_repeats + facts.unfed_others > 0 {
            // Those are only of the page that is out.
            let impact = &mut assessment.impact;
            (impact.first_id, impact.last_id, impact.first_time, impact.last_time) =
                Default::default();
        }
    } else {
        assessment.own_notes.push("That replay has ended, so there is nothing to call off.".into());
    }
    Ok(assessment)
}
