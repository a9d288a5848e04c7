//! Reading only the messages that a plan or a report names.

use super::feed::Feed;
use super::message::Envelope;
use crate::base::error::Result;
use crate::base::id_set::IdSet;
use crate::base::ids::MessageId;
use crate::db::Store;

/// Reads the retained messages of some sets of ids, one set a share.
pub(crate) struct Scan {
    feed: Option<Feed>,
    left: Vec<IdSet>,
}

impl Scan {
    pub(crate) async fn new(
        store: &Store,
        stream: &str,
        ids: Vec<IdSet>,
        subjects: &[String],
    ) -> Result<Self> {
        let bounds = store.bounds(stream).await?;
        let cursors: Vec<_> =
            ids.iter().map(|ids| ids.first().map(|id| id.max(bounds.floor))).collect();
        let has_any = cursors.iter().any(Option::is_some);
        let feed = has_any.then(|| {
            Feed::start(store.clone(), stream.into(), bounds.mark, cursors, subjects, None)
        });
        Ok(Self { feed, left: ids })
    }

    /// The next part of the sets, and the messages in it.
    pub(crate) async fn next(&mut self) -> Result<Option<(Vec<IdSet>, Vec<Envelope>)>> {
        let Some(feed) = self.feed.as_mut().filter(|_| self.left.iter().any(|ids| !ids.is_empty()))
        else {
            return Ok(None);
        };
        let Some(mut page) = feed.next().await.transpose()? else { return Ok(None) };
        page.messages.retain(|message| self.left[message.share.index()].contains(message.id));
        let read = IdSet::span(MessageId::new(0), page.horizon);
        let part = self.left.iter().map(|ids| ids.within(&read)).collect();
        self.left.iter_mut().for_each(|ids| *ids = ids.without(&read));
        Ok(Some((part, page.messages)))
    }
}
