//! Restart policies as text.

use respool::{Policy, PolicyEntry, Restart};

use crate::output::{duration, label, or_dash, table};

/// A policy in one line.
pub(crate) fn describe(policy: &Policy) -> String {
    let mut text = label(policy.restart);
    if policy.restart != Restart::Newest {
        text += &format!(", margin {} by {}", duration(policy.margin), label(policy.by));
    }
    if let Some(allowance) = policy.allowance {
        text += &format!(", allowance {}", duration(allowance));
    }
    if policy.lossless {
        text += ", lossless";
    }
    text
}

pub(crate) fn list(entries: &[PolicyEntry]) -> String {
    let row = |PolicyEntry { stream, group, policy, .. }: &PolicyEntry| {
        let owner = policy.as_ref().map(|policy| &policy.owner);
        [
            stream.clone(),
            or_dash(group.as_ref()),
            or_dash(policy.as_ref().map(describe)),
            or_dash(owner),
        ]
    };
    table(["STREAM", "GROUP", "RESTART", "OWNER"], entries.iter().map(row))
}
