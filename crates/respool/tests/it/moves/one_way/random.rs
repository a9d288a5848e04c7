//! Random bad days, with the choices that the manual advises. No mail may ever go out twice, and
//! in the end each has gone out once.

use fastrand::Rng;
use respool::{Code, DeadFilter, Failure, Position};

use super::*;
use crate::links::standby::fixture::apply;
use crate::support::id;

const STEPS: usize = 40;

struct Run {
    /// Its `primary` is the database that takes messages just now.
    pair: Pair,
    random: Rng,
    outbox: Outbox,
    produced: u64,
    /// Whether the standby has been copied to since the last failover.
    is_mirrored: bool,
    has_failed_over: bool,
}

#[tokio::test]
async fn no_sequence_of_moves_failovers_and_recoveries_mails_twice_or_never() {
    // `RESPOOL_SEEDS=500` looks further.
    let seeds = std::env::var("RESPOOL_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let pair = Pair::with(StreamConfig::default().shares(3)).await;
        let restart = [Restart::SuppressEffects, Restart::Early][seed as usize % 2];
        pair.group("mailer", one_way().outage_after(0), policy(restart)).await;
        let (random, outbox) = (Rng::with_seed(seed), Outbox::default());
        let mut run =
            Run { pair, random, outbox, produced: 0, is_mirrored: false, has_failed_over: false };
        for _ in 0..STEPS {
            run = run.step().await;
            let sent = run.outbox.sent();
            assert!(sent.is_sorted_by(|a, b| a < b), "a second mail: {sent:?}");
        }
        run.finish().await;
    }
}

impl Run {
    fn mailer(&self) -> Group<u64> {
        mailer_of(&self.pair.primary)
    }

    async fn step(mut self) -> Self {
        match self.random.u8(..20) {
            0..4 => self.produce().await,
            4..9 => self.consume().await,
            9 => self.redrive().await,
            10..13 => self.move_group().await,
            13..15 => self.recover().await,
            15..18 if self.is_mirrored => return self.fail_over().await,
            _ => {
                println!("mirror");
                self.pair.mirror().await;
                self.is_mirrored = true;
            }
        }
        self
    }

    async fn produce(&mut self) {
        let first = self.produced + 1;
        self.produced += self.random.u64(1..10);
        println!("produce {first} to {}", self.produced);
        produce(&self.pair.orders, first..=self.produced).await;
    }

    /// Handles a few messages, and gives up on some before their mail.
    async fn consume(&mut self) {
        let (count, hopeless) = (self.random.u64(1..15), self.random.u64(..20));
        let handler = |delivery: Delivery<u64>| {
            let is_sound = *delivery.payload() % 20 != hopeless;
            println!(
                "got {} as {}: sound {is_sound}, effects {}",
                delivery.payload(),
                delivery.id(),
                delivery.effects_allowed()
            );
            if is_sound {
                self.outbox.send(&delivery);
            }
            async move { if is_sound { Ok(()) } else { Err(Failure::give_up("hopeless")) } }
        };
        soon(self.mailer().consume(handler).max_messages(count).until_idle()).await.unwrap();
    }

    async fn redrive(&self) {
        println!("redrive");
        let dead = self.mailer().dead_letters(DeadFilter::default());
        dead.redrive().await.unwrap().apply().await.unwrap();
    }

    async fn move_group(&mut self) {
        let (mailer, head) = (self.mailer(), self.pair.orders.status().await.unwrap().head);
        let to = id(self.random.u64(1..=head.get()));
        let (what, propose) = match self.random.u8(..5) {
            0 => ("skip", mailer.skip(to)),
            1 => ("undo", mailer.undo(None).suppress_effects()),
            2 => ("rebuild", mailer.rewind(to).rebuild()),
            _ => ("rewind", mailer.rewind(to).suppress_effects()),
        };
        println!("{what} {to}");
        match propose.await {
            Ok(plan) => drop(soon(plan.apply()).await.unwrap()),
            Err(error) => assert_eq!(error.code(), Code::UnknownMove, "{error}"),
        }
    }

    async fn fail_over(mut self) -> Self {
        let is_planned = self.random.u8(..4) == 0;
        println!("fail over, planned: {is_planned}");
        apply(if is_planned { self.pair.planned() } else { self.pair.unplanned() }).await;
        Self { pair: self.pair.reversed(), is_mirrored: false, has_failed_over: true, ..self }
    }

    async fn recover(&self) {
        if self.has_failed_over {
            let Pair { primary, standby, .. } = &self.pair;
            let both = primary.client.reconcile(Some(&standby.client)).await.unwrap();
            println!("{:?}", soon(both.recover()).await.unwrap());
        }
    }

    /// No member has crashed, so the old primaries' evidence leaves nothing to a person.
    async fn finish(self) {
        let mailer = self.mailer();
        self.recover().await;
        self.redrive().await;
        carry_out(mailer.rewind(Position::Earliest).suppress_effects()).await;
        self.outbox.work(&mailer).await;
        assert_eq!(held(&mailer).await, [0; 0]);
        self.outbox.has_each_once(1..=self.produced);
    }
}
