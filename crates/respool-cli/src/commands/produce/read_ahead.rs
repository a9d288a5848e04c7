//! Reading the next batch on a thread of its own, while the last is on its way.
//!
//! A batch is whatever has been read by the time that it is taken, so a slow pipe waits for nothing.

use std::io::Read;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use super::{Message, Template};
use crate::fault::Result;
use crate::input::{Options, read_messages};

const BATCH_MESSAGES: usize = 4000;
/// A batch may pass this by one message.
const BATCH_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Taken {
    pub(super) messages: Vec<Message>,
    /// Set if the input ends after them, or has a bad line there.
    pub(super) end: Option<Result>,
}

pub(super) struct ReadAhead(Arc<Shared>);

#[derive(Default)]
struct Shared {
    batch: Mutex<Batch>,
    has_room: Condvar,
    has_news: Notify,
}

#[derive(Default)]
struct Batch {
    read: Taken,
    bytes: usize,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.read.messages.len() >= BATCH_MESSAGES || self.bytes >= BATCH_BYTES
    }
}

impl ReadAhead {
    /// If nothing more is taken, the thread waits until the process ends.
    pub(super) fn start(
        input: impl Read + Send + 'static,
        options: Options,
        template: Template,
    ) -> Self {
        let shared = Arc::<Shared>::default();
        let filled = Arc::clone(&shared);
        std::thread::spawn(move || {
            let end = read_messages(input, options)
                .try_for_each(|read| Message::checked(read, &template).map(|one| filled.add(one)));
            filled.lock().read.end = Some(end);
            filled.has_news.notify_one();
        });
        Self(shared)
    }

    /// Waits for a message, or for the end. Cancel safe.
    pub(super) async fn take(&self) -> Taken {
        self.take_when(|batch| !batch.read.messages.is_empty()).await
    }

    /// Waits for a full batch, or for the end. Cancel safe.
    pub(super) async fn take_full(&self) -> Taken {
        self.take_when(Batch::is_full).await
    }

    async fn take_when(&self, is_enough: fn(&Batch) -> bool) -> Taken {
        loop {
            {
                let mut batch = self.0.lock();
                if is_enough(&batch) || batch.read.end.is_some() {
                    self.0.has_room.notify_one();
                    return std::mem::take(&mut *batch).read;
                }
            }
            self.0.has_news.notified().await;
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Batch> {
        self.batch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, message: Message) {
        let waited = self.has_room.wait_while(self.lock(), |batch| batch.is_full());
        let mut batch = waited.unwrap_or_else(PoisonError::into_inner);
        batch.bytes += message.size();
        batch.read.messages.push(message);
        if batch.read.messages.len() == 1 || batch.is_full() {
            self.has_news.notify_one();
        }
    }
}
