//! What the handlers of `consume` note on the side, for the end of the command.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use respool::{Delivery, Failure, Raw};

use crate::fault::{Fault, Result};
use crate::output;

#[derive(Debug)]
pub(super) struct Tally {
    delivers_suppressed: bool,
    suppressed: AtomicU64,
    fault: Mutex<Option<Fault>>,
}

impl Tally {
    pub(super) fn new(delivers_suppressed: bool) -> Self {
        Self { delivers_suppressed, suppressed: AtomicU64::new(0), fault: Mutex::new(None) }
    }

    /// Whether a delivery is committed without being run or printed.
    pub(super) fn suppresses(&self, delivery: &Delivery<Raw>) -> bool {
        !self.delivers_suppressed && !delivery.effects_allowed()
    }

    /// Counts those among deliveries that have succeeded.
    pub(super) fn count_suppressed(&self, deliveries: &[Delivery<Raw>]) {
        let count = deliveries.iter().filter(|delivery| self.suppresses(delivery)).count();
        self.suppressed.fetch_add(count as u64, Ordering::Relaxed);
    }

    pub(super) fn report_suppressed(&self, verb: &str) {
        if let count @ 1.. = self.suppressed.load(Ordering::Relaxed) {
            output::note(format_args!(
                "{count} messages had effects off, and were committed without being {verb}; \
                 --deliver-suppressed passes such messages on."
            ));
        }
    }

    /// Ends the member for a fault that is not the message's, and keeps it for the exit code.
    pub(super) fn stop(&self, fault: impl Into<Fault>) -> Failure {
        self.note_fault(fault);
        Failure::stop()
    }

    pub(super) fn note_fault(&self, fault: impl Into<Fault>) {
        if let Ok(mut first) = self.fault.lock() {
            first.get_or_insert(fault.into());
        }
    }

    pub(super) fn result(&self) -> Result {
        self.fault.lock().ok().and_then(|mut fault| fault.take()).map_or(Ok(()), Err)
    }
}
