//! The steps of an erasure.

use serde::Deserialize;

use super::report::{Erased, Erasure};
use crate::base::error::Result;
use crate::base::ids::MessageId;
use crate::db::Store;
use crate::db::call::calls;

/// A preview as far as it has got.
#[derive(Default, Deserialize)]
pub(crate) struct Counted {
    pub(super) counts: Erased,
    /// `None` at the end.
    pub(super) next: Option<MessageId>,
}

calls! {
    /// The stream and those that hold the same messages, in the order in which to erase.
    StreamsToErase<'a> = streams_to_erase(stream: &'a str) -> Vec<String>, reads;
    PreviewErasure<'a> = preview_erasure(
        stream: &'a str,
        key: &'a str,
        from: MessageId,
        counts: Erased,
    ) -> Counted, reads;
    /// Sending it again with the same `uid` changes nothing.
    BeginErasure<'a> = begin_erasure(
        stream: &'a str,
        key: &'a str,
        uid: &'a str,
        client: String,
        reason: Option<&'a str>,
    );
    /// Does a page of the oldest unfinished erasure, and says whether there was one.
    ContinueErasure<'a> = continue_erasure(stream: &'a str, key: Option<&'a str>) -> bool;
    ListErasures<'a> = list_erasures(
        stream: &'a str,
        uid: Option<&'a str>,
        limit: i32,
    ) -> Vec<Erasure>, reads;
}

impl Store {
    /// Finishes those of the stream and of the streams with the same messages. The `key` of one of
    /// them makes that quicker.
    pub(crate) async fn finish_erasures(&self, stream: &str, key: Option<&str>) -> Result<()> {
        for stream in &self.call(StreamsToErase { stream }).await? {
            while self.call(ContinueErasure { stream, key }).await? {}
        }
        Ok(())
    }
}
