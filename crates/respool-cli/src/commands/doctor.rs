//! `respool doctor`.

use clap::builder::PossibleValuesParser;
use respool::{Checkup, ClientBuilder, Finding, FindingKind, Printable, Severity};
use serde_json::json;

use crate::choices::Tolerance;
use crate::context::Context;
use crate::fault::{self, Fault, Result};
use crate::output::{label, merged};

/// Name what needs attention, and the command that mends it
///
/// It exits with 1 if it finds more than notices. It changes nothing, except that with
/// --standby-url it fences an outdated primary, as every command does.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool doctor --stalled-after 1m --ignore gap")]
pub(crate) struct Args {
    /// Leave out this kind of finding; `respool explain` lists them
    #[arg(long, value_name = "KIND", value_delimiter = ',', hide_possible_values = true,
          value_parser = PossibleValuesParser::new(FindingKind::ALL.iter().map(|kind| kind.as_str())))]
    ignore: Vec<String>,
    #[command(flatten)]
    tolerance: Tolerance,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let builder =
            context.standby_url().into_iter().fold(context.builder(), ClientBuilder::standby);
        let mut checkup = self.tolerance.over(builder.checkup(&context.url().await?)?).await?;
        checkup
            .findings
            .retain(|found| !self.ignore.iter().any(|kind| kind == found.kind.as_str()));
        let is_healthy = !checkup.needs_attention();
        let shown = context
            .print(&merged(&checkup, &json!({ "healthy": is_healthy })), |_| render(&checkup));
        // A closed pipe must not pass for good health.
        if is_healthy {
            return shown;
        }
        let count =
            checkup.findings.iter().filter(|found| found.severity > Severity::Notice).count();
        let cause = match count {
            1 => "1 finding needs attention".to_owned(),
            _ => format!("{count} findings need attention"),
        };
        Err(Fault::new(fault::NEEDS_ATTENTION, cause, "Each says what to do."))
    }
}

fn render(checkup: &Checkup) -> String {
    let groups: usize = checkup.streams.iter().map(|stream| stream.groups.len()).sum();
    let (database, streams) = (Printable(&checkup.database), checkup.streams.len());
    let verdict = if checkup.needs_attention() { "" } else { " Nothing needs attention." };
    let summary = format!("Looked at {database}. Streams: {streams}. Groups: {groups}.{verdict}");
    checkup.findings.iter().map(paragraph).chain([summary]).collect::<Vec<_>>().join("\n\n")
}

fn paragraph(finding: &Finding) -> String {
    let subject = match (&finding.stream, &finding.group) {
        (Some(stream), Some(group)) => format!("group {group} of stream {stream}"),
        (Some(stream), None) => format!("stream {stream}"),
        (None, _) => "the database".to_owned(),
    };
    let lines = [
        format!("{}[{}]: {subject}", label(finding.severity), finding.kind),
        format!("  {}", finding.cause),
        format!("  {}", finding.next_step),
    ];
    let lines =
        lines.into_iter().chain(finding.command.iter().map(|command| format!("    {command}")));
    lines.map(|line| Printable(&line).to_string()).collect::<Vec<_>>().join("\n")
}
