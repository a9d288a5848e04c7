//! A progress bar, for work that takes long enough to need one.

use indicatif::{ProgressBar, ProgressStyle};

const LONG_JOB_BYTES: u64 = 8 << 20;

pub(crate) fn progress_bar(step: &'static str, bytes: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg:9} {wide_bar} {bytes}/{total_bytes}, {eta} left");
    match style {
        Ok(style) if bytes >= LONG_JOB_BYTES => {
            ProgressBar::new(bytes).with_style(style).with_message(step)
        }
        _ => ProgressBar::hidden(),
    }
}
