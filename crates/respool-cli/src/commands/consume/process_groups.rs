//! Process groups that end with this process, however it ends.
//!
//! Each is led by a shell that waits on a pipe from us, and kills its group once that closes. So not
//! even SIGKILL leaves a handler or its descendants running. A group serves one call at a time.

use std::io;
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, ChildStdin, Command};

/// It outlasts the signals that a service manager, or a handler's `kill 0`, sends to all.
const LEADER: &str = "trap '' HUP INT QUIT TERM; read -r _; kill -s KILL 0";

#[derive(Debug, Default)]
pub(super) struct ProcessGroups {
    idle: Mutex<Vec<ProcessGroup>>,
}

/// Dropping it kills all that is in it.
#[derive(Debug)]
pub(super) struct ProcessGroup {
    leader: Child,
    _lifeline: Option<ChildStdin>,
}

impl ProcessGroups {
    pub(super) fn take(&self) -> io::Result<ProcessGroup> {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        if let Some(mut group) = idle
            && group.leader.try_wait()?.is_none()
        {
            return Ok(group);
        }
        let mut leader = Command::new("sh")
            .args(["-c", LEADER])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(ProcessGroup { _lifeline: leader.stdin.take(), leader })
    }

    pub(super) fn put_back(&self, group: ProcessGroup) {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(group);
    }
}

impl ProcessGroup {
    /// `None` once its leader has gone, after which the id may be another's.
    pub(super) fn id(&self) -> Option<i32> {
        self.leader.id().map(u32::cast_signed)
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(id) = self.id() {
            killpg(Pid::from_raw(id), Signal::SIGKILL).ok();
        }
    }
}
