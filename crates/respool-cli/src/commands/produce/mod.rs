//! `respool produce`.

mod read_ahead;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use jiff::Timestamp;
use respool::{Draft, Raw, Receipt, Stream};
use serde::Serialize;
use tokio::sync::watch;

use self::read_ahead::{ReadAhead, Taken};
use crate::choices::Stamps;
use crate::context::Context;
use crate::fault::{self, Fault, Result};
use crate::input::{self, FieldPath, Format, Options, read_messages};
use crate::progress::progress_bar;
use crate::{interrupt, output, values};

/// Produce JSON Lines, the elements of one JSON array, or the rows of a table
///
/// A file is checked first, so one with a bad line produces nothing. A pipe is produced as it
/// arrives, and an error says how many messages went in.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool produce orders orders.ndjson --key-field customer.id")]
#[command(group = clap::ArgGroup::new("keyed").args(["key", "key_field"]))]
pub(crate) struct Args {
    /// The stream's name
    stream: String,
    /// The file to read [default: standard input]
    file: Option<PathBuf>,
    /// The field whose value keeps messages in order
    #[arg(long, value_name = "a.b", conflicts_with = "key")]
    key_field: Option<FieldPath>,
    /// The field by whose value a repeat is dropped
    #[arg(long, value_name = "a.b")]
    idempotency_field: Option<FieldPath>,
    /// The field whose value is the subject
    #[arg(long, value_name = "a.b", conflicts_with = "subject")]
    subject_field: Option<FieldPath>,
    /// Take each line as it is, JSON or not
    #[arg(long)]
    raw: bool,
    /// csv: a table with a header row; each row becomes a JSON object of strings
    #[arg(long, default_value = "json", value_parser = ["json", "csv"], conflicts_with_all = ["raw", "envelope"])]
    format: String,
    /// The table's separator: one character, or tab [default: that of its header]
    #[arg(long, value_name = "CHAR", value_parser = values::delimiter)]
    delimiter: Option<u8>,
    /// Take whole messages, as `read --json` prints them; each one's time goes into the header original-time
    #[arg(long, conflicts_with_all = ["raw", "keyed", "idempotency_field", "subject_field", "tombstone"])]
    envelope: bool,
    #[command(flatten)]
    template: Template,
}

/// What all the messages have in common.
#[derive(Debug, Clone, clap::Args)]
struct Template {
    #[command(flatten)]
    stamps: Stamps,
    /// Keep them out of the stream for this long, up to 10 years
    #[arg(long, value_name = "DURATION", value_parser = values::duration, group = "due")]
    delay: Option<Duration>,
    /// Keep them out of the stream until this time
    #[arg(long, value_name = "TIME", value_parser = values::instant, group = "due")]
    at: Option<Timestamp>,
    /// Have each cancel the delayed messages with its idempotency key, or else its key
    #[arg(long, requires = "due")]
    replace: bool,
    /// Delete the value of --key, and read no input; or that of each line's --key-field
    #[arg(long, requires = "keyed")]
    tombstone: bool,
}

impl Template {
    fn onto<'a>(&'a self, draft: Draft<'a, Raw>) -> Draft<'a, Raw> {
        let draft = self.delay.into_iter().fold(self.stamps.onto(draft), Draft::delay);
        let draft = self.at.into_iter().fold(draft, Draft::deliver_at);
        if self.replace { draft.replace() } else { draft }
    }
}

#[derive(Debug, Default, Serialize)]
struct Totals {
    produced: u64,
    /// How many of those wait for their time.
    #[serde(skip_serializing_if = "is_zero")]
    delayed: u64,
    duplicates: u64,
    /// The line on which the last of them begins.
    last_line: Option<u64>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Totals {
    fn add(&mut self, receipt: &Receipt) {
        self.produced += receipt.produced;
        self.delayed += receipt.delayed;
        self.duplicates += receipt.duplicates;
    }

    fn so_far(&self) -> String {
        match self.last_line {
            Some(line) => {
                format!("{} messages went in, up to the one at line {line}.", self.produced)
            }
            None => "0 messages went in.".to_owned(),
        }
    }

    fn in_words(&self) -> String {
        let when = if self.delayed > 0 { " for later" } else { "" };
        format!("Produced {}{when}; dropped {} duplicates.", self.produced, self.duplicates)
    }
}

struct Message {
    line: u64,
    payload: Raw,
    key: Option<String>,
    idempotency_key: Option<String>,
    subject: Option<String>,
    version: Option<u32>,
    headers: BTreeMap<String, String>,
    is_tombstone: bool,
}

impl Message {
    fn checked(
        read: Result<input::Message, input::InputError>,
        template: &Template,
    ) -> Result<Self> {
        let input::Message {
            line,
            payload,
            key,
            idempotency_key,
            subject,
            version,
            headers,
            is_tombstone,
        } = read?;
        let is_tombstone = is_tombstone || template.tombstone;
        let bad_line = |cause: &str, next_step: &str| {
            Fault::new(fault::BAD_INPUT, format!("line {line}: {cause}"), next_step)
        };
        if is_tombstone && key.is_none() {
            return Err(bad_line("a tombstone has no key", "Give every line the key to delete."));
        }
        let message = Self {
            line,
            payload: Raw::new(payload),
            key,
            idempotency_key,
            subject,
            version,
            headers,
            is_tombstone,
        };
        let checked = message.draft(template).check();
        checked.map_err(|error| bad_line(error.cause(), error.next_step()))?;
        Ok(message)
    }

    fn size(&self) -> usize {
        let texts = [&self.key, &self.idempotency_key, &self.subject].into_iter().flatten();
        let headers = self.headers.iter().flat_map(|(name, value)| [name, value]);
        self.payload.len() + texts.chain(headers).map(String::len).sum::<usize>()
    }

    fn draft<'a>(&'a self, template: &'a Template) -> Draft<'a, Raw> {
        let draft = match &self.key {
            Some(key) if self.is_tombstone => Draft::tombstone(key),
            key => key.iter().fold(Draft::new(&self.payload), Draft::key),
        };
        let draft = self.idempotency_key.iter().fold(draft, Draft::idempotency_key);
        let draft = self.version.into_iter().fold(draft, Draft::version);
        let draft =
            self.headers.iter().fold(draft, |draft, (name, value)| draft.header(name, value));
        template.onto(self.subject.iter().fold(draft, Draft::subject))
    }
}

impl Args {
    pub(super) async fn run(self, context: &Context) -> Result {
        // So that a slip in a flag is not blamed on the first line.
        self.template.onto(Draft::tombstone("")).check()?;
        match &self.template.stamps.key {
            Some(key) if self.template.tombstone => self.delete(context, key).await,
            _ => self.produce_input(context).await,
        }
    }

    fn format(&self) -> Result<Format> {
        Ok(match self.format.as_str() {
            "csv" => Format::Csv(self.delimiter),
            _ if self.delimiter.is_some() => {
                return Err(Fault::new(
                    fault::BAD_USAGE,
                    "only a table has a delimiter",
                    "Add --format csv.",
                ));
            }
            _ if self.raw => Format::Raw,
            _ if self.envelope => Format::Envelope,
            _ => Format::Json,
        })
    }

    async fn delete(&self, context: &Context, key: &str) -> Result {
        if self.file.is_some() || self.idempotency_field.is_some() || self.subject_field.is_some() {
            let cause = "a tombstone for --key reads no input";
            return Err(Fault::new(
                fault::BAD_USAGE,
                cause,
                "To delete each line's key, use --key-field.",
            ));
        }
        let stream = context.stream(&self.stream).await?;
        let mut totals = Totals::default();
        totals.add(&stream.produce_batch([self.template.onto(Draft::tombstone(key))]).await?);
        context.print(&totals, Totals::in_words)
    }

    async fn produce_input(self, context: &Context) -> Result {
        let (template, format) = (&self.template, self.format()?);
        let mut file = match self.file.filter(|path| path.as_os_str() != "-") {
            Some(path) if path.is_dir() => {
                return Err(Fault::bad_path(&path, &io::ErrorKind::IsADirectory.into()));
            }
            Some(path) => File::open(&path).map_err(|error| Fault::bad_path(&path, &error))?,
            None => File::from(io::stdin().as_fd().try_clone_to_owned()?),
        };
        let stream = context.stream(&self.stream).await?;
        let options = Options {
            max_bytes: stream.config().await?.max_message_bytes,
            format,
            key_field: self.key_field,
            idempotency_field: self.idempotency_field,
            subject_field: self.subject_field,
        };
        if file.is_terminal() {
            output::note("Type one message per line, and end with Ctrl-D.");
        }

        let length = if file.metadata()?.is_file() {
            Some(check(&mut file, &options, template)?)
        } else {
            None
        };
        let bar = progress_bar("producing", length.unwrap_or_default());
        // A file that grows meanwhile is read only as far as it was checked.
        let input = bar.wrap_read(file.take(length.unwrap_or(u64::MAX)));
        let messages = ReadAhead::start(input, options, template.clone());
        let mut totals = Totals::default();
        let result = produce(&stream, messages, template, &mut totals).await;
        bar.finish_and_clear();

        let printed = context.print(&totals, Totals::in_words);
        result.map_err(|fault| fault.after(&totals.so_far())).and(printed)
    }
}

/// Reads the rest of a file without producing, goes back, and says how many bytes that was.
fn check(file: &mut File, options: &Options, template: &Template) -> Result<u64> {
    let start = file.stream_position()?;
    let bar = progress_bar("checking", file.metadata()?.len().saturating_sub(start));
    let checked = read_messages(bar.wrap_read(&*file), options.clone())
        .try_for_each(|read| Message::checked(read, template).map(drop));
    bar.finish_and_clear();
    checked.map_err(|fault| fault.after("Nothing was produced."))?;
    let length = file.stream_position()? - start;
    file.seek(SeekFrom::Start(start))?;
    Ok(length)
}

async fn produce(
    stream: &Stream<Raw>,
    queue: ReadAhead,
    template: &Template,
    totals: &mut Totals,
) -> Result {
    let pack = |Taken { messages, end }| {
        let batch = stream.produce_batch(messages.iter().map(|message| message.draft(template)));
        (batch, messages.last().map(|last| last.line), end)
    };
    let (so_far, last_told) = watch::channel(totals.so_far());
    let last_words =
        move || format!("{} The batch after those may yet go in too.", *last_told.borrow());
    let (mut signalled, mut packed) = (pin!(interrupt::signalled_saying(last_words)?), None);
    loop {
        let next = async {
            match packed.take() {
                Some(packed) => packed,
                None => pack(queue.take().await),
            }
        };
        let (batch, last_line, end) = tokio::select! {
            biased;
            () = &mut signalled => {
                return Err(Fault::new(fault::INTERRUPTED, "interrupted", "Produce the rest later."));
            }
            next = next => next,
        };
        // The next batch is packed while the server stores this one.
        let mut sending = batch.into_future();
        let receipt = tokio::select! {
            biased;
            receipt = &mut sending => receipt,
            taken = queue.take_full() => {
                packed = Some(pack(taken));
                sending.await
            }
        };
        totals.add(&receipt?);
        totals.last_line = last_line.or(totals.last_line);
        so_far.send_replace(totals.so_far());
        if let Some(end) = end {
            return end;
        }
    }
}
