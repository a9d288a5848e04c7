//! The things that go wrong.

use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal;
use serde::Serialize;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};

use super::cast::{Cast, Kind, Part};
use super::setup::LEASE;
use super::site::Site;
use crate::Result;

/// Requests that change something, by a word that only they contain.
const WRITES: [&str; 15] = [
    "respool.enqueue",
    "respool.append",
    "respool.append",
    "commit_progress",
    "commit_progress",
    "commit_batch",
    "lease_batch",
    "COMMIT",
    "COMMIT",
    "apply_move",
    "apply_move",
    "stop_group",
    "respool.drain",
    "claim",
    "import",
];
/// How long a trap waits for its request.
const TRAP_TIME: Duration = Duration::from_millis(800);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Fault {
    /// SIGKILL for a process.
    Kill,
    /// SIGSTOP for a process, for up to three leases.
    Freeze,
    /// A member freezes past its lease with its work done and not yet committed.
    FreezeBeforeCommit,
    /// A member is told to end, and another starts.
    Redeploy,
    /// PostgreSQL stops in immediate mode, and starts again.
    Crash,
    /// All connections to a server break.
    Cut,
    /// No byte reaches or leaves a server, for up to two leases.
    Stall,
    /// A write commits, and its connection breaks before the answer.
    LoseAnswer,
    /// A write reaches the server long after its client has seen the connection break.
    DeliverLate,
}

impl Fault {
    /// Returns whether it has happened: there may be nobody to strike.
    pub(super) async fn strike(self, cast: &mut Cast, site: &Site, rng: &mut Rng) -> Result<bool> {
        let up_to = |leases, rng: &mut Rng| LEASE.mul_f64(rng.f64() * leases);
        let delay = match self {
            Self::Kill | Self::Freeze | Self::FreezeBeforeCommit | Self::Redeploy => {
                let Some(part) = self.pick_victim(cast, rng) else { return Ok(false) };
                let now = Instant::now();
                match self {
                    Self::Kill => part.signal(Signal::SIGKILL),
                    Self::Freeze => part.freeze(Signal::SIGSTOP, now + up_to(3.0, rng)),
                    Self::FreezeBeforeCommit => part.freeze(Signal::SIGUSR1, now + LEASE * 3),
                    _ => part.dismiss(),
                }
                return Ok(true);
            }
            Self::Crash => {
                block_in_place(|| site.server.crash().and_then(|()| site.server.restart()))?;
                return Ok(true);
            }
            Self::Cut => {
                site.proxy.cut_all();
                return Ok(true);
            }
            Self::Stall => {
                site.proxy.stall(up_to(2.0, rng));
                return Ok(true);
            }
            Self::LoseAnswer => None,
            Self::DeliverLate => Some(up_to(2.0, rng)),
        };
        let caught = site.proxy.catch(WRITES[rng.usize(..WRITES.len())]);
        let Ok(Ok(mut caught)) = timeout(TRAP_TIME, caught).await else { return Ok(false) };
        tokio::spawn(async move {
            if let Some(delay) = delay {
                caught.cut_client().await.ok();
                sleep(delay).await;
            }
            timeout(Duration::from_secs(5), caught.deliver()).await
        });
        Ok(true)
    }

    fn pick_victim<'c>(self, cast: &'c mut Cast, rng: &mut Rng) -> Option<&'c mut Part> {
        let only_members = matches!(self, Self::FreezeBeforeCommit | Self::Redeploy);
        // By kind first, or the one operator would hide among the many members.
        let kinds = [
            Kind::Member,
            Kind::Member,
            Kind::Producer,
            Kind::Mirror,
            Kind::Link,
            Kind::Mover,
            Kind::Step,
        ];
        let kind = if only_members { Kind::Member } else { kinds[rng.usize(..kinds.len())] };
        let running = cast.parts.iter_mut().filter(|part| part.kind == kind && part.is_running());
        rng.choice(Vec::from_iter(running))
    }
}
