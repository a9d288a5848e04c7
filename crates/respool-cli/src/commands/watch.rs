//! `respool watch`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use respool::{Observation, Verdict};
use serde_json::json;

use crate::context::{Context, GroupArgs};
use crate::fault::Result;
use crate::output::{self, merged};
use crate::views::moves::verdict;
use crate::{interrupt, values};

const SAMPLE_EVERY: Duration = Duration::from_millis(500);
const MAX_SAMPLES: usize = 7200;
const BAR_WIDTH: u64 = 50;

/// Draw a group's unread count, and say whether it went on from where its latest move put it
///
/// It ends when the group is back where it was, or stands still.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool watch orders indexer --timeout 1m")]
pub(crate) struct Args {
    #[command(flatten)]
    name: GroupArgs,
    /// End once no position has changed for this long
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration)]
    timeout: Duration,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        let group = context.group(&self.name).await?;
        let mut signalled = std::pin::pin!(interrupt::signalled()?);
        let (mut samples, mut highest) = (VecDeque::new(), 1);
        let (mut last_positions, mut changed) = (Vec::new(), Instant::now());
        let mut waiting = (Vec::new(), Instant::now());
        let seen = loop {
            let seen = group.observe().await?;
            let (time, unread) = (seen.status.time, seen.status.unread);
            highest = highest.max(unread);
            if samples.len() == MAX_SAMPLES {
                samples.pop_front();
            }
            samples.push_back(json!({ "time": time, "unread": unread }));
            if !context.json {
                let bar = "█".repeat((unread * BAR_WIDTH).div_ceil(highest) as usize);
                // A closed pipe must not hide the verdict from the exit code.
                output::line(format_args!("{time:.1} {unread:>10} {bar}")).ok();
            }

            let positions: Vec<_> = seen.status.shares.iter().map(|share| share.position).collect();
            if positions != last_positions {
                (last_positions, changed) = (positions, Instant::now());
            }
            // Busy shares must not keep the watch going while another never resumes.
            if seen.verdict != Verdict::NotResumed
                || seen.shares != waiting.0
                || is_replaying(&seen)
            {
                waiting = (seen.shares.clone(), Instant::now());
            }
            if is_decided(&seen) || changed.elapsed().max(waiting.1.elapsed()) >= self.timeout {
                break seen;
            }
            if tokio::time::timeout(SAMPLE_EVERY, &mut signalled).await.is_ok() {
                break seen;
            }
        };

        let verdict = verdict(&seen);
        let resumed = seen.verdict == Verdict::Resumed;
        if context.json {
            output::json(&merged(&seen, &json!({ "resumed": resumed, "samples": samples }))).ok();
        } else if let Ok(text) = &verdict {
            output::line(text)?;
        }
        verdict.map(drop)
    }
}

/// Some share that has resumed is still short of where it stood before the move.
fn is_replaying(seen: &Observation) -> bool {
    let moved = seen.latest_move.iter().flat_map(|record| &record.impact.shares);
    moved
        .zip(&seen.status.shares)
        .any(|(moved, now)| now.unread > 0 && moved.to < now.position && now.position < moved.from)
}

fn is_decided(seen: &Observation) -> bool {
    match seen.verdict {
        Verdict::Resumed => !is_replaying(seen),
        Verdict::NeverMoved => seen.status.unread == 0,
        Verdict::NotResumed => false,
        _ => true,
    }
}
