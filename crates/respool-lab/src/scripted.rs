//! A member that does what each payload says, and prints what it sees. `programs/` has the same
//! member in Python and in TypeScript, and one table of scenarios runs against all three.
//!
//! A payload is a list of steps, one for each time that this process is given the message. The
//! last one repeats.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::sync::Mutex;
use std::time::Duration;

use nix::sys::signal::{Signal, raise};
use respool::{Batch, Client, Delivery, Failure};
use serde::Deserialize;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::languages::{Language, program};
use crate::{Result, sql};

type Steps = Vec<String>;

#[derive(Debug, Deserialize)]
struct Options {
    url: String,
    standby: Option<String>,
    concurrency: usize,
    batch: Option<usize>,
    timeout_ms: u64,
    until_idle: bool,
    max_messages: Option<u64>,
}

struct Member {
    options: Options,
    times: Mutex<HashMap<u64, usize>>,
    /// Opened by a line on standard input.
    gate: CancellationToken,
}

pub(crate) async fn run(options: &str, language: Option<Language>) -> Result<()> {
    if let Some(language) = language {
        let mut command =
            language.command(program!("scripted"), &serde_json::from_str(options)?)?;
        return Err(command.as_std_mut().exec().into());
    }
    let (options, gate) = (serde_json::from_str(options)?, CancellationToken::new());
    let opened = gate.clone().drop_guard();
    std::thread::spawn(move || (std::io::stdin().lines().next(), drop(opened)));
    match (Member { options, times: Mutex::default(), gate }).consume().await? {
        Ok(handled) => println!("{}", json!({ "event": "done", "handled": handled })),
        Err(error) => println!("{}", json!({ "event": "error", "code": error.code().as_str() })),
    }
    Ok(())
}

impl Member {
    async fn consume(&self) -> Result<respool::Result<u64>> {
        let options = &self.options;
        let mut terminated = signal(SignalKind::terminate())?;
        let mut builder = Client::builder();
        if let Some(url) = &options.standby {
            builder = builder.standby(url);
        }
        let group = builder.connect(&options.url).await?.stream::<Steps>("orders").group("indexer");
        let mut member = match options.batch {
            Some(size) => group.consume_batches(size, async |batch| self.handle_all(&batch).await),
            None => group.consume(async |delivery| self.handle(&delivery).await),
        };
        if options.until_idle {
            member = member.until_idle();
        }
        if let Some(count) = options.max_messages {
            member = member.max_messages(count);
        }
        let member = member.concurrency(options.concurrency);
        let member = member.timeout(Duration::from_millis(options.timeout_ms));
        Ok(member.until(async move { _ = terminated.recv().await }).await.map(|it| it.handled))
    }

    async fn handle_all(&self, batch: &Batch<Steps>) -> Result<(), Failure> {
        for delivery in batch {
            if batch.is_held_back(delivery) {
                continue;
            }
            match self.handle(delivery).await {
                Err(failure) if failure.error() == Some("only this") => {
                    batch.fail(delivery, failure)
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn handle(&self, delivery: &Delivery<Steps>) -> Result<(), Failure> {
        let id = delivery.id().get();
        let start = json!({
            "event": "start",
            "id": id,
            "attempt": delivery.attempt(),
            "repeat": delivery.is_repeat(),
            "effects": delivery.effects_allowed(),
            "uncertain": delivery.is_uncertain(),
            "last_error": Delivery::last_error(delivery),
        });
        println!("{start}");
        let times = {
            let mut times = self.times.lock().map_err(|error| error.to_string())?;
            *times.entry(id).and_modify(|times| *times += 1).or_default()
        };
        let steps = delivery.payload();
        self.take(&steps[times.min(steps.len() - 1)], delivery).await?;
        println!("{}", json!({ "event": "end", "id": id }));
        Ok(())
    }

    async fn take(&self, step: &str, delivery: &Delivery<Steps>) -> Result<(), Failure> {
        match step {
            "fail" => return Err("told to fail".into()),
            "fail-alone" => return Err("only this".into()),
            "give-up" => return Err(Failure::give_up("told to give up")),
            "uncertain" => return Err(Failure::uncertain("no answer")),
            "delay" => return Err(Failure::delay(Duration::from_millis(50))),
            "stop" => return Err(Failure::stop()),
            "wait" => self.gate.cancelled().await,
            "yield" => tokio::time::sleep(Duration::from_millis(1)).await,
            "block" => std::thread::sleep(Duration::from_millis(4500)),
            "die" if !delivery.is_uncertain() => raise(Signal::SIGKILL)?,
            "wind-down" => {
                Delivery::context(delivery).winding_down().await;
                return Err(Failure::delay(Duration::ZERO));
            }
            "commit" | "commit-and-fail" | "roll-back" => self.write(step, delivery).await?,
            _ => {}
        }
        Ok(())
    }

    async fn write(&self, step: &str, delivery: &Delivery<Steps>) -> Result<()> {
        let mut connection = sql::connect(&self.options.url).await?;
        let mut transaction = connection.transaction().await?;
        let id = delivery.id().get().cast_signed();
        transaction.execute("INSERT INTO effects VALUES ($1)", &[&id]).await?;
        delivery.commit_within(&mut transaction).await?;
        match step {
            "roll-back" => transaction.rollback().await?,
            _ => transaction.commit().await?,
        }
        if step == "commit-and-fail" { Err("too late".into()) } else { Ok(()) }
    }
}
