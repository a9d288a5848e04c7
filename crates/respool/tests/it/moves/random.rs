//! Random steps on a real group and on the model, which have to agree on every count and flag.

use fastrand::Rng;
use respool::{
    Code, DeliveryChoice, Impact, MoveId, MoveKind, Position, Propose, Share, StreamConfig,
};

use super::fixture::*;
use super::model::{KEPT, Model, Outcome, Request, Row, SKIPPED};
use crate::support::{consume_all, id, produce};

const SHARES: usize = 3;
const STEPS: usize = 60;

struct Past {
    id: MoveId,
    before: Model,
    repeated: u64,
}

struct Run {
    scene: Scene,
    random: Rng,
    model: Model,
    moves: Vec<Past>,
}

#[tokio::test]
async fn random_steps_agree_with_the_model() {
    // `RESPOOL_SEEDS=500` looks further.
    let seeds = std::env::var("RESPOOL_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let stream = StreamConfig::default().shares(SHARES as u16);
        let scene = Scene::with(0, stream, one_way()).await;
        let model = Model { positions: vec![1; SHARES], ..Model::default() };
        let mut run = Run { scene, random: Rng::with_seed(seed), model, moves: Vec::new() };
        run.produce().await;
        for _ in 0..STEPS {
            match run.random.u8(..20) {
                0..3 => run.produce().await,
                3..9 => run.consume().await,
                9 => run.redrive().await,
                _ => run.move_group().await,
            }
            run.compare().await;
        }
        run.redrive().await;
        for delivery in consume_all(&run.scene.group).await {
            run.take(&delivery, true);
        }
        assert_eq!(run.due(), all([]));
        run.compare().await;
    }
}

impl Run {
    fn due(&self) -> Vec<u64> {
        all(self.model.messages.iter().filter(|m| self.model.will_arrive(m)).map(|m| m.id))
    }

    async fn produce(&mut self) {
        let head = self.model.head();
        produce(&self.scene.orders, head..head + self.random.u64(1..12)).await;
        let mut log = self.scene.orders.read(id(head)).await.unwrap();
        while let Some(message) = log.next().await.unwrap() {
            self.model.produce(usize::from(message.share().get()));
        }
    }

    async fn consume(&mut self) {
        let due = self.due();
        let hopeless = all(due.iter().copied().filter(|_| self.random.u8(..5) == 0));
        let count = self.random.usize(..=due.len() - hopeless.len()) as u64;
        println!("consume {count}, giving up on {hopeless:?}");
        for delivery in self.scene.handle_with(count, giving_up(&hopeless)).await {
            self.take(&delivery, !hopeless.contains(delivery.payload()));
        }
    }

    fn take(&mut self, delivery: &respool::Delivery<u64>, succeeds: bool) {
        let model = &self.model;
        let message = &model.messages[*delivery.payload() as usize - 1];
        assert!(model.will_arrive(message), "{message:?}");
        let passed_over = (model.messages[..message.id as usize - 1].iter())
            .find(|m| m.share == message.share && m.row.is_none() && model.is_unread(m));
        assert_eq!(passed_over, None);
        let flags = (delivery.is_repeat(), delivery.effects_allowed());
        assert_eq!(flags, (message.handled, !message.muted), "{message:?}");
        if let Some(latest) = self.moves.last_mut() {
            latest.repeated += u64::from(succeeds && message.handled);
        }
        self.model.run(message.id, succeeds);
    }

    async fn redrive(&mut self) {
        println!("redrive");
        let dead = self.model.messages.iter_mut().filter(|m| m.row == Some(Row::Dead));
        let count = dead.map(|message| message.row = Some(Row::Open)).count();
        assert_eq!(self.scene.redrive().await, count as u64);
    }

    async fn compare(&mut self) {
        let status = self.scene.group.status().await.unwrap();
        for (n, share) in status.shares.iter().enumerate() {
            let own = || self.model.messages.iter().filter(|message| message.share == n);
            let rows = |row| own().filter(|m| m.row == row).count() as u64;
            let unread = own().filter(|m| m.row.is_none() && self.model.is_unread(m)).count();
            assert_eq!(
                (share.unread, share.retrying + share.waiting, share.dead),
                (unread as u64, rows(Some(Row::Open)), rows(Some(Row::Dead)))
            );
            // A member may or may not have passed the rows that lie ahead of it.
            assert!(share.position.get() >= self.model.positions[n]);
            self.model.positions[n] = share.position.get();
        }
        let repeated = all(self.scene.history().await.iter().rev().map(|record| record.repeated));
        assert_eq!(repeated, all(self.moves.iter().map(|past| past.repeated)));
    }

    /// A position, and the id that it means for each share.
    fn choose_position(&mut self, chosen: &[bool]) -> (Position, Vec<u64>) {
        let model = &self.model;
        let own = model.messages.iter().filter(|message| chosen[message.share]);
        let count = self.random.usize(1..10);
        match self.random.u8(..8) {
            0 => (Position::Earliest, vec![1; SHARES]),
            1 => (Position::Head, vec![model.head(); SHARES]),
            2 => {
                let last_to_stay = own.rev().filter(|m| !model.is_unread(m)).nth(count);
                let to = last_to_stay.map_or(1, |message| message.id + 1);
                (Position::Back(count as u64), all(model.positions.iter().map(|&at| at.min(to))))
            }
            3 => {
                let last_to_go = own.filter(|m| model.is_unread(m)).nth(count - 1);
                let to = last_to_go.map_or(model.head(), |message| message.id + 1);
                (Position::Forward(count as u64), all(model.positions.iter().map(|&at| at.max(to))))
            }
            _ => {
                let to = self.random.u64(1..=model.head());
                (id(to), vec![to; SHARES])
            }
        }
    }

    fn choose_move(&mut self) -> (Propose, Request) {
        let left_out = self.random.usize(..4 * SHARES);
        let chosen: Vec<_> = (0..SHARES).map(|share| share != left_out).collect();
        let (position, mut targets) = self.choose_position(&chosen);
        let (group, number, mut undoes) = (&self.scene.group, self.moves.len(), None);
        let (kind, propose) = match self.random.u8(..9) {
            0..3 if number > 0 => {
                let undone = number - 1 - self.random.usize(..6).saturating_sub(3).min(number - 1);
                let Past { id, before, .. } = &self.moves[undone];
                (targets, undoes) = (before.positions.clone(), Some((undone, before.clone())));
                (MoveKind::Undo, group.undo(*id))
            }
            0..6 => (MoveKind::Rewind, group.rewind(position)),
            6..8 => (MoveKind::Skip, group.skip(position)),
            _ => (MoveKind::Move, group.move_to(position)),
        };
        let suppress = [None, None, Some(true), Some(true), Some(false)][self.random.usize(..5)];
        let propose = match suppress {
            Some(true) => propose.suppress_effects(),
            Some(false) => propose.allow_effects(),
            None => propose,
        };
        let deliveries = match self.random.u8(..8) {
            0 => DeliveryChoice::Block,
            1..4 => DeliveryChoice::Keep,
            _ => DeliveryChoice::Reset,
        };
        let shares = (0..SHARES).filter(|&n| chosen[n]).map(|n| Share::new(n as u16));
        let propose = propose.deliveries(deliveries).shares(shares);
        let targets = targets.into_iter().zip(chosen).map(|(id, is)| is.then_some(id)).collect();
        println!(
            "{kind} {:?} to {targets:?}, {suppress:?}, {deliveries:?}",
            undoes.as_ref().map(|u| u.0)
        );
        (propose, Request { kind, targets, suppress, deliveries, number, undoes })
    }

    async fn move_group(&mut self) {
        let (propose, request) = self.choose_move();
        let (after, outcome) = self.model.moved(&request);
        let plan = propose.await.unwrap();
        let previewed = plan.preview().impact.clone();
        if plan.preview().changes_anything {
            check(&previewed, &self.model, &after, &outcome);
        } else {
            assert_eq!((&after, counts(&previewed)), (&self.model, (0, 0, 0)));
        }

        let blocking_rows = outcome.rows[KEPT] + outcome.rows[SKIPPED];
        let is_blocked = request.deliveries == DeliveryChoice::Block && blocking_rows > 0;
        let refusal = (outcome.is_undecided.then_some(Code::EffectsUndecided))
            .or(is_blocked.then_some(Code::DeliveriesBlock));
        let applied = plan.apply().await;
        assert_eq!(applied.as_ref().err().map(respool::Error::code), refusal, "{applied:?}");
        if let Ok(applied) = applied {
            assert_eq!(applied.record().impact, previewed);
            let before = std::mem::replace(&mut self.model, after);
            self.moves.push(Past { id: applied.record().id, before, repeated: 0 });
        }
    }
}

fn check(impact: &Impact, before: &Model, after: &Model, outcome: &Outcome) {
    let Outcome { repeat, skip, recovered, cancelled, effects_off, revived, rows, .. } = outcome;
    let length = |ids: &Vec<u64>| ids.len() as u64;
    assert_eq!(counts(impact), [repeat, skip, recovered].map(length).into(), "{outcome:?}");
    assert_eq!(
        [impact.cancelled, impact.effects_off, impact.effects_on, impact.effects_repeated],
        [cancelled, effects_off, &outcome.effects_on, &outcome.effects_repeated].map(length),
        "{outcome:?}"
    );
    let affected = || [repeat, skip, recovered, cancelled, revived].into_iter().flatten().copied();
    assert_eq!(span(impact), affected().min().zip(affected().max()), "{outcome:?}");
    let found = impact.deliveries;
    assert_eq!([found.reset, found.kept, found.skipped, found.reopened], *rows);

    assert_eq!(impact.shares.len(), SHARES);
    for (n, share) in impact.shares.iter().enumerate() {
        let is_own = |id: &&u64| before.messages[**id as usize - 1].share == n;
        let own = [repeat, skip, recovered].map(|ids| ids.iter().filter(is_own).count() as u64);
        assert_eq!([share.repeat, share.skip, share.recovered], own);
        assert_eq!((share.from.get(), share.to.get()), (before.positions[n], after.positions[n]));
    }
}
