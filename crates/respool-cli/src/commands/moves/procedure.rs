//! Showing a plan, asking, and applying it step by step.

use std::path::Path;

use respool::{Code, GroupsPlan, Plan, Preview, Printable, Raw, kafka};
use serde::Serialize;
use serde_json::{Value, json};

use crate::choices::ApplyChoices;
use crate::context::{Context, DryRun};
use crate::fault::{Fault, Result};
use crate::output::{self, merged};
use crate::views;

#[derive(Debug, clap::Args)]
pub(crate) struct Procedure {
    #[command(flatten)]
    dry_run: DryRun,
    #[command(flatten)]
    choices: ApplyChoices,
}

impl Procedure {
    pub(crate) async fn run(self, context: &Context, plan: Plan) -> Result {
        let shown = Shown::from(&plan);
        if shown.refusal.is_some() {
            return shown.print(context);
        }
        let is_empty = !plan.preview().changes_anything;
        if is_empty && !self.choices.stay_paused {
            shown.print(context)?;
            output::note(match plan.preview().impact.selection {
                Some(_) => "That concerns no message, so nothing has changed.",
                None => "The group stands there already, so nothing has changed.",
            });
            return Ok(());
        }
        if !context.approve(&self.dry_run, &shown.text, &shown.json)? {
            return Ok(());
        }

        if is_empty && self.pause_in_place(context, &plan).await? {
            let text = "The group stands there already, and is paused.";
            return context.print(&shown.json, |_| text.into());
        }

        let preview = plan.preview().clone();
        let applied = self.choices.onto(plan.apply()).on_step(output::step).await?;

        print_applied(context, &preview, applied.record())?;
        let (stream, group) = (&preview.stream, &preview.group);
        if preview.kind != respool::MoveKind::Cutover {
            output::note(format_args!("Next: respool watch {stream} {group}"));
        }
        Ok(())
    }

    pub(crate) async fn run_with_kafka(self, context: &Context, plan: kafka::Plan) -> Result {
        let (shown, preview) = (Shown::from(&plan), plan.preview().clone());
        if shown.refusal.is_some() || !preview.changes_anything {
            shown.print(context)?;
            output::note("The group stands there already, so nothing has changed.");
            return Ok(());
        }
        if !context.approve(&self.dry_run, &shown.text, &shown.json)? {
            return Ok(());
        }
        // Nothing makes members in Kafka leave, so they are waited for only on request.
        let wait =
            self.choices.patience.wait.filter(|_| !self.choices.if_stopped).unwrap_or_default();
        let record =
            self.choices.onto(plan.apply()).wait_for_kafka(wait).on_step(output::step).await?;
        print_applied(context, &preview, &record)?;
        output::note(match preview.kind {
            respool::MoveKind::Cutover => "Next: start the group's consumers on its new side.",
            _ => "Next: start the group's consumers, and follow them with `respool watch --kafka`.",
        });
        Ok(())
    }

    pub(crate) async fn run_for_groups(self, context: &Context, plan: GroupsPlan) -> Result {
        let (shown, preview) = (Shown::from(&plan), plan.preview().clone());
        if shown.refusal.is_some() {
            return shown.print(context);
        }
        if !preview.changes_anything && !self.choices.stay_paused {
            shown.print(context)?;
            output::note("No group would be any different, so nothing has changed.");
            return Ok(());
        }
        if !context.approve(&self.dry_run, &shown.text, &shown.json)? {
            return Ok(());
        }
        let applied = self.choices.onto(plan.apply()).on_step(output::step).await?;

        // Each group as for a move of its own: its preview, with the final counts if it has moved.
        let groups = preview.groups.iter().map(|plan| {
            let moved = applied
                .groups
                .iter()
                .find(|it| (&it.stream, &it.group) == (&plan.stream, &plan.group));
            merged(&merged(plan, &moved), &json!({ "applied": moved.is_some() }))
        });
        let result = json!({ "applied": true, "groups": groups.collect::<Vec<_>>() });
        context.print(&merged(&merged(&preview, &applied.totals), &result), |_| {
            views::moves::of_groups(&applied)
        })?;
        let mut streams: Vec<_> = preview.groups.iter().map(|plan| plan.stream.as_str()).collect();
        streams.dedup();
        output::note(format_args!("Next: respool watch {} --all-groups", streams.join(",")));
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
        match group.wait_for_pause(choices.patience.wait()).await {
            Err(error) if error.code() == Code::StillWorking && choices.patience.fence => Ok(false),
            Err(error) => Err(error.into()),
            Ok(()) => Ok(!client.load_plan(&plan.save()).await?.preview().changes_anything),
        }
    }
}

fn print_applied(context: &Context, preview: &Preview, record: &respool::Move) -> Result {
    let result = merged(&merged(preview, record), &json!({ "applied": true }));
    context.print(&result, |_| format!("\nApplied as move {}:\n{}", record.id, record.impact))
}

pub(super) fn save(context: &Context, plan: &Shown, saved: &str, path: &Path) -> Result {
    if plan.refusal.is_none() {
        std::fs::write(path, saved).map_err(|error| Fault::bad_path(path, &error))?;
        let path = path.to_string_lossy();
        output::note(format_args!(
            "Saved, and nothing has changed. Next: respool apply {}",
            Printable(&path)
        ));
    }
    plan.print(context)
}

/// A plan that is not applied, for one group or for several.
pub(super) struct Shown {
    text: String,
    json: Value,
    refusal: Option<respool::Error>,
}

impl Shown {
    fn new(text: String, preview: &impl Serialize, refusal: Option<&respool::Error>) -> Self {
        let json = merged(preview, &json!({ "applied": false, "refusal": refusal }));
        Self { text, json, refusal: refusal.cloned() }
    }

    /// Fails if the plan could not be applied.
    fn print(&self, context: &Context) -> Result {
        let printed = context.print(&self.json, |_| self.text.clone());
        self.refusal.clone().map_or(printed, |refusal| Err(refusal.into()))
    }
}

impl From<&Plan> for Shown {
    fn from(plan: &Plan) -> Self {
        Self::new(plan.to_string(), plan.preview(), plan.refusal())
    }
}

impl From<&kafka::Plan> for Shown {
    fn from(plan: &kafka::Plan) -> Self {
        Self::new(plan.to_string(), plan.preview(), plan.refusal())
    }
}

impl From<&GroupsPlan> for Shown {
    fn from(plan: &GroupsPlan) -> Self {
        Self::new(plan.to_string(), plan.preview(), plan.refusal())
    }
}
