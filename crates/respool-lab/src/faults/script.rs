//! What happens in a round besides the faults, in an order that the seed decides.

use fastrand::Rng;

use super::backup::Backup;
use super::setup::{self, MAILER, ORDERS, PAGER, PRINTER, TEXTER};

/// The names that the orders' replacement can have. The second has its payloads converted.
const REPLACEMENTS: [&str; 2] = ["orders.v2", "orders.cents"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Plot {
    /// A whole cut-over with planned failovers in it, then a lost primary and its recovery.
    Cutover,
    /// The primary is lost three times, once before the last loss is recovered.
    Failovers,
    /// A lagging replica is promoted, and a dump restored.
    Restores,
    /// Nothing but the operators' moves.
    Moves,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Act {
    /// Something that an operator gets done, as an actor's role.
    Step(String),
    PlannedFailover,
    /// The mirrors freeze, so that messages and commits will be left behind.
    BreakLink,
    /// The primary is lost and its standby promoted.
    UnplannedFailover,
    /// The lost primary returns, to become the standby.
    Return,
    Recovery,
    RestartBroker,
    BackUp(Backup),
    /// The primary is lost, and its backup takes its place.
    GoBack(Backup),
}

impl Plot {
    /// Whether no move follows a lost primary, so that the record can be replayed. Otherwise the
    /// orders have no retention, and the log at the end shows what has survived.
    pub(super) fn has_one_history(self) -> bool {
        matches!(self, Self::Cutover | Self::Moves)
    }

    pub(super) fn has_standby(self) -> bool {
        matches!(self, Self::Cutover | Self::Failovers)
    }

    pub(super) fn write(self, rng: &mut Rng) -> Vec<Act> {
        let mut acts = match self {
            Self::Cutover => cutover(rng),
            Self::Failovers => failovers(rng),
            Self::Restores => restores(rng),
            Self::Moves => return Vec::new(),
        };
        let group = [PAGER, TEXTER, PRINTER][rng.usize(..3)];
        acts.insert(0, step("allow", group));
        acts
    }
}

fn step(verb: &str, group: &str) -> Act {
    Act::Step(format!("{verb} {ORDERS} {group}"))
}

fn open(rng: &mut Rng) -> Act {
    let new = REPLACEMENTS[rng.usize(..REPLACEMENTS.len())];
    Act::Step(format!("open {ORDERS} {new} {}", rng.u16(2..=7)))
}

/// The loss comes last because it may undo steps of a cut-over, which an operator has to redo.
fn cutover(rng: &mut Rng) -> Vec<Act> {
    let mut groups = setup::groups(Plot::Cutover, ORDERS).to_vec();
    rng.shuffle(&mut groups);

    let mut acts = vec![open(rng)];
    acts.extend(groups.iter().map(|group| step("cut-over", group)));
    acts.extend([step("cut-back", groups[0]), step("cut-over", groups[0])]);
    acts.push(Act::Step(format!("close {ORDERS}")));
    for _ in 0..rng.u8(1..=2) {
        acts.insert(rng.usize(..=acts.len()), Act::PlannedFailover);
    }
    acts.extend([Act::BreakLink, Act::UnplannedFailover, Act::Return, Act::Recovery]);
    acts
}

/// In half of these rounds a window is open, and each loss takes a group's move across with it.
fn failovers(rng: &mut Rng) -> Vec<Act> {
    let mut groups = [MAILER, PAGER, TEXTER, PRINTER];
    rng.shuffle(&mut groups);
    let (has_window, unrecovered) = (rng.bool(), rng.usize(..2));

    let mut acts = Vec::new();
    if has_window {
        acts.extend([open(rng), step("cut-over", groups[3])]);
    }
    for (n, group) in groups[..3].iter().enumerate() {
        acts.push(Act::BreakLink);
        acts.extend(has_window.then(|| step("cut-over", group)));
        acts.extend([Act::UnplannedFailover, Act::Return]);
        acts.extend((n != unrecovered).then_some(Act::Recovery));
    }
    acts
}

fn restores(rng: &mut Rng) -> Vec<Act> {
    let mut backups = [Backup::Replica, Backup::Dump, Backup::Replica];
    rng.shuffle(&mut backups);
    backups.into_iter().flat_map(|backup| [Act::BackUp(backup), Act::GoBack(backup)]).collect()
}
