//! Which streams a mirror, a failover or a reconcile takes.

use crate::base::code::Code;
use crate::base::error::{Error, Result};

/// All streams, unless some are named.
#[derive(Debug, Clone, Default)]
pub(super) struct Selection(Option<Vec<String>>);

impl Selection {
    pub(super) fn of(names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(Some(names.into_iter().map(Into::into).collect()))
    }

    /// The names, or none for all. A computed list that came out empty must not mean all.
    pub(super) fn names(&self) -> Result<&[String]> {
        match self.0.as_deref() {
            Some([]) => Err(Error::new(
                Code::InvalidSetting,
                "the list of streams is empty",
                "Name at least one, or leave `streams` out to take all.",
            )),
            names => Ok(names.unwrap_or_default()),
        }
    }
}
