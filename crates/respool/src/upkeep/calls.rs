//! The steps of upkeep. Each is safe to run twice at once.

use serde::Deserialize;

use super::checkup::Vitals;
use super::status::StreamStatus;
use crate::base::error::Result;
use crate::db::Store;
use crate::db::call::{calls, read_json};
use crate::db::statement::statements;

/// One step of a pass. Only SQL knows the tasks.
#[derive(Deserialize)]
pub(crate) struct UpkeepStep {
    pub(super) task: String,
    pub(super) stream: Option<String>,
    pub(super) group: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct StepOutcome {
    pub(super) has_more: bool,
    pub(super) expired: u64,
    pub(super) erased: u64,
    pub(super) compacted: u64,
    pub(super) chunks_repacked: u64,
    pub(super) history_merged: u64,
}

#[derive(Deserialize)]
pub(crate) struct Urgent {
    pub(super) steps: Vec<UpkeepStep>,
    pub(super) again_ms: Option<u64>,
}

calls! {
    /// What cannot wait for the next pass, as its stream's retention is short.
    StepsBetweenPasses = steps_between_passes(pass_ms: u64) -> Urgent, reads;
    /// Says whether it is `holder`'s turn.
    TakeUpkeep = take_upkeep(holder: i64, for_ms: u64) -> bool;
    UpkeepSteps = upkeep_steps(is_thorough: bool) -> Vec<UpkeepStep>, reads;
    RunUpkeepStep<'a> = run_upkeep_step(
        task: &'a str,
        stream: Option<&'a str>,
        group: Option<&'a str>,
    ) -> StepOutcome;
    ReadStreamStatus<'a> = stream_status(stream: &'a str) -> StreamStatus, reads;
}

impl Store {
    pub(crate) async fn stream_status(&self, stream: &str) -> Result<StreamStatus> {
        self.drain(Some(stream)).await?;
        self.call(ReadStreamStatus { stream }).await
    }

    /// From one snapshot. Takes no lock and drains nothing.
    pub(crate) async fn vitals(&self) -> Result<Vitals> {
        // Not through `run`, which overrides one of the settings that this reports.
        read_json("vitals", &self.run(ReadVitals {}).await?)
    }
}

statements! {
    SELECT ReadVitals = vitals(), reads;
}
