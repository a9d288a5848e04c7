//! Delayed messages and schedules.

mod cron;
mod delays;
mod links;
mod schedules;

use std::time::Duration;

use respool::Stream;

const HOUR: Duration = Duration::from_secs(3600);

/// The payloads of the stream's delayed messages, the next to be due first.
async fn waiting(stream: &Stream<u64>) -> Vec<u64> {
    let (delayed, mut found) = (stream.delayed(), Vec::new());
    let mut page = delayed.page(None).await.unwrap();
    while let Some(last) = page.last() {
        found.extend(
            page.iter().map(|one| serde_json::from_slice::<u64>(&one.content.payload).unwrap()),
        );
        page = delayed.page(Some(last)).await.unwrap();
    }
    assert_eq!(delayed.count().await.unwrap().count, found.len() as u64);
    found
}
