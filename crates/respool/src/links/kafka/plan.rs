//! A previewed move that concerns Kafka: a crossing, or a move of one of its own groups.

use std::fmt;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{Kafka, crossing, groups};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::moves::impact::{Impact, Move};
use crate::moves::preview::Preview;
use crate::moves::{Apply, Options, StopOptions, saved};

/// What a plan fixes at its preview.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Binding {
    Crossing(crossing::Binding),
    OwnGroup(groups::Binding),
}

/// A previewed move that concerns Kafka. It has changed nothing; printing it shows what applying it would do.
///
/// Like a [`respool::Plan`](crate::Plan), it is refused if another move came between, or if it would now
/// skip more or repeat more effects than it said.
#[derive(Debug)]
#[must_use = "a plan changes nothing until it is applied"]
pub struct Plan {
    kafka: Kafka,
    binding: Binding,
    preview: Preview,
    refusal: Option<Error>,
    wait_for_kafka: Duration,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    /// For whoever has to connect before the plan can be loaded.
    brokers: String,
    preview: Preview,
    binding: Binding,
}

impl Plan {
    pub(super) fn new(
        kafka: Kafka,
        binding: Binding,
        preview: Preview,
        refusal: Option<Error>,
    ) -> Self {
        Self { kafka, binding, preview, refusal, wait_for_kafka: Duration::ZERO }
    }

    /// What it would do.
    pub fn preview(&self) -> &Preview {
        &self.preview
    }

    /// The safety rule by which applying it would be refused, if there is one. Live members in Kafka are
    /// no such reason yet, since they may still leave.
    pub fn refusal(&self) -> Option<&Error> {
        self.refusal.as_ref()
    }

    /// The plan as JSON, to be reviewed and later given to [`Kafka::load_plan`]. It names the brokers in
    /// `brokers`, and holds no password.
    pub fn save(&self) -> String {
        let (brokers, preview) = (self.kafka.remote.brokers().to_owned(), self.preview.clone());
        saved::write(serde_json::json!(Saved { brokers, preview, binding: self.binding.clone() }))
    }

    pub(super) async fn load(kafka: Kafka, text: &str) -> Result<Self> {
        let Saved { preview, binding, .. } =
            saved::read_with(text, |file| Saved::deserialize(file))?;
        let plan = match binding {
            Binding::Crossing(binding) => binding.plan(kafka).await?,
            Binding::OwnGroup(binding) => binding.plan(kafka).await?,
        };
        hold_to(&preview.impact, &plan.preview.impact)?;
        Ok(plan)
    }

    /// Carries it out, reads it back and records it. Awaiting the result gives the record.
    ///
    /// Kafka has no fence, so a group that has live members there is refused.
    pub fn apply(self) -> Apply<Self> {
        Apply { plan: self, options: Options::default() }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.preview.fmt(f)
    }
}

impl Apply<Plan> {
    /// How long the group's members in Kafka have to leave. Default: no time at all.
    pub fn wait_for_kafka(mut self, wait: Duration) -> Self {
        self.plan.wait_for_kafka = wait;
        self
    }
}

impl IntoFuture for Apply<Plan> {
    type Output = Result<Move>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { plan: Plan { kafka, binding, preview, wait_for_kafka, .. }, options } = self;
        let in_kafka = StopOptions { wait: wait_for_kafka, ..options.stop.clone() };
        Box::pin(async move {
            match binding {
                Binding::Crossing(binding) => {
                    binding.apply(&kafka, &preview.impact, &options, &in_kafka).await
                }
                Binding::OwnGroup(binding) => {
                    binding.apply(&kafka, &preview.impact, &options, &in_kafka).await
                }
            }
        })
    }
}

pub(super) fn stale(cause: impl Into<String>) -> Error {
    Error::new(Code::PlanStale, cause, "Plan the move again.")
}

/// Fails if a move would now do more harm than its preview said.
pub(super) fn hold_to(promised: &Impact, now: &Impact) -> Result<()> {
    for (what, now, promised) in [
        ("skip", now.skip, promised.skip),
        ("repeat the effects of", now.effects_repeated, promised.effects_repeated),
    ] {
        if now > promised {
            return Err(stale(format!("the move would now {what} {now} messages, not {promised}")));
        }
    }
    Ok(())
}
