//! `respool group set --subject`.

use std::time::Duration;

use respool::ApplySubjects;
use serde_json::json;

use crate::choices::Patience;
use crate::context::{Context, DryRun, GroupArgs};
use crate::fault::Result;
use crate::output::{self, merged};
use crate::values;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "A change of subjects, which is previewed and recorded")]
#[command(group = clap::ArgGroup::new("patterns").conflicts_with("Settings"))]
pub(crate) struct SubjectsChange {
    /// Get only messages whose subject matches; repeat it for each pattern that it is to have
    #[arg(long, value_name = "PATTERN", group = "patterns")]
    subject: Vec<String>,
    /// Get all messages again
    #[arg(long, group = "patterns")]
    all_subjects: bool,
    /// Why, for the record
    #[arg(long, value_name = "TEXT", requires = "patterns", conflicts_with = "Settings")]
    reason: Option<String>,
    /// How long to wait for work that is in hand
    #[arg(long, value_name = "DURATION", default_value = Patience::WAIT, value_parser = values::duration)]
    wait: Duration,
    /// Cut off members that have not let go by then
    #[arg(long, requires = "patterns", conflicts_with = "Settings")]
    fence: bool,
    /// Only show the plan, even with --yes
    #[arg(long, requires = "patterns", conflicts_with = "Settings")]
    dry_run: bool,
}

impl SubjectsChange {
    pub(super) fn is_asked_for(&self) -> bool {
        self.all_subjects || !self.subject.is_empty()
    }

    pub(super) async fn run(self, context: &Context, name: &GroupArgs) -> Result {
        let stream = context.stream(&name.stream).await?;
        let plan = stream.group(&name.group).change_subjects(self.subject).await?;
        let about = |applied| {
            let database = stream.database();
            json!({ "applied": applied, "database": database, "stream": name.stream, "group": name.group })
        };
        let unapplied = merged(plan.preview(), &about(false));
        if plan.preview().subjects_before == plan.preview().subjects_after {
            return context
                .print(&unapplied, |_| "The group has those subjects already.".to_owned());
        }
        let text = format!("{plan}\n  database    {}", stream.database());
        if !context.approve(&DryRun { dry_run: self.dry_run }, text, &unapplied)? {
            return Ok(());
        }
        let apply = plan.apply().wait(self.wait).on_step(output::step);
        let apply = self.reason.as_deref().into_iter().fold(apply, ApplySubjects::reason);
        let record = if self.fence { apply.fence() } else { apply }.await?;
        context.print(&merged(&record, &about(true)), |_| {
            format!("\nChanged, as move {}.\n{}", record.id, record.impact)
        })
    }
}
