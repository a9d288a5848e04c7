//! Standard output, for a writer that has to know how much has really been taken from it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionread, retry_on_intr};

/// No event says that a pipe has become empty, so it is asked, ever more rarely.
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

static WAS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Rust opens /dev/null in place of a closed standard output before `main`, and nothing then tells
/// that from one that the caller has chosen. So the loader calls this first.
#[expect(unsafe_code, reason = "the function needs nothing that Rust's start-up provides")]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
#[used]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn look() {
        let is_closed = rustix::io::fcntl_getfd(rustix::stdio::stdout()).is_err();
        WAS_CLOSED.store(is_closed, Ordering::Relaxed);
    }
    look
};

/// Whether standard output is a pipe or a terminal whose other end has gone.
pub(super) fn has_lost_its_reader() -> bool {
    let stdout = io::stdout();
    let mut output = [PollFd::new(&stdout, PollFlags::empty())];
    retry_on_intr(|| poll(&mut output, Some(&Timespec::default()))).is_ok()
        && output[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

#[derive(Debug)]
pub(super) struct Outlet {
    file: File,
    is_pipe: bool,
}

/// Only the first `taken` bytes of a write got out.
#[derive(Debug)]
pub(super) struct Cut {
    pub(super) taken: usize,
    pub(super) error: io::Error,
}

impl Outlet {
    pub(super) fn open() -> io::Result<Self> {
        if WAS_CLOSED.load(Ordering::Relaxed) {
            return Err(io::Error::other("standard output is closed"));
        }
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        Ok(Self { is_pipe: file.metadata()?.file_type().is_fifo(), file })
    }

    /// Blocks until all of `bytes` are written and, if this is a pipe, read from its other end.
    pub(super) fn send(&self, bytes: &[u8]) -> Result<(), Cut> {
        let mut written = 0;
        let sent = self.write(bytes, &mut written).and_then(|()| self.wait_until_empty());
        sent.map_err(|error| {
            // A pipe keeps what is in it when its reader goes.
            let unread = self.unread().unwrap_or(written);
            Cut { taken: written.saturating_sub(unread), error }
        })
    }

    fn write(&self, bytes: &[u8], written: &mut usize) -> io::Result<()> {
        while *written < bytes.len() {
            match (&self.file).write(&bytes[*written..]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => *written += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn unread(&self) -> io::Result<usize> {
        if !self.is_pipe {
            return Ok(0);
        }
        Ok(usize::try_from(ioctl_fionread(&self.file)?).unwrap_or(usize::MAX))
    }

    fn wait_until_empty(&self) -> io::Result<()> {
        let (mut pause, mut has_reader) = (FIRST_PAUSE, true);
        while self.unread()? > 0 {
            if !has_reader {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            // With no event asked for, only the end of the last reader is reported.
            let mut pipe = [PollFd::new(&self.file, PollFlags::empty())];
            let timeout = Timespec::try_from(pause).map_err(io::Error::other)?;
            has_reader = retry_on_intr(|| poll(&mut pipe, Some(&timeout)))? == 0;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        Ok(())
    }
}
