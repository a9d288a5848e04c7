//! Showing a plan, asking, and applying it step by step.

use std::path::Path;

use respool::{Code, Plan, Preview, Printable, Raw};
use serde_json::{Value, json};

use crate::choices::ApplyChoices;
use crate::context::{Context, DryRun};
use crate::fault::{Fault, Result};
use crate::output::{self, merged};

#[derive(Debug, clap::Args)]
pub(crate) struct Procedure {
    #[command(flatten)]
    dry_run: DryRun,
    #[command(flatten)]
    choices: ApplyChoices,
}

impl Procedure {
    pub(crate) async fn run(self, context: &Context, plan: Plan) -> Result {
        if plan.refusal().is_some() {
            return show(context, &plan);
        }
        let is_empty = !plan.preview().changes_anything;
        if is_empty && !self.choices.stay_paused {
            show(context, &plan)?;
            output::note("The group stands there already, so nothing has changed.");
            return Ok(());
        }
        if !context.approve(&self.dry_run, &plan, &unapplied(&plan))? {
            return Ok(());
        }

        if is_empty && self.pause_in_place(context, &plan).await? {
            let text = "The group stands there already, and is paused.";
            return context.print(&unapplied(&plan), |_| text.into());
        }

        let preview = plan.preview().clone();
        let applied = self.choices.apply(plan).on_step(output::step).await?;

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

    /// Pauses a group that stands at its target, and says whether it still does once its members
    /// have let go. Whoever asks for the pause relies on it, but an empty move would hide a real
    /// one from `undo`.
    async fn pause_in_place(&self, context: &Context, plan: &Plan) -> Result<bool> {
        let (Preview { stream, group, members, .. }, choices) = (plan.preview(), &self.choices);
        if choices.if_stopped && !members.is_empty() {
            return Ok(false);
        }
        let client = context.client().await?;
        let group = client.stream::<Raw>(stream).group(group);
        group.pause().await?;
        match group.wait_for_pause(choices.patience.wait).await {
            Err(error) if error.code() == Code::StillWorking && choices.patience.fence => Ok(false),
            Err(error) => Err(error.into()),
            Ok(()) => Ok(!client.load_plan(&plan.save()).await?.preview().changes_anything),
        }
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
