//! `respool stream`.

use std::time::Duration;

use respool::{ErrorKind, Printable, Raw, Stream, StreamConfig, StreamKind, StreamStatus};
use serde_json::json;

use crate::context::{Context, DryRun};
use crate::fault::{self, Fault, Result};
use crate::output::{self, bytes, label, merged, table};
use crate::values::{self, Limit};
use crate::views::stream::{fields, retention, versions};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Create a stream unless it exists, and the schema if need be
    #[command(after_help = "Example:\n  respool stream create orders --shares 16 --retention 30d")]
    Create {
        /// The stream's name
        stream: String,
        /// How many members can work at once, up to 256; fixed for good [default: 8]
        #[arg(long, value_name = "N")]
        shares: Option<u16>,
        /// Make it a queue: it has one group, and a finished message is gone
        #[arg(long)]
        queue: bool,
        #[command(flatten)]
        settings: Settings,
    },
    /// List all streams
    #[command(after_help = "Example:\n  respool stream list")]
    List,
    /// Show a stream, its payload versions, and what holds its retention back
    #[command(after_help = "Example:\n  respool stream show orders")]
    Show {
        /// The stream's name
        stream: String,
    },
    /// Change a stream's settings
    #[command(after_help = "Example:\n  respool stream set orders --retention-size 50GB")]
    Set {
        /// The stream's name
        stream: String,
        #[command(flatten)]
        settings: Settings,
        /// Stop holding retention back for this standby, as `stream show` names it
        #[arg(long, value_name = "DATABASE")]
        forget_mirror: Option<String>,
    },
    /// Delete a stream with its messages and groups
    #[command(after_help = "Example:\n  respool stream delete orders --dry-run")]
    Delete {
        /// The stream's name
        stream: String,
        /// Also delete acknowledged messages that a failover has left in this copy alone
        #[arg(long)]
        accept_loss: bool,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// Free the name of a stream that lives in another database
    ///
    /// Deleting a standby or a former primary leaves its name behind, so that services are told
    /// where the stream lives. Once it is free, the next to register it makes a new, empty stream.
    #[command(after_help = "Example:\n  respool stream forget clicks --dry-run")]
    Forget {
        /// The stream's name
        stream: String,
        #[command(flatten)]
        dry_run: DryRun,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Settings {
    /// How long to keep messages, as in 30d [default: forever]
    #[arg(long, value_name = "DURATION", value_parser = values::duration_limit)]
    retention: Option<Limit<Duration>>,
    /// About how much disk it may take, as in 50GB [default: none]
    #[arg(long, value_name = "SIZE", value_parser = values::size_limit)]
    retention_size: Option<Limit<u64>>,
    /// Let retention remove what a group has not read, leaving a recorded gap
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    allow_drop_past_committed: Option<bool>,
    /// Drop a message once a later one has its key, and every group has passed it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    compact: Option<bool>,
    /// How long an idempotency key is remembered [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    idempotency_window: Option<Duration>,
    /// How long retention keeps what an undo needs [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    undo_window: Option<Duration>,
    /// The largest payload, up to 64MiB [default: 8MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    max_message_size: Option<u64>,
}

impl Settings {
    fn over(&self, mut config: StreamConfig) -> StreamConfig {
        if let Some(Limit(age)) = self.retention {
            config = config.retention(age);
        }
        if let Some(Limit(bytes)) = self.retention_size {
            config = config.retention_bytes(bytes);
        }
        if let Some(allow) = self.allow_drop_past_committed {
            config = config.allow_drop_past_committed(allow);
        }
        if let Some(compact) = self.compact {
            config = config.compact(compact);
        }
        if let Some(window) = self.idempotency_window {
            config = config.idempotency_window(window);
        }
        if let Some(window) = self.undo_window {
            config = config.undo_window(window);
        }
        if let Some(size) = self.max_message_size {
            config = config.max_message_bytes(size.try_into().unwrap_or(usize::MAX));
        }
        config
    }
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result {
        let client = context.client().await?;
        match self {
            Self::Create { stream: name, shares, queue, settings } => {
                let stream = client.stream::<Raw>(&name);
                // What is not given is no difference from what is stored.
                let mut config = settings.over(match stream.config().await {
                    Err(error)
                        if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid) =>
                    {
                        StreamConfig::default()
                    }
                    stored => stored?,
                });
                config.shares = shares.unwrap_or(config.shares);
                config.kind = if queue { StreamKind::Queue } else { config.kind };
                let registered = stream.register(config).await?;
                if !registered.differing.is_empty() {
                    output::note("Its settings are unchanged; `respool stream set` changes them.");
                }
                let shares = registered.config.shares;
                context.print(
                    &merged(&registered, &json!({ "stream": name })),
                    |_| match registered.created {
                        true => format!("Created stream {name} with {shares} shares."),
                        false => format!("Stream {name} exists already, with {shares} shares."),
                    },
                )
            }
            Self::List => {
                let mut streams = Vec::new();
                for name in client.stream_names().await? {
                    streams.push(client.stream::<Raw>(&name).status().await?);
                }
                context.print(&streams, |streams| list(streams))
            }
            Self::Show { stream } => {
                let stream = client.stream::<Raw>(&stream);
                let (status, in_use) = (stream.status().await?, stream.versions().await?);
                context.print(&merged(&status, &json!({ "versions": in_use })), |_| {
                    versions(fields(&status), &in_use)
                        .with_each("group", &status.groups)
                        .to_string()
                })
            }
            Self::Set { stream, settings, forget_mirror } => {
                let stream = client.stream::<Raw>(&stream);
                if let Some(database) = forget_mirror {
                    stream.forget_mirror(&database).await?;
                }
                stream.configure(|config| settings.over(config)).await?;
                context.print(&stream.status().await?, show)
            }
            Self::Delete { stream, accept_loss, dry_run } => {
                let stream = client.stream::<Raw>(&stream);
                let (status, database) = (stream.status().await?, stream.database());
                refuse_other_copy(&stream)?;
                let result =
                    |applied| merged(&status, &json!({ "applied": applied, "database": database }));
                let plan = format!(
                    "Plan: delete this stream from {database}, for good\n{}",
                    show(&status)
                );
                if !context.approve(&dry_run, plan, &result(false))? {
                    return Ok(());
                }
                if accept_loss {
                    stream.delete_accepting_loss().await?;
                } else {
                    stream.delete().await?;
                }
                context.print(&result(true), |_| format!("Deleted stream {}.", stream.name()))
            }
            Self::Forget { stream, dry_run } => {
                forget(context, &client.stream(&stream), &dry_run).await
            }
        }
    }
}

/// Whoever clears an old copy away with both URLs set must not lose the stream itself.
fn refuse_other_copy(stream: &Stream<Raw>) -> Result {
    if !stream.lives_at_standby_url() {
        return Ok(());
    }
    let (name, database) = (stream.name(), stream.database());
    Err(Fault::new(
        fault::BAD_USAGE,
        format!("stream \"{name}\" lives in {database}, and not in the database at --url"),
        "Name the database whose copy is to go with --url, and give no standby: --standby-url ''.",
    ))
}

async fn forget(context: &Context, stream: &Stream<Raw>, dry_run: &DryRun) -> Result {
    let (name, moved_to) = (Printable(stream.name()), stream.moved_to().await?);
    let result =
        |applied| json!({ "applied": applied, "stream": stream.name(), "moved_to": moved_to });
    let Some(database) = &moved_to else {
        // For the error about a name that is not known at all.
        stream.config().await?;
        let text = format!("Stream {name} exists, so there is no name to free.");
        return context.print(&result(false), |_| text);
    };
    let plan = format!(
        "Plan: forget that stream {name} lives in {}\n\
         A service with only this URL will then make a new, empty stream of that name.",
        Printable(database)
    );
    if !context.approve(dry_run, plan, &result(false))? {
        return Ok(());
    }
    context.print(&result(stream.forget().await?), |_| format!("The name {name} is free."))
}

fn list(streams: &[StreamStatus]) -> String {
    let row = |status: &StreamStatus| {
        [
            status.stream.clone(),
            label(status.config.kind),
            label(status.role),
            status.config.shares.to_string(),
            status.messages.to_string(),
            bytes(status.disk_bytes),
            status.groups.len().to_string(),
            retention(&status.config),
        ]
    };
    table(
        ["STREAM", "KIND", "ROLE", "SHARES", "MESSAGES", "DISK", "GROUPS", "RETENTION"],
        streams.iter().map(row),
    )
}

fn show(status: &StreamStatus) -> String {
    fields(status).with_each("group", &status.groups).to_string()
}
