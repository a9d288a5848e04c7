//! Whatever happens to a saved plan, it is the same plan or an error.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use respool::Code;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::fixture::Scene;
use crate::support::samples::samples;
use crate::support::{id, soon};

#[tokio::test]
async fn a_mistyped_file_is_the_same_plan_or_is_refused() {
    let scene = Scene::caught_up(20).await;
    let plan = scene.group.rewind(id(11)).await.unwrap();
    let saved = plan.save();
    for (at, dropped, typed) in samples(100, (any::<Index>(), 0..3_usize, r#"[ ,:"{}09e\\é]{0,2}"#))
    {
        let (before, after) = saved.split_at(at.index(saved.len()));
        let file = format!("{before}{typed}{}", after.get(dropped..).unwrap_or_default());
        match scene.db.client.load_plan(&file).await {
            Ok(loaded) => assert_eq!(json!(loaded.preview().impact), json!(plan.preview().impact)),
            Err(error) => assert_eq!(error.code(), Code::InvalidPlan, "{file}: {error}"),
        }
    }

    let long = json!({ "respool_plan": "x".repeat(100_000) }).to_string();
    assert!(scene.db.client.load_plan(&long).await.unwrap_err().cause().len() < 300);
}

fn pointers(value: &Value, path: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(name, child)| (name.clone(), child)).collect(),
        Value::Array(items) => items.iter().take(1).map(|child| ("0".to_owned(), child)).collect(),
        _ => Vec::new(),
    };
    let below =
        children.iter().flat_map(|(name, child)| pointers(child, &format!("{path}/{name}")));
    below.chain([path.to_owned()]).collect()
}

/// The checksum is no secret, so a script may write a plan that respool never would.
#[tokio::test]
async fn a_rewritten_file_with_a_fitting_checksum_skips_no_more_than_it_says() {
    let scene = Scene::caught_up(20).await;
    let saved = scene.group.rewind(id(11)).await.unwrap().save();
    let saved: Value = serde_json::from_str(&saved).unwrap();
    let values = json!([null, 0, 1, -1, i64::MAX, u64::MAX, true, "", "\u{0}", [], [0], {}]);
    let edits = (
        select(pointers(&saved["binding"], "/binding")),
        select(values.as_array().unwrap().clone()),
    );
    let mut loaded = 0;
    let impossible = [("targets/0", 0), ("undoes", u64::MAX)]
        .map(|(field, number)| (format!("/binding/request/{field}"), json!(number)));
    for (pointer, value) in samples(60, edits).into_iter().chain(impossible) {
        let mut file = saved.clone();
        *file.pointer_mut(&pointer).unwrap() = value.clone();
        file.sort_all_objects();
        let summed = json!([file["preview"], file["binding"]]).to_string();
        file["checksum"] = hex::encode(Sha256::digest(summed)).into();
        match soon(scene.db.client.load_plan(&file.to_string())).await {
            Ok(plan) => {
                assert_eq!(plan.preview().impact.skip, 0, "{pointer} = {value}");
                loaded += 1;
            }
            Err(error) => assert!(
                [Code::InvalidPlan, Code::PlanStale].contains(&error.code()),
                "{pointer} = {value}: {error}"
            ),
        }
    }
    assert!(loaded > 0, "no checksum fitted");
}
