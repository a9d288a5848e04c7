//! Lets concurrent produces to one stream share a commit.
//!
//! Nothing waits for a timer: a batch is whatever arrived while the last one was on its way, and
//! whatever keeps arriving once that is answered.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::Receipt;
use super::appender::{Appender, Commit};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::log::packed::Packed;

const MAX_MESSAGES: usize = 4096;
const MAX_BYTES: usize = 4 << 20;

type Request = (Arc<Packed>, oneshot::Sender<Result<Receipt>>);

#[derive(Debug)]
pub(super) struct Producer {
    appender: Arc<Appender>,
    requests: mpsc::Sender<Request>,
    _task: AbortOnDropHandle<()>,
}

impl Producer {
    pub(super) fn start(appender: Appender) -> Arc<Self> {
        let appender = Arc::new(appender);
        let (requests, queue) = mpsc::channel(MAX_MESSAGES);
        let task = tokio::spawn(serve(Arc::clone(&appender), queue));
        Arc::new(Self { appender, requests, _task: AbortOnDropHandle::new(task) })
    }

    /// Appends in a commit of its own.
    pub(super) async fn append(&self, packed: &Packed) -> Result<Receipt> {
        Ok(self.appender.append(&[packed], Commit::Own).await?.pop().unwrap_or_default())
    }

    /// Appends in a commit shared with other callers.
    pub(super) async fn enqueue(&self, packed: Arc<Packed>) -> Result<Receipt> {
        let (answer, receipt) = oneshot::channel();
        // If the task is gone the answer is dropped, which the next line reports.
        self.requests.send((packed, answer)).await.ok();
        receipt.await.unwrap_or_else(|_| {
            Err(Error::new(
                Code::OutcomeUnknown,
                "the runtime on which this client produces has shut down",
                "Use a client only within one tokio runtime.",
            ))
        })
    }
}

async fn serve(appender: Arc<Appender>, mut queue: mpsc::Receiver<Request>) {
    let mut answered = 0;
    while let Some(first) = queue.recv().await {
        let mut bytes = first.0.size();
        let mut batch = vec![first];
        let mut may_wait = true;
        while batch.len() < MAX_MESSAGES && bytes < MAX_BYTES {
            if let Ok(next) = queue.try_recv() {
                bytes += next.0.size();
                batch.push(next);
                may_wait = true;
            } else if batch.len() < answered && std::mem::take(&mut may_wait) {
                // Callers that have just been answered are about to return. Leaving with the first
                // of them would split them into two batches for good.
                tokio::task::yield_now().await;
            } else {
                break;
            }
        }

        answered = batch.len();
        append_together(&appender, batch).await;
    }
}

async fn append_together(appender: &Appender, mut batch: Vec<Request>) {
    let receipts = loop {
        let parts: Vec<_> = batch.iter().map(|(packed, _)| &**packed).collect();
        match appender.append(&parts, Commit::Shared).await {
            Err(error) if error.code() == Code::TooLarge => {}
            receipts => break receipts,
        }
        // One caller's oversized message must not fail the others'.
        let limit = appender.max_message_bytes();
        for (packed, answer) in std::mem::take(&mut batch) {
            match packed.check_payloads(limit) {
                Ok(()) => batch.push((packed, answer)),
                Err(error) => drop(answer.send(Err(error))),
            }
        }
    };
    for (n, (_, answer)) in batch.into_iter().enumerate() {
        answer
            .send(receipts.as_ref().map(|receipts| receipts[n].clone()).map_err(Error::clone))
            .ok();
    }
}
