//! `respool dead`.

use jiff::Timestamp;
use respool::{
    Attempt, DeadFilter, DeadLetter, DeadLetters, Group, MessageId, Position, Printable, Raw,
};
use serde::Serialize;
use serde_json::json;

use crate::context::{Context, DryRun, GroupArgs};
use crate::fault::{self, Fault, Result};
use crate::output::{self, MessageJson, merged, message_fields, or_dash, table};
use crate::values;
use crate::views::group::last_error;

const ERROR_CHARS_IN_LIST: usize = 60;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List dead letters, each with its last error
    #[command(after_help = "Example:\n  respool dead list orders mailer --since '1h ago'")]
    List(Selection),
    /// Show dead letters whole, with every attempt
    #[command(after_help = "Example:\n  respool dead show orders mailer 101")]
    Show(Selection),
    /// Deliver dead letters again, with fresh attempts
    #[command(after_help = "Example:\n  respool dead redrive orders mailer --error timeout")]
    Redrive(Resolve),
    /// Give dead letters up for good
    #[command(after_help = "Example:\n  respool dead discard orders mailer 101 102")]
    Discard(Discard),
}

#[derive(Debug, clap::Args)]
pub(crate) struct Selection {
    #[command(flatten)]
    name: GroupArgs,
    /// Only these ids [default: all]
    #[arg(value_name = "ID")]
    ids: Vec<u64>,
    /// Only those that died at or after this time
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    since: Option<Position>,
    /// Only those that died at or before this time
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    until: Option<Position>,
    /// Only those whose last error contains this
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Resolve {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    dry_run: DryRun,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Discard {
    #[command(flatten)]
    resolve: Resolve,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(Serialize)]
struct LetterJson<'a> {
    #[serde(flatten)]
    message: MessageJson<'a>,
    died_at: Timestamp,
    error: &'a str,
    attempts: &'a [Attempt],
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result {
        match self {
            Self::List(selection) => selection.print(context, list).await.map(drop),
            Self::Show(selection) => match selection.print(context, show).await? {
                0 if !selection.ids.is_empty() => Err(Fault::new(
                    fault::UNKNOWN_DEAD_LETTER,
                    "no such message is a dead letter of this group",
                    "See `respool dead list`.",
                )),
                _ => Ok(()),
            },
            Self::Redrive(resolve) => resolve.run(context, true, None).await,
            Self::Discard(Discard { resolve, reason }) => {
                resolve.run(context, false, reason.as_deref()).await
            }
        }
    }
}

impl Selection {
    async fn letters(&self, group: &Group<Raw>) -> Result<DeadLetters> {
        let all = DeadFilter::default();
        let mut filter = if self.ids.is_empty() {
            all
        } else {
            all.ids(self.ids.iter().copied().map(MessageId::new))
        };
        if self.since.or(self.until).is_some() {
            let now = group.status().await?.time;
            if let Some(Position::AtTime(time)) = self.since.map(|since| since.fixed(now)) {
                filter = filter.since(time);
            }
            if let Some(Position::AtTime(time)) = self.until.map(|until| until.fixed(now)) {
                filter = filter.until(time);
            }
        }
        Ok(group.dead_letters(self.error.iter().fold(filter, DeadFilter::error)))
    }

    /// Prints a page at a time, so that any number fits in memory, and says how many.
    async fn print(&self, context: &Context, text: fn(&[DeadLetter]) -> String) -> Result<usize> {
        let letters = self.letters(&context.group(&self.name).await?).await?;
        let mut page = letters.page(None).await?;
        let (mut array, mut count) = (output::JsonArray::default(), 0);
        while let Some(last) = page.last() {
            if context.json {
                page.iter().try_for_each(|letter| array.add(&as_json(letter)))?;
            } else {
                output::line(text(&page))?;
            }
            count += page.len();
            page = letters.page(Some(last.message.id())).await?;
        }
        if context.json {
            array.end()?;
        } else {
            output::note(format_args!("{}.", dead_letters(count as u64)));
        }
        Ok(count)
    }
}

impl Resolve {
    async fn run(self, context: &Context, redrive: bool, reason: Option<&str>) -> Result {
        let (client, name) = (context.client().await?, &self.selection.name);
        let stream = client.stream::<Raw>(&name.stream);
        let letters = self.selection.letters(&stream.group(&name.group)).await?;
        let plan = if redrive { letters.redrive().await? } else { letters.discard().await? };
        let (verb, done) = if redrive { ("redrive", "Redrove") } else { ("discard", "Discarded") };

        let (preview, database) = (plan.preview().clone(), stream.database());
        let result = |applied, count| {
            merged(&preview, &json!({ "applied": applied, "count": count, "database": database }))
        };
        if preview.count == 0 {
            return context
                .print(&result(false, 0), |_| format!("There are no dead letters to {verb}."));
        }
        let text = format!(
            "Plan: {verb} {} dead letters (ids {} to {}) of group {} of stream {}, in {database}",
            preview.count,
            or_dash(preview.first_id),
            or_dash(preview.last_id),
            name.group,
            name.stream,
        );
        if !context.approve(&self.dry_run, text, &result(false, preview.count))? {
            return Ok(());
        }
        let count = reason.into_iter().fold(plan, respool::DeadPlan::reason).apply().await?;
        context.print(&result(true, count), |_| format!("{done} {}.", dead_letters(count)))
    }
}

fn as_json(letter: &DeadLetter) -> LetterJson<'_> {
    LetterJson {
        message: MessageJson::new(&letter.message),
        died_at: letter.died_at,
        error: last_error(letter),
        attempts: &letter.attempts,
    }
}

fn list(letters: &[DeadLetter]) -> String {
    let row = |letter: &DeadLetter| {
        [
            letter.message.id().to_string(),
            letter.message.share().to_string(),
            or_dash(letter.message.key()),
            format!("{:.0}", letter.died_at),
            letter.attempts.len().to_string(),
            last_error(letter).chars().take(ERROR_CHARS_IN_LIST).collect(),
        ]
    };
    table(["ID", "SHARE", "KEY", "DIED", "ATTEMPTS", "ERROR"], letters.iter().map(row))
}

fn show(letters: &[DeadLetter]) -> String {
    let whole = |DeadLetter { message, died_at, attempts, .. }: &DeadLetter| {
        let attempt = |a: &Attempt| format!("{} by {}: {}", a.time, Printable(&a.member), a.error);
        let fields = message_fields(message)
            .with("payload", String::from_utf8_lossy(message))
            .with_each("attempt", attempts.iter().map(attempt))
            .with("died", died_at);
        format!("{fields}\n")
    };
    letters.iter().map(whole).collect::<Vec<_>>().join("\n")
}

fn dead_letters(count: u64) -> String {
    format!("{count} dead letter{}", if count == 1 { "" } else { "s" })
}
