//! `respool watch`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use respool::{Group, MessageId, Observation, Raw, Share, Verdict};
use serde_json::{Value, json};

use crate::context::{Chosen, Context, GroupsArgs};
use crate::fault::{self, Fault, Result};
use crate::output::{self, merged};
use crate::views::moves::verdict;
use crate::{interrupt, values};

const SAMPLE_EVERY: Duration = Duration::from_millis(500);
const MAX_SAMPLES: usize = 7200;
const BAR_WIDTH: u64 = 50;

/// Draw a group's unread count, and say whether it went on from where its latest move put it
///
/// It ends when the group is back where it was, or stands still. What a replay has left is drawn
/// with the unread messages.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool watch orders indexer --timeout 1m")]
pub(crate) struct Args {
    #[command(flatten)]
    names: GroupsArgs,
    /// End once no position has changed for this long
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration)]
    timeout: Duration,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        match context.chosen(&self.names).await? {
            Chosen::One(group) => {
                let (watched, samples) = self.watch(context, vec![group]).await?;
                let seen = &watched[0].seen;
                if context.json {
                    output::json(&merged(&as_json(seen), &json!({ "samples": samples }))).ok();
                } else if let Ok(text) = verdict(seen) {
                    output::line(text)?;
                }
                verdict(seen).map(drop)
            }
            Chosen::Many(groups) => {
                let (watched, samples) = self.watch(context, groups.each()).await?;
                report_all(context, &watched, &samples)
            }
        }
    }

    async fn watch(
        &self,
        context: &Context,
        groups: Vec<Group<Raw>>,
    ) -> Result<(Vec<Watched>, VecDeque<Value>)> {
        let mut signalled = std::pin::pin!(interrupt::signalled()?);
        let (mut watched, mut samples, mut highest) = (Vec::new(), VecDeque::new(), 1);
        for group in groups {
            watched.push(Watched::new(group).await?);
        }
        loop {
            let statuses = watched.iter().map(|one| &one.seen.status);
            let time = watched[0].seen.status.time;
            let unread: u64 = statuses.clone().map(|status| status.unread).sum();
            let to_replay: u64 =
                statuses.flat_map(|status| &status.replay).map(|replay| replay.left).sum();
            if samples.len() == MAX_SAMPLES {
                samples.pop_front();
            }
            samples.push_back(json!({ "time": time, "unread": unread, "to_replay": to_replay }));
            if !context.json {
                let left = unread + to_replay;
                highest = highest.max(left);
                let bar = "█".repeat((left * BAR_WIDTH).div_ceil(highest) as usize);
                // A closed pipe must not hide the verdict from the exit code.
                output::line(format_args!("{time:.1} {left:>10} {bar}")).ok();
            }

            if watched.iter().all(|one| one.is_over(self.timeout))
                || tokio::time::timeout(SAMPLE_EVERY, &mut signalled).await.is_ok()
            {
                return Ok((watched, samples));
            }
            for one in &mut watched {
                one.look_again().await?;
            }
        }
    }
}

fn as_json(seen: &Observation) -> Value {
    merged(seen, &json!({ "resumed": seen.verdict == Verdict::Resumed }))
}

fn report_all(context: &Context, watched: &[Watched], samples: &VecDeque<Value>) -> Result {
    let (mut troubled, mut groups) = (Vec::new(), Vec::new());
    for Watched { seen, .. } in watched {
        let (stream, group) = (&seen.status.stream, &seen.status.group);
        let text = verdict(seen).unwrap_or_else(|fault| {
            troubled.push(format!("{stream}/{group}"));
            format!("{}. {}", fault.cause, fault.next_step)
        });
        groups.push(merged(&as_json(seen), &json!({ "stream": stream, "group": group })));
        if !context.json {
            output::line(format_args!("{stream}/{group}: {text}")).ok();
        }
    }
    if context.json {
        output::json(
            &json!({ "resumed": troubled.is_empty(), "groups": groups, "samples": samples }),
        )
        .ok();
    }
    if troubled.is_empty() {
        return Ok(());
    }
    let cause =
        format!("these groups did not go on from where they were put: {}", troubled.join(", "));
    Err(Fault::new(fault::NOT_RESUMED, cause, "See `respool group show` for each."))
}

/// One group, and how long it has stood still.
struct Watched {
    group: Group<Raw>,
    seen: Observation,
    changed: Instant,
    /// The shares that have not resumed, and since when it is those.
    waiting: (Vec<Share>, Instant),
}

impl Watched {
    async fn new(group: Group<Raw>) -> Result<Self> {
        let (seen, now) = (group.observe().await?, Instant::now());
        Ok(Self { waiting: (seen.shares.clone(), now), changed: now, group, seen })
    }

    async fn look_again(&mut self) -> Result {
        let seen = self.group.observe().await?;
        if progress(&seen) != progress(&self.seen) {
            self.changed = Instant::now();
        }
        // Busy shares must not keep the watch going while another never resumes.
        if seen.verdict != Verdict::NotResumed
            || seen.shares != self.waiting.0
            || is_repeating(&seen)
        {
            self.waiting = (seen.shares.clone(), Instant::now());
        }
        self.seen = seen;
        Ok(())
    }

    fn is_over(&self, timeout: Duration) -> bool {
        is_decided(&self.seen) || self.changed.elapsed().max(self.waiting.1.elapsed()) >= timeout
    }
}

fn progress(Observation { status, .. }: &Observation) -> (Vec<MessageId>, Option<u64>) {
    (
        status.shares.iter().map(|share| share.position).collect(),
        status.replay.as_ref().map(|replay| replay.left),
    )
}

/// Some share that has resumed is still short of where it stood before the move, or a replay has begun.
fn is_repeating(seen: &Observation) -> bool {
    let moved = seen.latest_move.iter().flat_map(|record| &record.impact.shares);
    seen.status.replay.as_ref().is_some_and(|replay| replay.left < replay.total)
        || moved.zip(&seen.status.shares).any(|(moved, now)| {
            now.unread > 0 && moved.to < now.position && now.position < moved.from
        })
}

fn is_decided(seen: &Observation) -> bool {
    match seen.verdict {
        Verdict::Resumed => !is_repeating(seen),
        Verdict::NeverMoved => seen.status.unread == 0,
        Verdict::NotResumed => false,
        _ => true,
    }
}
