//! Streams: their settings, and finding ids in them.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::settings::StreamConfig;
use crate::base::error::Result;
use crate::base::ids::{Mark, MessageId};
use crate::db::Store;
use crate::group::status::{Registered, StreamStatus};

#[derive(Debug, Deserialize)]
pub(crate) struct StoredStream {
    /// Changes with the settings.
    pub(crate) revision: String,
    pub(crate) replaced_by: Option<String>,
    #[serde(flatten)]
    pub(crate) config: StreamConfig,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Bounds {
    pub(crate) floor: MessageId,
    pub(crate) head: MessageId,
    #[serde(flatten)]
    pub(crate) mark: Mark,
    /// The lowest id of each share that may be read.
    pub(crate) readable_from: Vec<MessageId>,
    /// The database's clock.
    pub(crate) time: Timestamp,
}

impl Store {
    pub(crate) async fn register_stream(
        &self,
        stream: &str,
        config: &StreamConfig,
    ) -> Result<Registered<StreamConfig>> {
        self.call("register_stream", json!({ "stream": stream, "settings": config })).await
    }

    pub(crate) async fn find_stream(&self, stream: &str) -> Result<StoredStream> {
        self.call("find_stream", json!({ "stream": stream })).await
    }

    pub(crate) async fn stream_rate(&self, stream: &str) -> Result<Option<f64>> {
        self.call("stream_rate", json!({ "stream": stream })).await
    }

    pub(crate) async fn configure_stream(
        &self,
        stream: &str,
        changes: Value,
    ) -> Result<StreamConfig> {
        self.call("configure_stream", json!({ "stream": stream, "changes": changes })).await
    }

    pub(crate) async fn delete_stream(&self, stream: &str, accept_loss: bool) -> Result<()> {
        self.perform("delete_copy", json!({ "stream": stream, "accept_loss": accept_loss })).await
    }

    /// Frees the name of a stream that lives elsewhere, and says whether it was taken.
    pub(crate) async fn forget_departure(&self, stream: &str) -> Result<bool> {
        self.call("forget_departure", json!({ "stream": stream })).await
    }

    pub(crate) async fn stream_names(&self) -> Result<Vec<String>> {
        self.call("stream_names", json!({})).await
    }

    pub(crate) async fn stream_status(&self, stream: &str) -> Result<StreamStatus> {
        self.drain(Some(stream)).await?;
        self.call("stream_status", json!({ "stream": stream })).await
    }

    pub(crate) async fn bounds(&self, stream: &str) -> Result<Bounds> {
        self.drain(Some(stream)).await?;
        self.call("stream_bounds", json!({ "stream": stream })).await
    }

    /// Fails unless `id` is retained or is the head.
    pub(crate) async fn locate_id(&self, stream: &str, id: MessageId) -> Result<MessageId> {
        let id = i64::try_from(id.get()).unwrap_or(i64::MAX);
        self.call("locate", json!({ "stream": stream, "id": id })).await
    }

    /// The first message at or after `time`, or the head. Fails if that message has expired.
    pub(crate) async fn locate_time(&self, stream: &str, time: Timestamp) -> Result<MessageId> {
        self.call("locate", json!({ "stream": stream, "time": time })).await
    }

    /// The id that lies `distance` messages from the given positions, on their shares.
    pub(crate) async fn locate_by_distance(
        &self,
        stream: &str,
        positions: &[Option<MessageId>],
        distance: i64,
    ) -> Result<MessageId> {
        let arguments = json!({ "stream": stream, "positions": positions, "distance": distance });
        self.call("locate_by_distance", arguments).await
    }

    /// Fails with the error that names the oldest retained message.
    pub(crate) async fn refuse_expired(&self, stream: &str) -> Result<()> {
        self.perform("refuse_expired", json!({ "stream": stream })).await
    }
}
