//! Each key's latest value, compaction, and erasing a key.

mod compaction;
mod erasure;
mod latest;

use respool::{Draft, Stream};

/// Produces the numbers in one batch, each with its last digit as its key.
async fn produce_keyed(stream: &Stream<u64>, numbers: impl IntoIterator<Item = u64>) {
    stream
        .produce_batch(numbers.into_iter().map(|n| Draft::owned(n).key((n % 10).to_string())))
        .await
        .unwrap();
}

async fn latest(stream: &Stream<u64>, key: &str) -> Option<u64> {
    stream.latest(key).await.unwrap().map(respool::Message::into_payload)
}
