//! A group's offsets in Kafka, from its place in the stream.
//!
//! Each partition begins at its first message that the group has yet to handle. Whatever follows on that
//! partition arrives too, handled or not: that is the *overlap*.

use super::{Assessment, Choices, LOOKUP_IDS, Scene, refused};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, Share};
use crate::group::settings::Effects;
use crate::links::kafka::calls::{ShareChange, VisibleByShare};
use crate::links::kafka::link::Direction;
use crate::links::kafka::map::{MapReader, offset_of};
use crate::moves::impact::{Impact, ShareImpact};
use crate::moves::planner::{DeliveryChoice, Facts, ShareFacts};

/// One share's ids, by what they are to the group.
struct Place {
    /// They have to arrive.
    due: IdSet,
    handled: IdSet,
    /// Their effects are done or uncertain.
    spent: IdSet,
    /// Waiting, retrying or dead.
    rows: IdSet,
}

impl Place {
    fn of(share: &ShareFacts, deliveries: DeliveryChoice) -> Self {
        let unread = IdSet::span(share.position, MessageId::END)
            .without(&share.passed)
            .without(&share.rows());
        let rows = share.unresolved();
        let due = if deliveries == DeliveryChoice::Reset { unread.union(&rows) } else { unread };
        Self { due, handled: share.handled.clone(), spent: share.effects.spent(), rows }
    }

    /// As it will be once the members have handled all below `barrier`.
    fn at(self, barrier: MessageId, share: &ShareFacts) -> Self {
        let run = self.due.without(&self.rows).union(&share.pending).within(&IdSet::below(barrier));
        let (handled, spent) = (self.handled.union(&run), self.spent.union(&run));
        Self { due: self.due.without(&run), handled, spent, rows: self.rows.without(&run) }
    }
}

/// What a walk through the map finds.
struct Landing {
    offsets: Vec<u64>,
    impact: Impact,
    /// Each share's rows whose messages arrive in Kafka.
    arriving_rows: Vec<IdSet>,
    /// Messages that arrive though they are not due, and the id after the last that members could mend.
    overlap: u64,
    barrier: Option<MessageId>,
    /// Due messages that have no record, and handled ones that an export has yet to reach.
    lacking: u64,
    ahead: u64,
    /// Due messages whose records Kafka has removed.
    expired: u64,
}

pub(super) async fn assess(
    scene: &mut Scene<'_>,
    choices: &Choices,
    expects_barrier: bool,
) -> Result<Assessment> {
    let Some(captured) = &scene.captured else {
        return scene
            .store
            .group_config(&scene.name)
            .await
            .and(Err(super::stale("the group is new")));
    };
    if captured.facts.status.lives_in.is_some() {
        return Ok(Assessment::default());
    }
    let furthest = |share: &ShareFacts| {
        let last = [share.passed.last(), share.rows().last()].into_iter().flatten().max();
        last.map_or(share.position, |id| share.position.max(id.next()))
    };
    let furthest = captured.facts.shares.iter().map(furthest).fold(captured.facts.floor, Ord::max);
    let furthest = furthest.min(captured.facts.status.head);
    if scene.link.direction == Direction::Export {
        scene.await_link(|link| link.end_id >= furthest).await?;
    }
    let Some(facts) = scene.captured.as_ref().map(|captured| &captured.facts) else {
        unreachable!("it was just there")
    };

    let places = || facts.shares.iter().map(|share| Place::of(share, choices.deliveries));
    let mut landing = walk(scene, facts, &Vec::from_iter(places())).await?;
    let has_workers = !facts.status.members.is_empty() && !facts.status.paused;
    let barrier = landing.barrier.filter(|_| has_workers);
    let mut notes = Vec::new();
    let mut rows: u64 = facts.shares.iter().map(|share| share.unresolved().len()).sum();
    if let Some(barrier) = barrier.filter(|_| expects_barrier) {
        let places: Vec<_> =
            places().zip(&facts.shares).map(|(place, share)| place.at(barrier, share)).collect();
        landing = walk(scene, facts, &places).await?;
        rows = places.iter().map(|place| place.rows.len()).sum();
        notes.push(
            "Its members first go on until all shares stand at one id. The counts are for then."
                .to_owned(),
        );
    } else if let Some(barrier) = landing.barrier.filter(|_| landing.overlap > 0) {
        notes.push(format!(
            "Kafka keeps one offset a partition, so {} messages arrive that are not due. That ends once the group has handled everything below id {barrier}.",
            landing.overlap
        ));
    }
    notes.push("Its consumers in Kafka need isolation.level=read_committed.".to_owned());
    if !facts.status.config.subjects.is_empty() {
        notes.push("In Kafka it gets all subjects. The counts are of its own.".to_owned());
    }

    let changes = (0..).map(Share::new).zip(&facts.shares).zip(&landing.arriving_rows);
    let changes = changes.map(|((share, place), close)| ShareChange {
        share,
        from: place.position,
        to: place.position,
        passed: place.passed.clone(),
        close: close.clone(),
        consumed: IdSet::default(),
        uncertain: IdSet::default(),
    });
    let changes = changes.collect();
    let refusal = refusal(scene, facts, choices, &landing, rows);
    let mut impact = Impact { effects_choice: choices.effects, ..landing.impact };
    impact.kafka = scene.kafka_side(landing.offsets);
    Ok(Assessment { impact, changes, barrier, notes, refusal })
}

async fn walk(scene: &Scene<'_>, facts: &Facts, places: &[Place]) -> Result<Landing> {
    let Scene { store, name, link, .. } = scene;
    let (stream, subjects, head) =
        (&*name.stream, &facts.status.config.subjects, facts.status.head);
    let is_one_way = facts.status.config.effects == Effects::OneWay;
    let first = places
        .iter()
        .flat_map(|place| [place.due.first(), place.rows.first()])
        .flatten()
        .fold(head, Ord::min);
    let at_first = |(share, place): (Share, &ShareFacts)| {
        let (from, to) = (place.position, place.position);
        ShareImpact { share, from, to, unread: 0, repeat: 0, skip: 0, recovered: 0, cancelled: 0 }
    };
    let expired = IdSet::below(facts.floor);
    let mut landing = Landing {
        offsets: Vec::new(),
        impact: Impact {
            shares: (0..).map(Share::new).zip(&facts.shares).map(at_first).collect(),
            ..Impact::default()
        },
        arriving_rows: vec![IdSet::default(); places.len()],
        overlap: 0,
        barrier: None,
        lacking: places
            .iter()
            .map(|place| place.rows.within(&place.due).within(&expired).len())
            .sum(),
        ahead: 0,
        expired: 0,
    };

    let mut first_due = vec![None; scene.topic.partitions.into()];
    let mut map = MapReader::new(store, stream, link.direction, first);
    let mut left = IdSet::span(first.max(facts.floor), head);
    while !left.is_empty() {
        let ids = &left.first_ids(LOOKUP_IDS);
        let by_share = store.call(VisibleByShare { stream, ids, subjects }).await?;
        let mut messages: Vec<_> = by_share
            .into_iter()
            .flat_map(|(share, ids)| ids.into_iter().map(move |id| (id, share)))
            .collect();
        messages.sort_unstable();
        for (id, share) in messages {
            let place = &places[share.index()];
            let is_due = place.due.contains(id);
            let record = if id < link.end_id { map.place_of(id).await? } else { None };
            let has_expired =
                record.is_some_and(|it| it.offset < offset_of(&scene.starts, it.partition));
            landing.expired += u64::from(is_due && has_expired);
            let arrives = match record
                .and_then(|it| Some((first_due.get_mut(usize::from(it.partition))?, it.offset)))
            {
                Some((first, offset)) if is_due => *first.get_or_insert(offset) <= offset,
                Some((first, _)) => first.is_some(),
                None if link.direction == Direction::Export && id >= link.end_id => {
                    landing.ahead += u64::from(!is_due);
                    true
                }
                None => {
                    landing.lacking += u64::from(is_due);
                    false
                }
            };
            if facts.shares[share.index()].pending.contains(id) {
                landing.barrier = Some(id.next());
            }
            if arrives {
                landing.count_arrival(id, share, place, is_one_way);
            }
        }
        left = left.without(ids);
    }

    let impact = &mut landing.impact;
    for ((counts, place), arriving) in
        impact.shares.iter_mut().zip(places).zip(&landing.arriving_rows)
    {
        counts.skip = place.rows.without(arriving).len();
        impact.repeat += counts.repeat;
        impact.recovered += counts.recovered;
        impact.skip += counts.skip;
        impact.deliveries.kept += counts.skip;
        impact.deliveries.reset += arriving.len();
    }
    let ends = link.reached.as_ref().unwrap_or(&link.offsets);
    let offsets = first_due.into_iter().enumerate();
    // A consumer that is given a removed offset goes wherever its own settings say.
    let end_of = |partition| offset_of(ends, partition).max(offset_of(&scene.starts, partition));
    landing.offsets =
        offsets.map(|(partition, first)| first.unwrap_or(end_of(partition))).collect();
    Ok(landing)
}

impl Landing {
    fn count_arrival(&mut self, id: MessageId, share: Share, place: &Place, is_one_way: bool) {
        let (counts, is_row) = (&mut self.impact.shares[share.index()], place.rows.contains(id));
        let is_overlap = !is_row && !place.due.contains(id);
        let repeats_effect = is_one_way && place.spent.contains(id);
        if is_row {
            self.arriving_rows[share.index()].insert(id..id.next());
        }
        counts.unread += u64::from(!is_row && !is_overlap);
        if place.handled.contains(id) {
            counts.repeat += 1;
        } else if is_overlap {
            counts.recovered += 1;
            self.impact.effects_on += u64::from(is_one_way && !repeats_effect);
        }
        self.impact.effects_repeated += u64::from(repeats_effect);
        self.overlap += u64::from(is_overlap);
        if is_overlap || repeats_effect {
            self.barrier = Some(id.next());
        }
    }
}

fn refusal(
    scene: &Scene<'_>,
    facts: &Facts,
    choices: &Choices,
    landing: &Landing,
    rows: u64,
) -> Option<Error> {
    let (name, topic, impact) = (&scene.name, &scene.topic.name, &landing.impact);
    let has_read_on = |(partition, offset): (usize, &Option<u64>)| {
        let before = scene.crossed_at().map_or(0, |before| offset_of(before, partition));
        offset.is_some_and(|offset| offset > before.max(offset_of(&landing.offsets, partition)))
    };
    let (code, cause, next_step) = if let held @ 1.. = facts.status.held {
        return Some(refused(
            format!("{name} has {held} held messages"),
            "Release or dismiss them first.",
        ));
    } else if rows > 0 && choices.deliveries == DeliveryChoice::Block {
        (
            Code::DeliveriesBlock,
            format!(
                "{name} has {rows} waiting, retrying or dead messages, and Kafka has no place for those"
            ),
            "Resolve them first. Or choose to reset them, so that they arrive in Kafka, or to keep them here.",
        )
    } else if landing.ahead > 0 {
        let cause =
            format!("{name} has passed {} messages that the export has not reached", landing.ahead);
        (Code::GroupNotInWindow, cause, "Let the export catch up.")
    } else if landing.lacking > 0 {
        let cause = format!(
            "{name} has {} messages to go for which topic \"{topic}\" has no known record",
            landing.lacking
        );
        (Code::GroupNotInWindow, cause, "Let the group pass them here first.")
    } else if landing.expired > 0 {
        let cause = format!(
            "{name} has {} messages to go that topic \"{topic}\" no longer retains",
            landing.expired
        );
        (Code::TargetExpired, cause, "Let the group pass them here first.")
    } else if scene.committed.iter().enumerate().any(has_read_on) {
        let cause =
            format!("a Kafka group \"{}\" has read further in topic \"{topic}\"", name.group);
        return Some(refused(
            cause,
            "Move the group the other way first, which counts that as done. Or rewind it in Kafka.",
        ));
    } else if let (effects @ 1.., None) =
        (impact.effects_repeated + impact.effects_on, choices.effects)
    {
        (
            Code::EffectsUndecided,
            format!(
                "{name} has one-way effects, and would get {effects} messages in Kafka that it must not act on"
            ),
            "Move it while its members run, so that they can reach a barrier first. Or allow those effects.",
        )
    } else {
        return None;
    };
    Some(Error::new(code, cause, next_step))
}
