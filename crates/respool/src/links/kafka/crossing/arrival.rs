//! A group's place in the stream, from its offsets in Kafka.

use super::{Assessment, LOOKUP_IDS, Scene, refused};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, Share};
use crate::group::settings::Effects;
use crate::links::kafka::calls::{
    ExportedBefore, FindNamesake, KafkaHistory, MapBelow, ShareChange, WithinLostReach,
};
use crate::links::kafka::copy::export::position::stored_position;
use crate::links::kafka::groups;
use crate::links::kafka::link::Direction;
use crate::links::kafka::map::{MapReader, is_below, offset_of};
use crate::moves::impact::ShareImpact;
use crate::moves::planner::ShareFacts;

/// The most ranges that a group's place may have.
const MAX_RANGES: usize = 500_000;
/// How many of the group's moves in Kafka are looked at.
const MAX_MOVES: i32 = 1000;

/// The stream's ids, by what the Kafka group has done with their records.
struct Sorted {
    /// It has gone past them since the latest crossing.
    behind: IdSet,
    /// Most of those, but not what a move in Kafka has skipped. And what such a move has taken back.
    consumed: IdSet,
    /// Kafka would still deliver them.
    unread: IdSet,
    /// All that have a record.
    mapped: IdSet,
}

pub(super) async fn assess(scene: &mut Scene<'_>) -> Result<Assessment> {
    let offsets: Vec<_> = scene
        .committed
        .iter()
        .zip(&scene.starts)
        .map(|(offset, &start)| offset.unwrap_or(start))
        .collect();
    let mut assessment = Assessment::default();
    assessment.impact.kafka = scene.kafka_side(offsets.clone());

    let is_here =
        scene.captured.as_ref().is_some_and(|captured| captured.facts.status.lives_in.is_none());
    let has_gone_on = |(partition, offset): (usize, &Option<u64>)| {
        offset.is_some_and(|offset| {
            scene.crossed_at().is_none_or(|before| offset > offset_of(before, partition))
        })
    };
    if is_here && !scene.committed.iter().enumerate().any(has_gone_on) {
        return Ok(assessment);
    } else if scene.committed.iter().all(Option::is_none) {
        let (group, topic) = (&scene.name.group, &scene.topic.name);
        let cause = format!("Kafka has no offsets of a group \"{group}\" on topic \"{topic}\"");
        let next_step = match scene.captured {
            Some(_) => {
                "Kafka forgets an idle group. If it has, delete the group here, and create it with a start of your choice."
            }
            None => {
                "Check its name. Kafka forgets the offsets of a group that has been empty for long."
            }
        };
        return Err(Error::new(Code::UnknownGroup, cause, next_step));
    }
    let (topic_id, group) = (scene.topic.id.as_str(), &*scene.name.group);
    let reads = scene.store.call(FindNamesake { topic_id, group }).await?.reads;
    if let Some(other) = reads
        .filter(|other| **other != *scene.name.stream && scene.link.direction == Direction::Import)
    {
        let cause = format!("Kafka's group \"{group}\" has already crossed to stream \"{other}\"");
        return Err(refused(cause, "Take it back to Kafka from there first."));
    }
    let unknown = scene.committed.iter().enumerate().filter(|(_, offset)| offset.is_none());
    let unknown: Vec<_> = unknown.map(|(partition, _)| partition.to_string()).collect();
    if !unknown.is_empty() {
        let partitions = unknown.join(", ");
        assessment.notes.push(format!(
            "It has committed nothing on partitions {partitions}, so all that Kafka has there is unread."
        ));
    }

    assessment.refusal = await_link(scene, &offsets).await?;
    if assessment.refusal.is_none() {
        let sorted = sort(scene, &offsets).await?;
        place(scene, &sorted, &mut assessment).await?;
    }
    Ok(assessment)
}

/// The refusal if the map does not reach as far as the group has read.
async fn await_link(scene: &mut Scene<'_>, offsets: &[u64]) -> Result<Option<Error>> {
    let direction = scene.link.direction;
    let has_caught_up = if direction == Direction::Import {
        scene
            .await_link(|link| !is_below(link.reached.as_deref().unwrap_or_default(), offsets))
            .await?
    } else {
        let stored = stored_position(scene.remote, &scene.topic, &scene.link).await?;
        let is_current = |link: &super::LinkState| {
            link.term == link.stream_term
                && stored.as_ref().is_none_or(|(note, _)| link.end_id >= note.next_id)
        };
        scene.await_link(is_current).await?
    };
    let (cause, next_step) = if !has_caught_up {
        (
            format!("the Kafka group may have read what the {direction} has not dealt with"),
            "Let that catch up first.",
        )
    } else if scene.link.blind_to.as_ref().is_some_and(|bound| is_below(offsets, bound)) {
        let cause =
            "the Kafka group has not passed the records of a lost primary or an earlier link";
        (cause.to_owned(), "Let it catch up in Kafka first.")
    } else {
        return Ok(None);
    };
    Ok(Some(Error::new(Code::GroupNotInWindow, cause, next_step)))
}

/// What the Kafka group has done on one partition since the latest crossing.
struct Past {
    consumed: IdSet,
    /// Nothing has happened below this offset. Before a first crossing, all below it is consumed.
    lowest: u64,
}

/// From the group's `offsets`, and the record of its moves in Kafka.
async fn pasts(scene: &Scene<'_>, offsets: &[u64]) -> Result<Vec<Past>> {
    let (topic_id, group) = (scene.topic.id.as_str(), &*scene.name.group);
    let history = KafkaHistory { topic_id, group, up_to: None, limit: MAX_MOVES };
    let mut moves = scene.store.call(history).await?;
    moves.retain(|one| one.is_applied && !one.has_crossed_since);

    let of_partition = |(partition, &offset): (usize, &u64)| {
        let before = scene.crossed_at().map(|before| offset_of(before, partition));
        let moved = moves.iter().filter_map(|one| one.record.impact.shares.get(partition));
        let turns = moved.map(|moved| moved.from.min(moved.to).get());
        let lowest = turns.chain(before).fold(offset, Ord::min);
        let mut consumed = groups::handled(moves.first(), partition, offset);
        if let Some(before) = before.map(MessageId::new) {
            // Below the crossing, only what it has read again after a rewind.
            let again = IdSet::span(MessageId::new(lowest), MessageId::new(offset));
            consumed = consumed.without(&IdSet::below(before).without(&again));
        }
        Past { consumed, lowest }
    };
    Ok(offsets.iter().enumerate().map(of_partition).collect())
}

async fn sort(scene: &Scene<'_>, offsets: &[u64]) -> Result<Sorted> {
    let Scene { store, name, link, .. } = scene;
    let (stream, direction, before) = (&*name.stream, link.direction, scene.crossed_at());
    let pasts = pasts(scene, offsets).await?;
    let lowest: Vec<_> = pasts.iter().map(|past| past.lowest).collect();
    let start = store.call(MapBelow { stream, direction, offsets: &lowest }).await?;

    let behind = if before.is_none() { start.ids.clone() } else { IdSet::default() };
    let mut sorted =
        Sorted { consumed: behind.clone(), behind, unread: IdSet::default(), mapped: start.ids };
    let mut reader = MapReader::new(store, stream, direction, start.end_id);
    while let Some((id, place)) = reader.next_below(link.end_id).await? {
        sorted.mapped.insert(id..id.next());
        if place.offset >= offset_of(offsets, place.partition) {
            sorted.unread.insert(id..id.next());
        } else if before.is_none_or(|before| place.offset >= offset_of(before, place.partition)) {
            sorted.behind.insert(id..id.next());
        }
        let past = pasts.get(usize::from(place.partition));
        if past.is_some_and(|past| past.consumed.contains(MessageId::new(place.offset))) {
            sorted.consumed.insert(id..id.next());
        }
        check_ranges(sorted.unread.ranges().len().max(sorted.mapped.ranges().len()))?;
    }
    if is_below(offsets, &start.begins) || sorted.unread.first().is_some_and(|id| id < link.floor) {
        let cause =
            format!("the Kafka group has not read records that stream \"{stream}\" does not hold");
        let next_step = "Let it catch up in Kafka, or skip those records there.";
        return Err(Error::new(Code::TargetExpired, cause, next_step));
    }
    if link.blind_to.is_some() {
        // A lost primary has exported what the map lacks, and the group has passed that.
        let unmapped = IdSet::span(link.first_id, link.end_id).without(&sorted.mapped);
        let unmapped = unmapped.union(&store.call(ExportedBefore { stream }).await?);
        sorted.behind = sorted.behind.union(&unmapped);
        sorted.consumed = sorted.consumed.union(&unmapped);
    }
    Ok(sorted)
}

fn check_ranges(count: usize) -> Result<()> {
    if count <= MAX_RANGES {
        return Ok(());
    }
    let cause = format!(
        "the group's partitions stand so far apart that its place takes over {MAX_RANGES} ranges"
    );
    Err(refused(cause, "Let its slowest partitions catch up."))
}

/// `ids` as one set a share. Each spans the other shares' ids, so that it has few ranges.
async fn by_share(scene: &Scene<'_>, ids: &IdSet) -> Result<Vec<IdSet>> {
    let shares = usize::from(scene.link.config.shares);
    let (Some(first), Some(last)) = (ids.ranges().next(), ids.last()) else {
        return Ok(vec![IdSet::default(); shares]);
    };
    let mut sets = vec![IdSet::span(first.start, first.end); shares];
    // On each share, the id after its last message.
    let mut next = vec![first.end; shares];
    let mut left = IdSet::span(first.end, last.next());
    while !left.is_empty() {
        let part = left.first_ids(LOOKUP_IDS);
        let mut messages = Vec::from_iter(scene.store.shares_of(&scene.name.stream, &part).await?);
        messages.sort_unstable();
        for (id, share) in messages {
            if ids.contains(id) {
                sets[share.index()].insert(next[share.index()]..id.next());
            }
            next[share.index()] = id.next();
        }
        check_ranges(sets.iter().map(|set| set.ranges().len()).sum())?;
        left = left.without(&part);
    }
    Ok(sets)
}

async fn place(scene: &Scene<'_>, sorted: &Sorted, assessment: &mut Assessment) -> Result<()> {
    let Scene { store, name, link, captured, .. } = scene;
    let head = store.bounds(&name.stream).await?.head;
    let new = ShareFacts::plain(link.floor, IdSet::default());
    let is_fresh = captured.as_ref().is_none_or(|captured| captured.is_fresh);

    let status = captured.as_ref().map(|captured| &captured.facts.status);
    let subjects = status.map_or(&[][..], |status| &status.config.subjects);
    let doubtful = match status.is_some_and(|status| status.lives_in.is_none()) {
        true => IdSet::default(),
        false => store.call(WithinLostReach { name, direction: link.direction }).await?,
    };
    let behind = by_share(scene, &sorted.behind).await?;
    let consumed = match sorted.consumed == sorted.behind {
        true => behind.clone(),
        false => by_share(scene, &sorted.consumed).await?,
    };

    let mut spans = Vec::new();
    for ((share, behind), consumed) in (0..).map(Share::new).zip(behind).zip(consumed) {
        let here = captured.as_ref().map_or(&new, |captured| &captured.facts.shares[share.index()]);
        let mut gone = IdSet::below(here.position).union(&here.passed);
        // Its start has decided nothing about what Kafka has for it.
        if is_fresh {
            gone = gone.without(&sorted.unread);
        }
        let close = here.unresolved().within(&sorted.consumed);
        let left_open = here.rows().without(&close);
        let dropped = sorted.unread.within(&gone).without(&left_open);

        let gone = gone.union(&behind).union(&IdSet::below(link.floor));
        let to = gone.ranges().next().map_or(link.floor, |range| range.end.min(head));
        let passed = gone.without(&IdSet::below(to)).without(&left_open);
        let unread = IdSet::span(to, head).without(&passed).without(&left_open);
        let uncertain = unread.union(&left_open).within(&doubtful).without(&consumed);
        let counted = [
            unread.clone(),
            unread.within(&here.handled.union(&consumed)),
            dropped.without(&here.handled),
            dropped.within(&here.handled),
            consumed.without(&here.handled),
            unread.within(&consumed),
            unread.within(&uncertain),
        ];
        spans.extend(counted.map(|ids| (share, ids)));
        assessment.impact.deliveries.skipped += close.len();
        assessment.changes.push(ShareChange {
            share,
            from: here.position,
            to,
            passed,
            close,
            consumed,
            uncertain,
        });
    }

    let measured = store.measure(&name.stream, &spans, subjects).await?;
    let counts: Vec<_> = measured.spans.iter().map(|span| span.count).collect();
    let (impact, mut consumed, mut left, mut doubted) = (&mut assessment.impact, 0, 0, 0);
    let is_one_way = status.is_some_and(|status| status.config.effects == Effects::OneWay);
    for (change, &[unread, repeat, skip, cancelled, done, again, uncertain]) in
        assessment.changes.iter().zip(counts.as_chunks().0)
    {
        let ShareChange { share, from, to, .. } = *change;
        impact.add_share(ShareImpact {
            share,
            from,
            to,
            unread,
            repeat,
            skip,
            recovered: 0,
            cancelled,
        });
        if is_one_way {
            impact.effects_off += again + uncertain;
            impact.held += uncertain;
        }
        (consumed, left, doubted) = (consumed + done, left + unread, doubted + uncertain);
    }
    assessment.notes.push(format!(
        "It has consumed {consumed} messages in Kafka, which count as done. {left} are left."
    ));
    if doubted > 0 {
        assessment.notes.push(format!(
            "It may have come in before, on a primary that was lost. So {doubted} messages are uncertain."
        ));
    }
    if link.direction == Direction::Export {
        assessment
            .notes
            .push("What others have produced to the topic is not in the stream.".to_owned());
    }
    Ok(())
}
