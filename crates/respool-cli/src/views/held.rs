//! The two decisions on held messages, in words.

use respool::{HeldCount, HeldMessages, HeldPlan};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Decision {
    Release,
    Dismiss,
}

impl Decision {
    pub(crate) async fn plan(self, held: HeldMessages) -> respool::Result<HeldPlan> {
        match self {
            Self::Release => held.release().await,
            Self::Dismiss => held.dismiss().await,
        }
    }

    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Release => "Release",
            Self::Dismiss => "Dismiss",
        }
    }

    pub(crate) fn past(self) -> &'static str {
        match self {
            Self::Release => "Released",
            Self::Dismiss => "Dismissed",
        }
    }

    pub(crate) fn consequence(self, preview: &HeldCount) -> &'static str {
        match self {
            Self::Dismiss => "Their effects count as done, and will not run.",
            Self::Release if preview.transactional => {
                "They arrive again with effects on. The group commits in its own transactions, and \
                 has written their rows: its handlers must check `effect_only` or `repeat`."
            }
            Self::Release => "They arrive again with effects on, out of their keys' order.",
        }
    }
}
