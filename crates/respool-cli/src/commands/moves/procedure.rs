//! Showing a plan, asking, and applying it step by step.

use std::path::Path;
use std::time::Duration;

use respool::{Plan, Printable};
use serde_json::{Value, json};

use crate::context::{Context, DryRun};
use crate::fault::{Fault, Result};
use crate::output::{self, merged};
use crate::values;

#[derive(Debug, clap::Args)]
pub(crate) struct Procedure {
    #[command(flatten)]
    dry_run: DryRun,
    /// How long members have to finish what is in hand
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    wait: Duration,
    /// Cut off members that have not let go by then
    #[arg(long)]
    fence: bool,
    /// Refuse a group that has live members
    #[arg(long)]
    if_stopped: bool,
    /// Leave the group paused
    #[arg(long)]
    stay_paused: bool,
    /// Confirm that the readers of an external group are not running
    #[arg(long)]
    readers_stopped: bool,
}

impl Procedure {
    pub(crate) async fn run(self, context: &Context, plan: Plan) -> Result {
        if plan.refusal().is_some() {
            return show(context, &plan);
        }
        if !plan.preview().changes_anything {
            show(context, &plan)?;
            output::note("The group stands there already, so nothing has changed.");
            return Ok(());
        }
        if !context.approve(&self.dry_run, &plan, &unapplied(&plan))? {
            return Ok(());
        }

        let preview = plan.preview().clone();
        let mut apply = plan.apply().wait(self.wait).on_step(output::step);
        for (is_set, set) in [
            (self.fence, respool::Apply::fence as fn(_) -> _),
            (self.if_stopped, respool::Apply::if_stopped),
            (self.stay_paused, respool::Apply::stay_paused),
            (self.readers_stopped, respool::Apply::readers_stopped),
        ] {
            apply = if is_set { set(apply) } else { apply };
        }
        let applied = apply.await?;

        let record = applied.record();
        let result = merged(&merged(&preview, record), &json!({ "applied": true }));
        context
            .print(&result, |_| format!("\nApplied as move {}:\n{}", record.id, record.impact))?;
        let (stream, group) = (&preview.stream, &preview.group);
        if preview.kind != respool::MoveKind::Cutover {
            output::note(format_args!("Next: respool watch {stream} {group}"));
        }
        Ok(())
    }
}

pub(super) fn save(context: &Context, plan: &Plan, path: &Path) -> Result {
    if plan.refusal().is_none() {
        std::fs::write(path, plan.save()).map_err(|error| Fault::bad_path(path, &error))?;
        let path = path.to_string_lossy();
        output::note(format_args!(
            "Saved, and nothing has changed. Next: respool apply {}",
            Printable(&path)
        ));
    }
    show(context, plan)
}

/// Shows a plan that is not applied, and fails if it could not be.
fn show(context: &Context, plan: &Plan) -> Result {
    let shown = context.print(&unapplied(plan), |_| plan.to_string());
    plan.refusal().map_or(shown, |refusal| Err(refusal.clone().into()))
}

fn unapplied(plan: &Plan) -> Value {
    merged(plan.preview(), &json!({ "applied": false, "refusal": plan.refusal() }))
}
