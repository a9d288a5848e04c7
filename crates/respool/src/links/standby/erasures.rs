//! Keeping an erased key from surviving in another copy of its stream.

use super::calls::mirror::{ErasuresDone, ExportErasures, ImportErasures};
use crate::base::error::Result;
use crate::db::Store;

/// Carries out what a mirror has brought, and says how many of its primary's the standby has finished.
pub(super) async fn finish_on_standby(standby: &Store, stream: &str) -> Result<Option<u64>> {
    if let Some(done) = standby.call(ErasuresDone { stream }).await? {
        return Ok(Some(done));
    }
    standby.finish_erasures(stream, None).await?;
    standby.call(ErasuresDone { stream }).await
}

/// Has each side of a fork erase what the other has.
pub(super) async fn exchange(old: &Store, successor: &Store, stream: &str) -> Result<()> {
    for (from, to) in [(old, successor), (successor, old)] {
        from.finish_erasures(stream, None).await?;
        let mut page = from.call(ExportErasures { stream, after: 0 }).await?;
        while let Some(after) = page.last {
            to.call(ImportErasures { stream, rows: page.rows }).await?;
            page = from.call(ExportErasures { stream, after }).await?;
        }
        to.finish_erasures(stream, None).await?;
    }
    Ok(())
}
