//! `respool group verify`.

use std::time::{Duration, Instant};

use respool::{Code, Groups};
use serde_json::json;

use crate::context::{Chosen, Context, GroupsArgs};
use crate::fault::{Fault, Result};
use crate::output::merged;

pub(super) async fn verify(context: &Context, names: &GroupsArgs, wait: Duration) -> Result {
    match context.chosen(names).await? {
        Chosen::One(group) => {
            let status = group.verify(wait).await?;
            context.print(&merged(&status, &json!({ "verified": true })), |_| {
                format!("Group {} is caught up, with no unresolved delivery.", group.name())
            })
        }
        Chosen::Many(groups) => verify_all(context, &groups, wait).await,
    }
}

/// Names every group that fails, and not only the first.
async fn verify_all(context: &Context, groups: &Groups, wait: Duration) -> Result {
    let (began, mut verified, mut failures) = (Instant::now(), Vec::new(), Vec::new());
    for group in groups.each() {
        match group.verify(wait.saturating_sub(began.elapsed())).await {
            Err(error) if error.code() == Code::NotVerified => failures.push(error),
            status => verified.push(status?),
        }
    }
    if let Some(first) = failures.first() {
        let causes: Vec<_> = failures.iter().map(respool::Error::cause).collect();
        return Err(Fault { cause: causes.join("; "), ..first.clone().into() });
    }
    context.print(&json!({ "verified": true, "groups": verified }), |_| {
        format!("All {} groups are caught up, with no unresolved delivery.", verified.len())
    })
}
