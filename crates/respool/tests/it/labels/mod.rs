//! Subjects and payload versions.

mod changes;
mod random;
mod subjects;
mod versions;

use std::ops::RangeInclusive;

use respool::{Draft, GroupConfig, Stream};

const SUBJECTS: [&str; 3] = ["order.paid", "order.sent", "user.new"];
const PAID: &str = SUBJECTS[0];
const SENT: &str = SUBJECTS[1];

fn subject_of(number: u64) -> &'static str {
    SUBJECTS[(number % 3) as usize]
}

/// Produces the numbers in one batch, with the subjects in turn.
async fn produce_mixed(stream: &Stream<u64>, numbers: RangeInclusive<u64>) {
    let draft = |n: u64| Draft::owned(n).key(format!("key-{}", n % 32)).subject(subject_of(n));
    stream.produce_batch(numbers.map(draft)).await.unwrap();
}

/// Those of the numbers that have one of the subjects.
fn with(subjects: &[&str], numbers: RangeInclusive<u64>) -> Vec<u64> {
    numbers.filter(|&n| subjects.contains(&subject_of(n))).collect()
}

fn only(pattern: &str) -> GroupConfig {
    GroupConfig::default().subjects([pattern])
}
