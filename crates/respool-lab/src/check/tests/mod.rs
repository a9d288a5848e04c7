//! Each rule of the checker, on a small true story with one lie in it.

mod profiles;
mod record;
mod user;

use super::{Evidence, Promise, Tally};

fn broken_in(evidence: &Evidence) -> Vec<Promise> {
    let violations = super::all(evidence, &mut Tally::default());
    let mut promises = Vec::from_iter(violations.iter().map(|violation| violation.promise));
    promises.dedup();
    promises
}
