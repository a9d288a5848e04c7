//! Ctrl-C and SIGTERM.

use tokio::signal::unix::{SignalKind, signal};

use crate::fault::Result;
use crate::output;

/// The exit code of a process that Ctrl-C has ended.
const KILLED: i32 = 130;

/// Completes at the first signal, for a clean end. A second one ends the process at once.
pub(crate) fn signalled() -> Result<impl Future<Output = ()> + Send + 'static> {
    signalled_saying(|| "What was in hand may not be committed.".to_owned())
}

/// The same, with what to tell the user after a second signal.
pub(crate) fn signalled_saying(
    last_words: impl FnOnce() -> String + Send + 'static,
) -> Result<impl Future<Output = ()> + Send + 'static> {
    let mut signals = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (tell, told) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let mut next = async || {
            tokio::select! {
                _ = signals.0.recv() => {}
                _ = signals.1.recv() => {}
            }
        };
        next().await;
        tell.send(()).ok();
        next().await;
        output::note(format_args!("Ending at once. {}", last_words()));
        std::process::exit(KILLED);
    });
    Ok(async move { told.await.unwrap_or_default() })
}
