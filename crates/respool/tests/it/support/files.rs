//! Work on a server's files, which belong to another user if the tests run as root.

use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use respool_embedded::Server;

#[track_caller]
pub(crate) fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

pub(crate) fn dump(server: &Server, url: &str) -> Vec<u8> {
    let output = server.command("pg_dump").args(["--no-owner", url]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Loads a dump into a new database, and returns its URL.
pub(crate) fn restore(server: &Server, dump: &[u8]) -> String {
    let (url, file) = (server.create_database().unwrap(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, dump).unwrap();
    let mut psql = server.command("psql");
    psql.args(["--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", "--dbname", &url]);
    succeed(psql.arg("--file").arg(file.path()));
    url
}

/// Gives `path`, and all in it, to the user that `server` runs as.
pub(crate) fn hand_over(path: &Path, server: &Server) -> io::Result<()> {
    let owner = server.cluster_dir().metadata()?;
    chown(path, Some(owner.uid()), Some(owner.gid()))?;
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| hand_over(&entry?.path(), server))?;
    }
    Ok(())
}

/// Fills `folder` with a replica of `server`, which does not know where its primary is.
pub(crate) fn base_backup(server: &Server, folder: &Path) {
    let flags = ["--checkpoint=fast", "--no-sync", "-D"];
    succeed(server.command("pg_basebackup").args(flags).arg(folder));
    fs::write(folder.join("standby.signal"), "").unwrap();
    hand_over(folder, server).unwrap();
}

/// A replica as of now, which never gets anything later.
pub(crate) fn make_replica(server: &Server) {
    base_backup(server, &server.cluster_dir().with_file_name("replica"));
}

/// Loses the primary, and promotes that replica at the same address.
pub(crate) fn promote_replica(server: &Server) {
    let folder = server.cluster_dir();
    server.crash().unwrap();
    fs::remove_dir_all(&folder).unwrap();
    fs::rename(folder.with_file_name("replica"), &folder).unwrap();
    server.restart().unwrap();
    succeed(server.command("psql").args(["-Xc", "SELECT pg_promote()"]));
}

/// Copies the server's folder, as a disk snapshot does.
pub(crate) fn take_snapshot(server: &Server) {
    let folder = server.cluster_dir();
    server.stop().unwrap();
    succeed(Command::new("cp").arg("-a").arg(&folder).arg(folder.with_file_name("snapshot")));
    server.restart().unwrap();
}

/// Goes back to that copy. Nothing tells it from a restart.
pub(crate) fn restore_snapshot(server: &Server) {
    let folder = server.cluster_dir();
    server.crash().unwrap();
    fs::remove_dir_all(&folder).unwrap();
    fs::rename(folder.with_file_name("snapshot"), &folder).unwrap();
    server.restart().unwrap();
}
