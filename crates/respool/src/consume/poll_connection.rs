//! The one connection on which a client listens, polls and renews. It is outside the pool, so
//! that a busy pool never costs a lease.

use std::future::poll_fn;

use serde::Deserialize;
use serde_json::json;
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client, Row};
use tokio_util::task::AbortOnDropHandle;

use super::calls::Renew;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::{MessageId, Share};
use crate::db::call::{Call, RUN, read_json};
use crate::db::pool::Access;
use crate::db::statement::{Statement, statements};
use crate::db::{Parameters, Store, column, errors};

pub(crate) struct PollConnection {
    client: Client,
    store: Store,
    _io: AbortOnDropHandle<()>,
}

#[derive(Deserialize)]
pub(crate) struct Poll {
    pub(crate) snapshot: String,
    read_only: bool,
    pub(crate) streams: Vec<PolledStream>,
    /// Those that are still members.
    pub(crate) members: Vec<PolledMember>,
}

#[derive(Deserialize)]
pub(crate) struct PolledStream {
    pub(crate) id: i32,
    /// `None` once the stream is deleted.
    pub(crate) head: Option<MessageId>,
    pub(crate) token: Option<i64>,
    pub(crate) undrained: bool,
    /// How long it is until a delayed message or a schedule is due.
    pub(crate) due_in_ms: Option<i64>,
}

#[derive(Deserialize)]
pub(crate) struct PolledMember {
    pub(crate) id: i64,
    pub(crate) generation: i64,
    pub(crate) free: Vec<Share>,
    /// Another member or a stop has expired, and somebody has to act on that.
    pub(crate) overdue: bool,
    pub(crate) has_jobs: bool,
}

statements! {
    SELECT PollAll<'a> = poll(stream_ids: &'a [i32], member_ids: &'a [i64], seen: Option<&'a str>), reads;
}

impl Store {
    /// With `listen`, `on_append` gets the id of each stream that announces messages.
    pub(crate) async fn open_poll_connection(
        &self,
        listen: bool,
        on_append: impl Fn(i32) + Send + 'static,
    ) -> Result<PollConnection> {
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
        let connection = PollConnection { client, store: self.clone(), _io: io };
        if listen && let Err(error) = connection.listen().await {
            tracing::debug!(%error, "cannot listen, so only polling");
        }
        Ok(connection)
    }
}

impl PollConnection {
    /// Behind a transaction pooler a `LISTEN` would stay in a session that others get next, and
    /// send our notifications to them.
    async fn listen(&self) -> Result<()> {
        if self.shares_its_session().await? {
            tracing::debug!("behind a transaction pooler, so only polling");
            return Ok(());
        }
        self.client.batch_execute("LISTEN respool").await.map_err(errors::driver)
    }

    /// A pooler gives itself away by lending our session to another connection, or us another's.
    async fn shares_its_session(&self) -> Result<bool> {
        const SESSION: &str = "SELECT pg_catalog.pg_backend_pid()";
        let ours = async || {
            let rows = self.client.query_typed(SESSION, &[]).await;
            column::<i32>(rows.map_err(errors::driver)?.first(), 0)
        };
        let before = ours().await?;
        let theirs = self.store.on_new_connection()?.query(SESSION, &[], Access::Reads).await?;
        Ok(column::<i32>(theirs.first(), 0)? == before || ours().await? != before)
    }

    async fn query(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        let rows = self.client.query_typed(&self.store.schema.qualify(sql), parameters).await;
        rows.map_err(errors::driver)
    }

    /// `None` if no transaction has ended since the snapshot `seen`.
    pub(crate) async fn poll(
        &self,
        streams: &[i32],
        members: &[i64],
        seen: Option<&str>,
    ) -> Result<Option<Poll>> {
        let poll = PollAll { stream_ids: streams, member_ids: members, seen };
        let poll: Option<Poll> =
            read_json("poll", &self.query(PollAll::sql(), &poll.parameters()).await?)?;
        // A client that only reads meets no error there, and would wait for messages for ever.
        if self.store.endpoint.wants_writes() && poll.as_ref().is_some_and(|poll| poll.read_only) {
            self.store.pool.start_afresh();
            let cause = "the server has become read-only";
            return Err(Error::new(Code::Unavailable, cause, "Wait for its successor."));
        }
        Ok(poll)
    }

    /// Extends the members' leases, and returns those that are still members.
    pub(crate) async fn renew(&self, members: &[i64], backing_off: &[i64]) -> Result<Vec<i64>> {
        let arguments = json!(Renew { member_ids: members, backing_off });
        let parameters: &Parameters<'_> =
            &[(&Renew::FUNCTION, Type::TEXT), (&arguments, Type::JSONB)];
        Renew::read_answer(&self.query(RUN, parameters).await?)
    }
}
