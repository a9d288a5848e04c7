//! The one connection on which a client listens, polls and renews. It is outside the pool, so
//! that a busy pool never costs a lease.

use std::future::poll_fn;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client};
use tokio_util::task::AbortOnDropHandle;

use super::{Parameters, RUN, Schema, Store, errors, read_json};
use crate::model::error::Result;
use crate::model::ids::{MessageId, Share};

pub(crate) struct Line {
    client: Client,
    schema: Schema,
    _io: AbortOnDropHandle<()>,
}

#[derive(Deserialize)]
pub(crate) struct Beat {
    pub(crate) snapshot: String,
    pub(crate) streams: Vec<StreamBeat>,
    /// Those that are still members.
    pub(crate) members: Vec<MemberBeat>,
}

#[derive(Deserialize)]
pub(crate) struct StreamBeat {
    pub(crate) id: i32,
    /// `None` once the stream is deleted.
    pub(crate) head: Option<MessageId>,
    pub(crate) token: Option<i64>,
    pub(crate) undrained: bool,
}

#[derive(Deserialize)]
pub(crate) struct MemberBeat {
    pub(crate) id: i64,
    pub(crate) generation: i64,
    pub(crate) free: Vec<Share>,
    /// Another member or a stop has expired, and somebody has to act on that.
    pub(crate) overdue: bool,
}

impl Store {
    /// With `listen`, `on_append` gets the id of each stream that announces messages.
    pub(crate) async fn open_line(
        &self,
        listen: bool,
        on_append: impl Fn(i32) + Send + 'static,
    ) -> Result<Line> {
        let (client, mut io) =
            self.endpoint.connect().await.map_err(|error| errors::connect(error, &self.label()))?;
        let io = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| io.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message
                    && let Ok(stream_id) = notification.payload().parse()
                {
                    on_append(stream_id);
                }
            }
        }));
        if listen && let Err(error) = client.batch_execute("LISTEN respool").await {
            tracing::debug!(error = %errors::driver(&error), "cannot listen, so only polling");
        }
        Ok(Line { client, schema: self.schema.clone(), _io: io })
    }
}

impl Line {
    async fn ask<R: DeserializeOwned>(&self, sql: &str, parameters: &Parameters<'_>) -> Result<R> {
        let rows = self.client.query_typed(&self.schema.qualify(sql), parameters).await;
        read_json(sql, &rows.map_err(|error| errors::driver(&error))?)
    }

    /// `None` if no transaction has ended since the snapshot `seen`.
    pub(crate) async fn poll(
        &self,
        streams: &[i32],
        members: &[i64],
        seen: Option<&str>,
    ) -> Result<Option<Beat>> {
        let parameters: &Parameters<'_> =
            &[(&streams, Type::INT4_ARRAY), (&members, Type::INT8_ARRAY), (&seen, Type::TEXT)];
        self.ask("SELECT respool.pulse($1, $2, $3)", parameters).await
    }

    /// Extends the members' leases, and returns those that are still members.
    pub(crate) async fn renew(&self, members: &[i64], backing_off: &[i64]) -> Result<Vec<i64>> {
        let arguments = json!({ "member_ids": members, "backing_off": backing_off });
        self.ask(RUN, &[(&"renew", Type::TEXT), (&arguments, Type::JSONB)]).await
    }
}
