//! What has become of a member's jobs, until it is handed in.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::consume::calls::{DeliveryRow, FinishedJob, FinishedJobs, RowState};
use crate::consume::context::Origin;
use crate::consume::job::Flags;
use crate::consume::outcomes::{Judged, Setback, Unfinished};
use crate::consume::running::Call;

/// What can go in one exchange: jobs that the member took since it last joined, or between two joins.
#[derive(Debug)]
pub(super) struct Parcel {
    pub(super) origin: Arc<Origin>,
    pub(super) finished: FinishedJobs,
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    parcels: VecDeque<Parcel>,
    /// The latest member token under which nothing can be handed in any more.
    refused: Option<i64>,
}

impl Outbox {
    pub(super) fn is_empty(&self) -> bool {
        self.parcels.is_empty()
    }

    pub(super) fn parcels(&self) -> impl Iterator<Item = &Parcel> {
        self.parcels.iter()
    }

    pub(super) fn take(&mut self) -> Option<Parcel> {
        self.parcels.pop_front()
    }

    pub(super) fn refuse(&mut self, member_token: i64) {
        self.refused = Some(member_token);
        self.parcels.retain(|parcel| parcel.origin.claim.member_token != member_token);
    }

    fn parcel_for(&mut self, call: &Call) -> Option<&mut FinishedJobs> {
        let member_token = call.origin.claim.member_token;
        if self.refused == Some(member_token) {
            return None;
        }
        if self.parcels.back().is_none_or(|last| last.origin.claim.member_token != member_token) {
            let (jobs, shares, rows, receipts) = Default::default();
            let finished = FinishedJobs {
                jobs,
                shares,
                rows,
                receipts,
                mark: call.mark,
                are_plain_successes: true,
            };
            self.parcels.push_back(Parcel { origin: Arc::clone(&call.origin), finished });
        }
        let finished = &mut self.parcels.back_mut()?.finished;
        finished.mark = finished.mark.or_later(call.mark);
        Some(finished)
    }

    /// For a call that was never made.
    pub(super) fn give_back(&mut self, call: Call) {
        let Some(finished) = self.parcel_for(&call) else { return };
        finished.are_plain_successes = false;
        let unchanged = |id| FinishedJob { id, token: call.token, batch_limit: None };
        finished.jobs.extend(call.jobs.iter().map(|job| unchanged(job.envelope.id)));
    }

    pub(super) fn add(&mut self, call: &Call, judged: Judged) {
        let Some(finished) = self.parcel_for(call) else { return };
        let token = call.token;
        finished.receipts.extend(judged.receipt);
        finished.are_plain_successes &= judged.receipt.is_none()
            && judged.unfinished.is_empty()
            && judged.succeeded.iter().all(|job| job.facts.flags == Flags::PLAIN);
        for job in judged.succeeded {
            finished.jobs.push(FinishedJob { id: job.envelope.id, token, batch_limit: None });
            finished.shares.succeed(&job.envelope, &job.facts);
        }
        for Unfinished { job, setback, is_interrupted } in judged.unfinished {
            let id = job.envelope.id;
            let batch_limit = Some(job.batch_limit).filter(|&limit| limit < usize::MAX);
            finished.jobs.push(FinishedJob { id, token, batch_limit });
            let tally = finished.shares.of(job.envelope.share);
            tally.ran(id);
            tally.handled.insert(job.facts.from_id..id);
            if is_interrupted {
                tally.interrupt(id);
            }
            finished.rows.extend(match setback {
                Setback::Again => None,
                Setback::Later(later) => Some(later.onto(job.row(RowState::Retrying))),
                Setback::Dead(error) => {
                    Some(DeliveryRow { errors: vec![error], ..job.row(RowState::Dead) })
                }
            });
        }
    }
}
