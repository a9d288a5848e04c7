//! Plans as files.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::binding::{Binding, Scope};
use super::planner::Request;
use super::preview::Preview;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::text::storable;

const FILE_FORMAT: u32 = 1;
const EDITED: &str = "the plan has been edited since it was saved";

/// One group's part of a file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Saved {
    pub(crate) preview: Preview,
    pub(super) binding: Binding,
}

pub(super) fn write_one(plan: Saved) -> String {
    write(json!(plan))
}

pub(super) fn write_many(plans: Vec<Saved>) -> String {
    write(json!({ "groups": plans }))
}

/// `file` has a `preview` and a `binding`, or `groups` of those.
pub(crate) fn write(mut file: Value) -> String {
    file["respool_plan"] = FILE_FORMAT.into();
    file["checksum"] = checksum(&file).into();
    format!("{file:#}\n")
}

/// So that what was reviewed is what is applied. It guards against slips only, and is the same however
/// the JSON is spaced and its fields are ordered.
fn checksum(file: &Value) -> String {
    let mut content =
        file.get("groups").cloned().unwrap_or_else(|| json!([file["preview"], file["binding"]]));
    content.sort_all_objects();
    hex::encode(Sha256::digest(content.to_string()))
}

fn invalid(cause: impl Into<String>) -> Error {
    Error::new(Code::InvalidPlan, cause.into(), "Plan the move and save it again.")
}

/// What `parse` makes of a file that has not been edited.
pub(crate) fn read_with<T>(
    text: &str,
    parse: impl FnOnce(&Value) -> serde_json::Result<T>,
) -> Result<T> {
    // The parser quotes a value of the wrong type, however long it is.
    let unreadable = |error: serde_json::Error| {
        invalid(format!("this is not a saved plan: {}", storable(&error.to_string(), 200)))
    };
    let file: Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(unreadable)?;
    if let Some(format) = file["respool_plan"].as_u64().filter(|&n| n != u64::from(FILE_FORMAT)) {
        let cause = format!("the plan has format {format}, which this version does not read");
        return Err(invalid(cause));
    }
    let Head { respool_plan: format, checksum: stated } =
        Head::deserialize(&file).map_err(unreadable)?;
    let content = parse(&file).map_err(unreadable)?;
    if format != FILE_FORMAT || stated != checksum(&file) {
        return Err(invalid(EDITED));
    }
    Ok(content)
}

/// The plans of a file, of which there is at least one.
pub(crate) fn read(text: &str) -> Result<Vec<Saved>> {
    let plans = read_with(text, |file| match file.get("groups") {
        Some(groups) => Vec::deserialize(groups),
        None => Saved::deserialize(file).map(|plan| vec![plan]),
    })?;
    if plans.is_empty() {
        return Err(invalid(EDITED));
    }
    if plans.iter().any(|plan| names_the_impossible(&plan.binding)) {
        return Err(invalid("the plan names a message or a move that cannot exist"));
    }
    Ok(plans)
}

pub(crate) fn read_one(text: &str) -> Result<Saved> {
    let [plan] = read(text)?.try_into().map_err(|_| {
        Error::new(Code::InvalidPlan, "the plan is for several groups", "Load it as such.")
    })?;
    Ok(plan)
}

#[derive(Deserialize)]
struct Head {
    respool_plan: u32,
    checksum: String,
}

fn names_the_impossible(Binding { request, scope, .. }: &Binding) -> bool {
    let Request { targets, undoes, .. } = request;
    targets.iter().flatten().any(|target| target.get() == 0)
        || undoes.is_some_and(|id| i64::try_from(id.get()).is_err())
        || matches!(scope, Some(Scope::Replay(selection)) if selection.from.len() != targets.len())
}
