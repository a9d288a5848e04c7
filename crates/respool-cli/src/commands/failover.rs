//! `respool failover`.

use std::time::Duration;

use respool::{Client, FailoverReport, GroupLanding, Impact, Printable, StreamFailover};
use serde_json::json;

use super::policy;
use crate::context::{Context, DryRun};
use crate::fault::Result;
use crate::output::{self, duration, label, merged, or_dash, table};
use crate::values;

/// Make this standby the primary, and place every group
///
/// Run it against the standby. With --dry-run it is the drill. Running it again finishes an
/// interrupted failover, and otherwise changes nothing.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool failover --url postgres://standby/shop --dry-run")]
pub(crate) struct Args {
    /// The streams to take over [default: all]
    #[arg(value_name = "STREAM")]
    streams: Vec<String>,
    /// Leave this stream out
    #[arg(long, value_name = "STREAM", value_delimiter = ',')]
    except: Vec<String>,
    /// The primary still runs: hand over with no repeat and no gap
    #[arg(long, value_name = "URL", conflicts_with = "promoted")]
    primary: Option<String>,
    /// This database is PostgreSQL's own replica, and has been promoted
    #[arg(long)]
    promoted: bool,
    /// Go on where the standby no longer holds what a group has not read
    #[arg(long)]
    accept_gap: bool,
    /// Call an interrupted planned failover off, so that the primary takes producers again
    #[arg(long, requires = "primary", conflicts_with_all = ["dry_run", "except"])]
    abort: bool,
    /// How long members and producing transactions have to finish
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    wait: Duration,
    /// Cut off members that have not let go by then
    #[arg(long)]
    fence: bool,
    #[command(flatten)]
    dry_run: DryRun,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let standby = context.named_database().await?;
        let failover = match &self.primary {
            Some(url) if self.abort => return self.call_off(context, &standby, url).await,
            Some(url) => standby.planned_failover(&context.other_database(url).await?),
            None if self.promoted => standby.replica_failover(),
            None => standby.failover(),
        };
        let failover = failover.streams(self.streams).except(self.except);
        let plan = if self.accept_gap { failover.accept_gap() } else { failover }.await?;

        let unapplied = merged(plan.report(), &json!({ "refusal": plan.refusal() }));
        if let Some(refusal) = plan.refusal() {
            context.print(&unapplied, |_| render(plan.report())).ok();
            return Err(refusal.clone().into());
        }
        if plan.report().streams.is_empty() {
            return context.print(&unapplied, |_| "Nothing is left to fail over.".to_owned());
        }
        if !context.approve(&self.dry_run, render(plan.report()), &unapplied)? {
            return Ok(());
        }
        let apply = plan.apply().wait(self.wait).on_step(output::step);
        let report = if self.fence { apply.fence() } else { apply }.await?;
        context.print(&report, |report| format!("\n{}", render(report)))
    }

    async fn call_off(&self, context: &Context, standby: &Client, url: &str) -> Result {
        let names: Vec<_> = self.streams.iter().map(String::as_str).collect();
        let opened = standby.abort_failover(&context.other_database(url).await?, &names).await?;
        context.print(&json!({ "applied": !opened.is_empty(), "streams": opened }), |_| {
            match &opened[..] {
                [] => "No stream was sealed.".to_owned(),
                names => format!("The primary takes producers again for {}.", names.join(", ")),
            }
        })
    }
}

pub(super) fn render(report: &FailoverReport) -> String {
    let lead = if report.applied { "Done" } else { "Plan" };
    let mut text = format!(
        "{lead}: {} failover to {}\n\n{}",
        label(report.kind),
        report.database,
        table(["STREAM", "FROM", "FORK", "STALE", "OWNER"], report.streams.iter().map(stream_row)),
    );
    if !report.groups.is_empty() {
        let header = [
            "STREAM",
            "GROUP",
            "POLICY",
            "OWNER",
            "LANDS AT",
            "REPEAT",
            "UNCERTAIN",
            "SKIP",
            "EFFECTS OFF",
        ];
        text = format!("{text}\n\n{}", table(header, report.groups.iter().map(landing)));
    }

    let notes = notes(report);
    if notes.is_empty() { text } else { format!("{text}\n\n{}", notes.join("\n")) }
}

pub(crate) fn notes(report: &FailoverReport) -> Vec<String> {
    let of_streams =
        report.streams.iter().flat_map(|s| s.notes.iter().map(|note| (s.stream.clone(), note)));
    let of_groups = report.groups.iter().flat_map(|GroupLanding { plan, .. }| {
        plan.notes.iter().map(|note| (format!("{} {}", plan.stream, plan.group), note))
    });
    let unmirrored = (!report.unmirrored.is_empty())
        .then(|| format!("Not mirrored, and so left behind: {}", report.unmirrored.join(", ")));
    (of_streams.chain(of_groups))
        .map(|(subject, note)| format!("Note on {subject}: {}", Printable(note)))
        .chain(unmirrored)
        .collect()
}

pub(crate) fn stream_row(
    StreamFailover { stream, policy, fork, .. }: &StreamFailover,
) -> [String; 5] {
    [
        stream.clone(),
        or_dash(fork.primary.as_ref()),
        format!("id:{}", fork.fork_id),
        duration(Duration::from_millis(fork.staleness.as_millis() as u64 / 100 * 100)),
        or_dash(policy.as_ref().map(|policy| &policy.owner)),
    ]
}

/// Where a group's shares land.
pub(crate) fn place(impact: &Impact) -> String {
    let places = impact.shares.iter().map(|share| share.to);
    match places.clone().min().zip(places.max()) {
        Some((lowest, highest)) if lowest < highest => format!("id:{lowest} to id:{highest}"),
        same => or_dash(same.map(|(id, _)| format!("id:{id}"))),
    }
}

fn landing(GroupLanding { plan, policy, .. }: &GroupLanding) -> [String; 9] {
    let impact = &plan.impact;
    [
        plan.stream.clone(),
        plan.group.clone(),
        or_dash(policy.as_ref().map(policy::describe)),
        or_dash(policy.as_ref().map(|policy| &policy.owner)),
        place(impact),
        impact.repeat.to_string(),
        or_dash(impact.uncertain.map(output::bounds)),
        impact.skip.to_string(),
        impact.effects_off.to_string(),
    ]
}
