//! Takes the running service through respool's runbooks, with their own commands.

mod bad_deploy;
mod cutover;
mod failover;
mod instance;
mod operator;
mod shop;

use std::thread;
use std::time::{Duration, Instant};

/// Polls until `condition` holds, and fails the test if that takes too long.
#[track_caller]
fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(50));
    }
}
