//! `respool group pause` and `resume`.

use std::time::{Duration, Instant};

use respool::{Group, Raw};
use serde_json::json;

use crate::context::{Chosen, Context, GroupsArgs};
use crate::fault::Result;

pub(super) async fn pause(context: &Context, names: &GroupsArgs, wait: Duration) -> Result {
    let chosen = context.chosen(names).await?;
    let groups = match &chosen {
        Chosen::One(group) => group.pause().await.map(|()| vec![group.clone()])?,
        Chosen::Many(groups) => groups.pause().await.map(|()| groups.each())?,
    };
    let began = Instant::now();
    for group in groups {
        group.wait_for_pause(wait.saturating_sub(began.elapsed())).await?;
    }
    report(context, &chosen, true)
}

pub(super) async fn resume(context: &Context, names: &GroupsArgs) -> Result {
    let chosen = context.chosen(names).await?;
    match &chosen {
        Chosen::One(group) => group.resume().await?,
        Chosen::Many(groups) => groups.resume().await?,
    }
    report(context, &chosen, false)
}

fn report(context: &Context, chosen: &Chosen, paused: bool) -> Result {
    let verb = if paused { "Paused" } else { "Resumed" };
    let groups = match chosen {
        Chosen::One(group) => {
            return context.print(&json!({ "paused": paused }), |_| {
                format!("{verb} group {}.", group.name())
            });
        }
        Chosen::Many(groups) => groups.each(),
    };
    let as_json =
        |group: &Group<Raw>| json!({ "stream": group.stream_name(), "group": group.name() });
    let result =
        json!({ "paused": paused, "groups": groups.iter().map(as_json).collect::<Vec<_>>() });
    let names: Vec<_> =
        groups.iter().map(|group| format!("{}/{}", group.stream_name(), group.name())).collect();
    context.print(&result, |_| format!("{verb} {}.", names.join(", ")))
}
