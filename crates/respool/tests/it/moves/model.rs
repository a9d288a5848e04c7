//! A group as one record for each message, with every count taken from its definition.

use respool::{DeliveryChoice, MoveKind};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Row {
    /// Redriven, and not run yet.
    Open,
    Dead,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Message {
    pub(super) id: u64,
    pub(super) share: usize,
    pub(super) handled: bool,
    pub(super) muted: bool,
    pub(super) row: Option<Row>,
    /// The move that closed its row, if it has not run since.
    closed: Option<(usize, Row)>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Model {
    pub(super) positions: Vec<u64>,
    pub(super) messages: Vec<Message>,
}

#[derive(Debug)]
pub(super) struct Request {
    pub(super) kind: MoveKind,
    /// `None` for a share that is left out.
    pub(super) targets: Vec<Option<u64>>,
    pub(super) suppress: Option<bool>,
    pub(super) deliveries: DeliveryChoice,
    /// This move's index in the history.
    pub(super) number: usize,
    /// The index of the move that it undoes, and the group as it was before that.
    pub(super) undoes: Option<(usize, Model)>,
}

/// The messages to which a move does each thing.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    pub(super) repeat: Vec<u64>,
    pub(super) skip: Vec<u64>,
    pub(super) recovered: Vec<u64>,
    pub(super) cancelled: Vec<u64>,
    pub(super) effects_off: Vec<u64>,
    pub(super) effects_on: Vec<u64>,
    pub(super) effects_repeated: Vec<u64>,
    pub(super) revived: Vec<u64>,
    /// How many rows are reset, kept, skipped and reopened.
    pub(super) rows: [u64; 4],
    /// It would repeat effects that nobody has decided about.
    pub(super) is_undecided: bool,
}

impl Model {
    pub(super) fn head(&self) -> u64 {
        self.messages.len() as u64 + 1
    }

    pub(super) fn produce(&mut self, share: usize) {
        self.messages.push(Message { id: self.head(), share, ..Message::default() });
    }

    pub(super) fn is_unread(&self, message: &Message) -> bool {
        message.id >= self.positions[message.share]
    }

    pub(super) fn will_arrive(&self, message: &Message) -> bool {
        message.row.map_or(self.is_unread(message), |row| row == Row::Open)
    }

    pub(super) fn run(&mut self, id: u64, succeeds: bool) {
        let message = &mut self.messages[id as usize - 1];
        message.handled |= succeeds;
        message.muted &= !succeeds;
        (message.row, message.closed) = ((!succeeds).then_some(Row::Dead), None);
        let position = &mut self.positions[message.share];
        *position = (*position).max(id + 1);
    }

    pub(super) fn moved(&self, request: &Request) -> (Self, Outcome) {
        let mut after = self.clone();
        for (position, &target) in after.positions.iter_mut().zip(&request.targets) {
            *position = match (target, request.kind) {
                (None, _) => *position,
                (Some(target), MoveKind::Rewind) => target.min(*position),
                (Some(target), MoveKind::Skip) => target.max(*position),
                (Some(target), _) => target,
            };
        }
        let mut outcome = Outcome::default();
        for (n, old) in self.messages.iter().enumerate() {
            let mut new = old.clone();
            let is_rewound = !self.is_unread(old) && after.is_unread(old);
            let is_passed = self.is_unread(old) && !after.is_unread(old);
            let row_fate = move_row(&mut new, request, is_rewound, is_passed);
            if let Some(fate) = row_fate {
                outcome.rows[fate] += 1;
            }

            let (was_due, is_due) = (self.will_arrive(old), after.will_arrive(&new));
            let was_dead = old.row == Some(Row::Dead);
            let is_chosen = request.targets[old.share].is_some();
            let earlier = request.undoes.as_ref().filter(|_| is_chosen).map(|(_, group)| group);
            let was_muted = old.muted
                || earlier.and_then(|group| group.messages.get(n)).is_some_and(|then| then.muted);
            let was_allowed = (was_due || was_dead) && !was_muted;
            let is_allowed = match request.suppress.filter(|_| is_chosen) {
                Some(true) => false,
                Some(false) => was_allowed || is_due,
                None => was_allowed,
            };
            new.muted = old.handled && !is_allowed && (is_due || new.row.is_some());

            let is_gone = !is_due && new.row.is_none();
            for (list, holds) in [
                (&mut outcome.repeat, old.handled && is_due),
                (&mut outcome.skip, !old.handled && (was_due || was_dead) && is_gone),
                (&mut outcome.recovered, !old.handled && !was_due && !was_dead && is_due),
                (&mut outcome.cancelled, old.handled && (was_due || was_dead) && is_gone),
                (&mut outcome.effects_off, new.muted && is_due),
                (&mut outcome.effects_on, !new.muted && !was_due && is_due),
                (&mut outcome.effects_repeated, old.handled && !new.muted && is_due),
                (&mut outcome.revived, was_dead && is_due),
            ] {
                list.extend(holds.then_some(old.id));
            }
            outcome.is_undecided |= old.handled && is_due && !was_due && request.suppress.is_none();
            after.messages[n] = new;
        }
        (after, outcome)
    }
}

const RESET: usize = 0;
pub(super) const KEPT: usize = 1;
pub(super) const SKIPPED: usize = 2;
const REOPENED: usize = 3;

fn move_row(
    message: &mut Message,
    request: &Request,
    rewound: bool,
    passed: bool,
) -> Option<usize> {
    let target = request.targets[message.share]?;
    let Some(row) = message.row else {
        let undone = request.undoes.as_ref()?.0;
        message.row = Some(message.closed.take_if(|closed| closed.0 == undone)?.1);
        return Some(REOPENED);
    };
    let fate = match request.kind {
        _ if rewound && request.deliveries == DeliveryChoice::Reset => RESET,
        _ if rewound => return Some(KEPT),
        MoveKind::Skip if row == Row::Open && message.id < target => SKIPPED,
        MoveKind::Skip | MoveKind::Move if passed => SKIPPED,
        _ => return None,
    };
    (message.row, message.closed) = (None, Some((request.number, row)));
    Some(fate)
}
