//! `respool watch`.

mod watched;

use std::collections::VecDeque;
use std::time::Duration;

use respool::{Group, Raw};
use serde_json::{Value, json};

use self::watched::{Observed, Watched};
use crate::context::{Chosen, Context, GroupsArgs};
use crate::fault::{self, Fault, Result};
use crate::kafka::OnKafka;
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
    #[command(flatten)]
    kafka: OnKafka,
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        if let Some(brokers) = &self.kafka.brokers {
            let group = super::kafka::groups::chosen(context, brokers, &self.names).await?;
            return self.watch_one(context, group).await.map_err(Fault::about_kafka);
        }
        match context.chosen(&self.names).await? {
            Chosen::One(group) => self.watch_one(context, group).await,
            Chosen::Many(groups) => {
                let (watched, samples) = self.watch(context, groups.each()).await?;
                report_all(context, &watched, &samples)
            }
        }
    }

    async fn watch_one<G: Observed>(&self, context: &Context, group: G) -> Result {
        let (watched, samples) = self.watch(context, vec![group]).await?;
        let seen = &watched[0].seen;
        if context.json {
            output::json(&merged(&watched[0].as_json(), &json!({ "samples": samples }))).ok();
        } else if let Ok(text) = G::verdict(seen) {
            output::line(text)?;
        }
        G::verdict(seen).map(drop)
    }

    async fn watch<G: Observed>(
        &self,
        context: &Context,
        groups: Vec<G>,
    ) -> Result<(Vec<Watched<G>>, VecDeque<Value>)> {
        let mut signalled = std::pin::pin!(interrupt::signalled()?);
        let (mut watched, mut samples, mut highest) = (Vec::new(), VecDeque::new(), 1);
        for group in groups {
            watched.push(Watched::new(group).await?);
        }
        loop {
            let time = watched[0].sample.time;
            let unread: u64 = watched.iter().map(|one| one.sample.unread).sum();
            let to_replay: u64 = watched.iter().map(|one| one.sample.to_replay).sum();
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

fn report_all(
    context: &Context,
    watched: &[Watched<Group<Raw>>],
    samples: &VecDeque<Value>,
) -> Result {
    let (mut troubled, mut groups) = (Vec::new(), Vec::new());
    for one @ Watched { seen, .. } in watched {
        let (stream, group) = (&seen.status.stream, &seen.status.group);
        let text = verdict(seen).unwrap_or_else(|fault| {
            troubled.push(format!("{stream}/{group}"));
            format!("{}. {}", fault.cause, fault.next_step)
        });
        groups.push(merged(&one.as_json(), &json!({ "stream": stream, "group": group })));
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
