//! A plan is bound to its preview, in memory and as a file.

use respool::{Code, DeliveryChoice, GroupConfig, Position, StreamConfig};
use serde_json::Value;

use super::fixture::*;
use crate::support::{consume_all, id, indexer, produce};

#[tokio::test]
async fn another_move_makes_a_plan_stale() {
    let scene = Scene::caught_up(20).await;
    let plan = scene.group.rewind(id(1)).await.unwrap();
    let saved = plan.save();
    let other = apply(scene.group.rewind(id(11))).await;

    let loaded = scene.db.client.load_plan(&saved).await;
    for error in [plan.apply().await.unwrap_err(), loaded.unwrap_err()] {
        assert_eq!(error.code(), Code::PlanStale);
        assert!(error.cause().contains(&format!("move {}", other.id)), "{error}");
    }
    assert_eq!(scene.rest().await, all(11..=20));
}

#[tokio::test]
async fn a_plan_that_would_now_skip_more_is_stale() {
    let scene = Scene::new(20).await;
    scene.handle_with(9, giving_up(&[5])).await;
    let plan = scene.group.skip(Position::Head).await.unwrap();
    scene.redrive().await;

    let error = plan.apply().await.unwrap_err();
    assert_eq!(error.code(), Code::PlanStale);
    assert!(error.cause().contains("11 messages, not 10"), "{error}");
}

#[tokio::test]
async fn a_skip_to_the_head_spares_what_was_produced_after_its_preview() {
    let scene = Scene::new(20).await;
    let plan = scene.group.skip(Position::Head).await.unwrap();
    produce(&scene.orders, 21..=30).await;
    scene.handle(5).await;

    assert_eq!(plan.apply().await.unwrap().record().impact.skip, 15);
    assert_eq!(scene.rest().await, all(21..=30));
}

#[tokio::test]
async fn a_saved_plan_keeps_its_choices_and_gets_new_counts() {
    let scene = Scene::with(30, StreamConfig::default(), one_way()).await;
    scene.handle_with(19, giving_up(&[15])).await;
    let rewind = scene.group.rewind(id(11)).suppress_effects().deliveries(DeliveryChoice::Keep);
    let saved = rewind.reason("größer").await.unwrap().save();
    scene.handle(5).await;

    let plan = scene.db.client.load_plan(&saved).await.unwrap();
    assert_eq!(plan.preview().impact.repeat, 14);
    assert_eq!(plan.apply().await.unwrap().record().reason.as_deref(), Some("größer"));
    assert_eq!(those(&consume_all(&scene.group).await, |d| !d.effects_allowed()).len(), 14);
    assert_eq!(scene.dead().await, [15]);
}

#[tokio::test]
async fn a_file_may_be_reformatted_but_not_edited() {
    let scene = Scene::caught_up(20).await;
    let saved = scene.group.rewind(id(11)).await.unwrap().save();
    let json: Value = serde_json::from_str(&saved).unwrap();
    for same in [json.to_string(), format!("\u{feff}{}", saved.replace('\n', "\r\n"))] {
        assert_eq!(scene.db.client.load_plan(&same).await.unwrap().preview().impact.repeat, 10);
    }

    let edited = |pointer: &str, value: Value| {
        let mut json = json.clone();
        *json.pointer_mut(pointer).unwrap() = value;
        json.to_string()
    };
    for (file, cause) in [
        (edited("/binding/request/targets/0", 1.into()), "edited"),
        (edited("/preview/shares/0/to", 1.into()), "edited"),
        (edited("/preview/group", "mailer".into()), "edited"),
        (edited("/respool_plan", 2.into()), "format 2"),
        (saved[..saved.len() / 2].to_owned(), "not a saved plan"),
        (json["preview"].to_string(), "not a saved plan"),
        (String::new(), "not a saved plan"),
        ("[".repeat(100_000), "not a saved plan"),
    ] {
        let error = scene.db.client.load_plan(&file).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidPlan);
        assert!(error.cause().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_plan_does_not_apply_to_a_namesake() {
    let elsewhere = Scene::caught_up(20).await;
    for count in [0, 20] {
        let scene = Scene::caught_up(count).await;
        let saved = scene.group.move_to(id(1)).await.unwrap().save();
        scene.group.delete().await.unwrap();
        indexer(&scene.orders, GroupConfig::default()).await;

        for client in [&scene.db.client, &elsewhere.db.client] {
            assert_eq!(client.load_plan(&saved).await.unwrap_err().code(), Code::PlanStale);
        }
    }
}
