//! Trying again after passing faults.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

use super::error::{Error, Result};

pub(crate) const FOREVER: Option<Duration> = None;

/// Repeats `attempt` for as long as it fails in a passing way, waiting at most `limit` in all.
pub(crate) async fn retrying<T, F>(limit: Option<Duration>, attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let waits = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(20))
        .with_max_delay(Duration::from_secs(1))
        .with_jitter()
        .without_max_times()
        .with_total_delay(limit);
    let mut failures = 0_u64;
    let log = move |error: &Error, _| {
        failures += 1;
        if failures.is_power_of_two() {
            tracing::warn!(%error, failures, "trying again");
        }
    };
    attempt.retry(waits).when(Error::is_transient).notify(log).await
}
