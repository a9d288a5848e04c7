//! What the operator gets done in a round, in an order that the seed decides.

use fastrand::Rng;

use super::ground::{NEW_ORDERS, ORDER_GROUPS, ORDERS};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Act {
    /// A step of the cut-over, as an actor's role.
    CutOver(String),
    PlannedFailover,
    /// The primary is lost and its standby promoted.
    UnplannedFailover,
    /// The lost primary returns.
    Recovery,
}

/// A whole cut-over, with one or two planned failovers anywhere in it, and then a lost primary.
///
/// That comes last because it may lose steps of a cut-over, which an operator has to redo.
pub(super) fn write(rng: &mut Rng) -> Vec<Act> {
    let mut groups = ORDER_GROUPS;
    rng.shuffle(&mut groups);
    let step = |verb: &str, group: &str| Act::CutOver(format!("{verb} {ORDERS} {group}"));

    let mut acts = vec![Act::CutOver(format!("open {ORDERS} {NEW_ORDERS} {}", rng.u16(2..=7)))];
    acts.extend(groups.map(|group| step("cut-over", group)));
    acts.extend([step("cut-back", groups[0]), step("cut-over", groups[0])]);
    acts.push(Act::CutOver(format!("close {ORDERS}")));
    for _ in 0..rng.u8(1..=2) {
        acts.insert(rng.usize(..=acts.len()), Act::PlannedFailover);
    }
    acts.extend([Act::UnplannedFailover, Act::Recovery]);
    acts
}
