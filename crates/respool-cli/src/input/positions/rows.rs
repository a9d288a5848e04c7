//! The rules a row obeys, whichever format it came in.

use std::collections::HashMap;

use super::super::error::{ErrorKind, InputError, quote};
use super::number::{Notation, Problem, whole_number};
use super::{Positions, SharePosition};

/// The text of a number, empty when there is none.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cell<'a>(pub(super) &'a str, pub(super) Notation);

pub(super) struct Rows {
    share_count: u16,
    positions: Positions,
    line_of_share: HashMap<u16, u64>,
}

impl Rows {
    pub(super) fn new(share_count: u16) -> Self {
        Self { share_count, positions: Positions::default(), line_of_share: HashMap::new() }
    }

    /// Notes the names on a line. An empty one says nothing, as under a merged cell.
    pub(super) fn name(&mut self, line: u64, stream: &str, group: &str) -> Result<(), InputError> {
        let Positions { stream: known_stream, group: known_group, .. } = &mut self.positions;
        for (what, known, name) in [("stream", known_stream, stream), ("group", known_group, group)]
        {
            if name.is_empty() {
                continue;
            }
            let known = known.get_or_insert_with(|| name.to_owned());
            if known != name {
                let (name, known) = (quote(name), quote(known));
                let cause = format!("the {what} is {name} here but {known} earlier");
                return Err(invalid(cause, "Keep one group of one stream in a file.").at(line));
            }
        }
        Ok(())
    }

    pub(super) fn add(&mut self, line: u64, cells: [Cell<'_>; 3]) -> Result<(), InputError> {
        let [share, position, unread] = cells;
        let share = self.share(share).map_err(|error| error.at(line))?;
        let position = self::position(position).map_err(|error| error.at(line))?;
        if let Some(earlier) = self.line_of_share.insert(share, line) {
            let cause = format!("share {share} is already given on line {earlier}");
            return Err(invalid(cause, "Keep one row for each share.").at(line));
        }
        // The count only informs, so an unreadable one must not hold up a move.
        let unread = whole_number(unread.0, unread.1).ok();
        self.positions.shares.push(SharePosition { line, share, position, unread });
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Positions, InputError> {
        if self.positions.shares.is_empty() {
            let next_step = "Start from the output of `respool group export`.";
            return Err(invalid("the file has no rows of positions".to_owned(), next_step));
        }
        Ok(self.positions)
    }

    fn share(&self, Cell(text, notation): Cell<'_>) -> Result<u16, InputError> {
        let number = whole_number(text, notation).map_err(|why| unreadable("share", text, why))?;
        u16::try_from(number).ok().filter(|&share| share < self.share_count).ok_or_else(|| {
            let count = self.share_count;
            let cause =
                format!("there is no share {number}: the stream has {count}, counted from 0");
            invalid(cause, "Correct the share, or check that the file is for this stream.")
        })
    }
}

fn position(Cell(text, notation): Cell<'_>) -> Result<u64, InputError> {
    let number = match text.split_once(':') {
        Some((prefix, id)) if prefix.eq_ignore_ascii_case("id") => id.trim(),
        _ => text,
    };
    match whole_number(number, notation) {
        Ok(0) | Err(Problem::Negative) => {
            let cause = format!("the position {} is below 1", quote(text));
            Err(invalid(cause, "Write 1 to start from the first message."))
        }
        other => other.map_err(|why| unreadable("position", text, why)),
    }
}

pub(super) fn unreadable(what: &str, text: &str, problem: Problem) -> InputError {
    const PLAIN: &str = "Write it in plain digits, or remove the row.";
    let (is, next_step) = match problem {
        Problem::Missing => return invalid(format!("the {what} is missing"), PLAIN),
        Problem::Negative => ("is negative", PLAIN),
        Problem::Scientific => (
            "is in scientific notation, which drops digits",
            "Copy the full number from the original export.",
        ),
        Problem::Ambiguous => (
            "is ambiguous: its mark could separate thousands or decimals",
            "Write it in plain digits.",
        ),
        Problem::Fraction => ("is not a whole number", PLAIN),
        Problem::TooLarge => ("is too large", "Copy the number from the original export."),
        Problem::NotANumber => ("is not a number", PLAIN),
    };
    invalid(format!("the {what} {} {is}", quote(text)), next_step)
}

fn invalid(cause: String, next_step: &'static str) -> InputError {
    InputError::new(ErrorKind::Value, cause, next_step)
}
