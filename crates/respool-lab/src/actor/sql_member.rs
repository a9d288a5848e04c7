//! A member in plain SQL, written as the documented loop.

use std::time::Duration;

use tokio::time::sleep;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;

use super::member::RECORD_EFFECTS;
use super::{Actor, BREATH};
use crate::ledger::{Call, Event};
use crate::{Result, cents};

const MESSAGES: &str = "
    SELECT id, share, payload::text::bigint, repeat, effects, uncertain, effect_only
    FROM respool.batch_messages($1::text::uuid)";
const BATCH_SIZE: usize = 20;
/// After this many polls in vain it asks where the group lives.
const IDLE_POLLS: u32 = 10;

#[derive(Debug, clap::Args)]
pub(super) struct Options {
    stream: String,
    group: String,
    /// Note an effect for each message whose effects are on, and add no rows to `effects`.
    #[arg(long)]
    one_way: bool,
}

pub(super) async fn run(actor: &Actor, options: &Options) {
    while !actor.end.is_cancelled() {
        let stream = match actor.find_group(&options.stream, &options.group).await {
            Ok((stream, _)) => stream,
            Err(error) => {
                actor.shrug(error).await;
                continue;
            }
        };
        if let Err(error) = serve(actor, options, &stream).await {
            let refusal = error.downcast_ref().and_then(tokio_postgres::Error::as_db_error);
            let error = refusal.map_or_else(|| error.to_string(), ToString::to_string);
            eprintln!("{}: {error}", actor.name);
            if refusal.is_some_and(|refusal| !is_excused(refusal.code())) {
                actor.ledger.note([Event::Surprised { error }]);
            }
            sleep(BREATH).await;
        }
    }
}

/// The errors that the docs tell a member to expect, and those of a server that stops or starts.
fn is_excused(state: &SqlState) -> bool {
    let code = state.code();
    ["RS000", "40001", "40P01", "55P03", "42P01", "25006"].contains(&code) || code.starts_with("57")
}

async fn serve(actor: &Actor, options: &Options, stream: &str) -> Result<()> {
    let member = format!("'{stream}', '{}', '{}'", options.group, actor.name);
    let lease = format!("CALL respool.lease_batch({member}, {BATCH_SIZE})");
    let mut idle_polls = 0;
    while idle_polls < IDLE_POLLS {
        let mut connection = actor.connection(stream).await?;
        if actor.end.is_cancelled() {
            connection.batch_execute(&format!("CALL respool.leave_group({member})")).await?;
            break;
        }
        // As text, since nothing else here needs a type for UUIDs.
        let answer = connection.simple_query(&lease).await?;
        let batch = answer.iter().find_map(|part| match part {
            tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        match batch {
            Some(batch) => handle(actor, options, stream, &mut connection, batch).await?,
            None => idle_polls += 1,
        }
        sleep(if batch.is_some() { BREATH / 4 } else { BREATH }).await;
    }
    Ok(())
}

async fn handle(
    actor: &Actor,
    options: &Options,
    stream: &str,
    connection: &mut tokio_postgres::Client,
    batch: &str,
) -> Result<()> {
    let transaction = connection.transaction().await?;
    let rows = transaction.query(MESSAGES, &[&batch]).await?;
    let calls = Vec::from_iter(rows.iter().map(|row| call_of(row, stream, &options.group)));
    actor.ledger.note(calls.iter().cloned().map(Event::Started));
    if options.one_way {
        for call in calls.iter().filter(|call| call.effects) {
            actor.ledger.note([Event::Acted(call.clone())]);
            sleep(Duration::from_millis(1)).await;
        }
    } else {
        let payloads = Vec::from_iter(calls.iter().map(|call| call.payload.cast_signed()));
        let repeats = Vec::from_iter(calls.iter().map(|call| call.repeat));
        transaction.execute(RECORD_EFFECTS, &[&payloads, &repeats]).await?;
    }
    transaction.execute("SELECT respool.commit_batch($1::text::uuid)", &[&batch]).await?;
    actor.ledger.note(calls.into_iter().map(Event::Succeeded));
    actor.freeze_if_asked()?;
    Ok(transaction.commit().await?)
}

fn call_of(row: &Row, stream: &str, group: &str) -> Call {
    Call {
        group: group.to_owned(),
        id: row.get::<_, i64>("id").unsigned_abs(),
        share: row.get::<_, i32>("share") as u16,
        payload: row.get::<_, i64>("payload").unsigned_abs() / cents::factor(stream),
        repeat: row.get("repeat"),
        effects: row.get("effects"),
        uncertain: row.get("uncertain"),
        effect_only: row.get("effect_only"),
    }
}
