//! The preview of a rewind over a long history.

use std::time::Instant;

use respool::{Group, MessageId, Position};

use super::BATCH;
use super::database::Database;
use super::orders::{self, Order};
use super::report::{Sample, Unit};
use crate::Result;

/// Messages held in memory at once, however long the history is.
const ROUND: usize = 100 * BATCH;

/// A group that has handled `history` messages.
pub(super) async fn prepare(database: &Database<'_>, history: u64) -> Result<Group<Order>> {
    let (stream, group) = orders::register(&database.client().await?).await?;
    let mut left = orders::generate(history).peekable();
    while left.peek().is_some() {
        let round: Vec<_> = left.by_ref().take(ROUND).collect();
        orders::produce(&stream, &round).await?;
        orders::consume(&group, &round).await?;
    }
    Ok(group)
}

pub(super) async fn measure(group: &Group<Order>, history: u64) -> Result<Vec<Sample>> {
    let half = history.div_ceil(2);
    let middle = Position::Id(MessageId::new(history - half + 1));
    Ok(vec![
        ("preview, to the earliest", Unit::Ms, preview(group, Position::Earliest, history).await?),
        ("preview, to the middle id", Unit::Ms, preview(group, middle, half).await?),
    ])
}

async fn preview(group: &Group<Order>, target: Position, repeats: u64) -> Result<f64> {
    let began = Instant::now();
    let plan = group.rewind(target).await?;
    let took = began.elapsed();
    match plan.preview().impact.repeat {
        counted if counted == repeats => Ok(took.as_secs_f64() * 1000.0),
        counted => Err(format!("the preview counted {counted} repeats, not {repeats}").into()),
    }
}
