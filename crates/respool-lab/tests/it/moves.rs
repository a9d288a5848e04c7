//! A move reaches every live member, and nobody restarts a process.

use std::collections::BTreeMap;

use respool::{GroupConfig, MessageId, Position};

use crate::stage::{Event, Stage};

#[tokio::test]
async fn a_rewind_under_traffic_repeats_exactly_the_recorded_span_on_every_share() {
    let stage = Stage::new(GroupConfig::default()).await;
    let actors = ["a", "b", "c"].map(|name| stage.actor(name, "--concurrency 4 --work-ms 2"));
    stage.is_divided_among(3).await;
    stage.produce(600).await;
    stage.verify().await;
    let applied = stage
        .under_traffic(20, async {
            stage.has_started(&actors[0], 400).await;
            let plan = stage.group.rewind(Position::Id(MessageId::new(301))).await.unwrap();
            let applied = plan.apply().await.unwrap();
            stage.has_started(&actors[0], 800).await;
            applied
        })
        .await;
    stage.verify().await;
    for actor in actors {
        actor.stop().await;
    }

    let mut arrivals = BTreeMap::<_, Vec<bool>>::new();
    for entry in stage.entries(Event::Started) {
        arrivals.entry((entry.share, entry.id)).or_default().push(entry.repeat);
    }
    assert_eq!(arrivals.len() as u64, stage.produced());
    let impact = &applied.record().impact;
    assert_eq!(impact.shares.len(), 8);
    for share in &impact.shares {
        let (number, span) = (share.share.get(), share.to.get()..share.from.get());
        let mut repeats = 0;
        for (&(_, id), flags) in arrivals.range((number, 0)..(number + 1, 0)) {
            let expected = if span.contains(&id) { &[false, true][..] } else { &[false] };
            assert_eq!(flags, expected, "message {id} of {share:?}");
            assert_eq!(span.contains(&id), (301..share.from.get()).contains(&id));
            repeats += flags.len() as u64 - 1;
        }
        assert!(repeats > 0 && repeats == share.repeat, "{repeats} repeats on {share:?}");
    }
    assert_eq!(stage.group.history(1).await.unwrap()[0].repeated, impact.repeat);
}
