//! Random work and moves between 3 shares and 5, against one record for each message.

use fastrand::Rng;
use futures_util::StreamExt;
use respool::{
    DeadFilter, DeliveryChoice, Draft, Effects, Failure, GroupConfig, Ordering, Position, Share,
    Stream,
};

use super::fixture::{HOUR, Scene, apply, handle_with, messages, on, shares};
use crate::support::{id, indexer};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Unread,
    Retrying,
    Dead,
    Passed,
}

#[derive(Debug, Clone, Default)]
struct Record {
    state: State,
    handled: bool,
    muted: bool,
}

impl Record {
    fn will_arrive(&self) -> bool {
        matches!(self.state, State::Unread | State::Retrying)
    }
}

struct Run {
    scene: Scene,
    random: Rng,
    /// Message N is at index N - 1.
    records: Vec<Record>,
    is_on_new: bool,
}

impl Run {
    fn home(&self) -> Stream<u64> {
        if self.is_on_new { &self.scene.new } else { &self.scene.old }.clone()
    }

    fn count(&self, holds: impl Fn(&Record) -> bool) -> u64 {
        self.records.iter().filter(|record| holds(record)).count() as u64
    }

    async fn produce(&mut self) {
        for _ in 0..3 {
            let keys: Vec<_> = (0..self.random.u8(1..6)).map(|_| self.random.u8(..12)).collect();
            let draft = |&key: &u8| match key {
                0..4 => Draft::new(&0),
                _ => Draft::new(&0).key(key.to_string()),
            };
            let stream = if self.random.bool() { &self.scene.new } else { &self.scene.old };
            stream.produce_batch(keys.iter().map(draft)).await.unwrap();
            self.records.extend(keys.iter().map(|_| Record::default()));
        }
    }

    /// Handles some of what is left, with failures; or all of it, with none.
    async fn work(&mut self, to_the_end: bool) {
        self.scene.execute("UPDATE respool.deliveries SET due_at = NULL").await;
        let fate = |_| match self.random.u8(..10) {
            0 if !to_the_end => State::Dead,
            1 if !to_the_end => State::Retrying,
            _ => State::Passed,
        };
        let fates: Vec<_> = self.records.iter().map(fate).collect();
        let pairs = self.records.iter().zip(&fates);
        let most = pairs.filter(|(r, fate)| r.will_arrive() && **fate == State::Passed).count();
        if most == 0 {
            return;
        }
        let count = if to_the_end { most } else { self.random.usize(1..=most) };
        let outcome = |id: u64| match fates[id as usize - 1] {
            State::Dead => Err(Failure::give_up("hopeless")),
            State::Retrying => Err("broken".into()),
            _ => Ok(()),
        };
        for delivery in handle_with(&self.home(), count as u64, outcome).await {
            let n = delivery.id().get() as usize - 1;
            let record = &mut self.records[n];
            assert_eq!(
                (true, delivery.is_repeat(), delivery.effects_allowed()),
                (record.will_arrive(), record.handled, !record.muted),
                "message {}: {record:?}",
                n + 1
            );
            record.state = fates[n];
            record.handled |= fates[n] == State::Passed;
            record.muted &= fates[n] != State::Passed;
        }
    }

    /// Rewinds or skips some of the shares.
    async fn scatter(&mut self, is_rewind: bool) {
        let (group, log) = (on(&self.home()), messages(&self.home()).await);
        let places = group.status().await.unwrap().shares;
        let first = self.random.usize(..places.len());
        let chosen = places.iter().map(|place| place.share);
        let chosen: Vec<Share> =
            chosen.filter(|s| usize::from(s.get()) == first || self.random.bool()).collect();
        let (target, mutes) = (self.random.u64(1..=log.len() as u64), self.random.u8(..3) > 0);
        let (mut skip, mut recovered) = (0, 0);
        for (message, record) in log.iter().zip(&mut self.records) {
            let (id, share) = (message.id(), message.share());
            let (is_behind, is_below) =
                (id < places[usize::from(share.get())].position, id.get() < target);
            if !chosen.contains(&share) {
                continue;
            } else if is_rewind {
                if !is_below && record.state == State::Passed {
                    record.state = State::Unread;
                    recovered += u64::from(!record.handled);
                }
                record.muted |= mutes && record.handled && record.state != State::Passed;
                record.muted &= mutes || !record.will_arrive();
            } else if is_below
                && (record.will_arrive() || (record.state == State::Dead && !is_behind))
            {
                (record.state, record.muted) = (State::Passed, false);
                skip += u64::from(!record.handled);
            }
        }
        let propose = match (is_rewind, mutes) {
            (true, true) => group.rewind(id(target)).suppress_effects(),
            (true, false) => group.rewind(id(target)).allow_effects(),
            (false, _) => group.skip(id(target)),
        };
        let impact = apply(propose.shares(chosen).deliveries(DeliveryChoice::Keep)).await;
        assert_eq!((impact.skip, impact.recovered), (skip, recovered));
    }

    async fn redrive(&mut self) {
        let letters = on(&self.home()).dead_letters(DeadFilter::default());
        letters.redrive().await.unwrap().apply().await.unwrap();
        let dead = self.records.iter_mut().filter(|record| record.state == State::Dead);
        dead.for_each(|record| record.state = State::Retrying);
    }

    async fn cross(&mut self) {
        let impact =
            if self.is_on_new { self.scene.back().await } else { self.scene.forward().await };
        assert_eq!((impact.skip, impact.recovered), (0, 0));
        self.is_on_new ^= true;
    }

    async fn rewind_and_undo(&self) {
        let group = on(&self.home());
        let (places, log) = (group.status().await.unwrap().shares, messages(&self.home()).await);
        // A dead letter that its share has not reached is outside the rewound span.
        let repeats = log.iter().zip(&self.records).filter(|(message, record)| {
            let is_behind = message.id() < places[usize::from(message.share().get())].position;
            record.handled && (record.state != State::Dead || is_behind)
        });
        let impact = apply(group.rewind(Position::Earliest).allow_effects()).await;
        assert_eq!(impact.repeat, repeats.count() as u64);
        apply(group.undo(None)).await;
    }

    async fn check(&self) {
        let status = on(&self.home()).status().await.unwrap();
        let expected = [State::Unread, State::Retrying, State::Dead]
            .map(|state| self.count(|record| record.state == state));
        assert_eq!([status.unread, status.retrying + status.waiting, status.dead], expected);
    }
}

async fn run(seed: u64) {
    let scene = Scene::with(shares(3), shares(5)).await;
    let config = GroupConfig::default().effects(Effects::OneWay).start(Position::Earliest);
    let config = config.ordering(Ordering::None).backoff(HOUR).max_backoff(HOUR);
    indexer(&scene.old, config.max_attempts(100).outage_after(1000)).await;
    scene.open().await;
    let mut run =
        Run { scene, random: Rng::with_seed(seed), records: Vec::new(), is_on_new: false };
    run.produce().await;
    for step in 0..40 {
        let choice = run.random.u8(..14);
        println!("seed {seed}, step {step}: {choice}");
        match choice {
            0..2 => run.produce().await,
            2..6 => run.work(false).await,
            6..8 => run.scatter(true).await,
            8 => run.scatter(false).await,
            9 => run.redrive().await,
            _ => run.cross().await,
        }
        run.check().await;
    }
    run.cross().await;
    run.rewind_and_undo().await;
    run.check().await;
    run.redrive().await;
    run.work(true).await;
    assert_eq!(run.count(|record| record.state != State::Passed), 0);
    run.check().await;
}

#[tokio::test]
async fn a_whole_place_survives_moves_between_share_counts_that_do_not_divide() {
    // RESPOOL_SEEDS asks for a longer hunt.
    let seeds = std::env::var("RESPOOL_SEEDS").map_or(1, |count| count.parse().unwrap());
    futures_util::stream::iter(0..seeds).for_each_concurrent(3, run).await;
}
