//! The password file: lines of `host:port:database:user:password`, of which the first match wins.

use std::fs;
use std::path::PathBuf;

use super::Host;

#[derive(Clone, Debug)]
pub(super) struct Passfile(PathBuf);

impl Passfile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// Blocks on the file. As in libpq, an unusable file is no error: the server may need no
    /// password.
    pub(super) fn find(&self, host: &Host, database: &str, user: &str) -> Option<Vec<u8>> {
        let metadata = fs::metadata(&self.0).ok().filter(fs::Metadata::is_file)?;
        if is_shared(&metadata) {
            let path = self.0.display();
            tracing::warn!(%path, "ignoring a password file that others can access; chmod 600 it");
            return None;
        }
        let port = host.port.to_string();
        let wanted = [host.passfile_name(), &port, database, user];
        fs::read(&self.0)
            .ok()?
            .split(|&byte| byte == b'\n')
            .filter(|line| !line.starts_with(b"#"))
            .find_map(|line| password_in(line.strip_suffix(b"\r").unwrap_or(line), wanted))
            .filter(|password| !password.is_empty())
    }
}

#[cfg(unix)]
fn is_shared(metadata: &fs::Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(metadata) & 0o077 != 0
}

#[cfg(not(unix))]
fn is_shared(_: &fs::Metadata) -> bool {
    false
}

fn password_in(mut line: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    for wanted in wanted {
        let (field, rest) = take_field(line);
        if !line.starts_with(b"*:") && field != wanted.as_bytes() {
            return None;
        }
        line = rest?;
    }
    Some(take_field(line).0)
}

/// Returns the field without its escapes, and what follows its colon if it has one.
fn take_field(line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let mut field = Vec::new();
    let mut bytes = line.iter();
    while let Some(&byte) = bytes.next() {
        match byte {
            b':' => return (field, Some(bytes.as_slice())),
            b'\\' => field.push(bytes.next().copied().unwrap_or(byte)),
            _ => field.push(byte),
        }
    }
    (field, None)
}
