//! Two ways for a database to go back in time, at the same address and with no word to respool.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use respool_embedded::Server;

use super::site::Site;
use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Backup {
    /// A physical replica that stops following, and is promoted later.
    Replica,
    /// A dump, restored into a database that later takes the first one's name.
    Dump,
}

impl Backup {
    /// Blocks, as do the others.
    pub(super) fn take(self, server: &Server) -> Result<()> {
        match self {
            Self::Replica => {
                let folder = replica_folder(server);
                let flags = ["--checkpoint=fast", "--no-sync", "--no-manifest", "-D"];
                succeed(server.command("pg_basebackup").args(flags).arg(&folder))?;
                fs::write(folder.join("standby.signal"), "")?;
                hand_over(&folder, &server.cluster_dir().metadata()?)
            }
            Self::Dump => {
                let file = tempfile::NamedTempFile::new()?;
                succeed(server.command("pg_dump").arg("--file").arg(file.path()))?;
                succeed(server.command("createdb").args(["--template=template0", "restored"]))?;
                succeed(psql(server, "restored").arg("--file").arg(file.path()))
            }
        }
    }

    /// Ends all that clients can do with the database as it is.
    pub(super) fn lose_primary(self, Site { server, proxy, .. }: &Site) -> Result<()> {
        match self {
            Self::Replica => Ok(server.crash()?),
            Self::Dump => {
                // No client is to find the name missing.
                proxy.set_closed(true);
                succeed(psql(server, "restored").args(["-c", "DROP DATABASE postgres (FORCE)"]))
            }
        }
    }

    pub(super) fn take_over(self, Site { server, proxy, .. }: &Site) -> Result<()> {
        match self {
            Self::Replica => {
                fs::remove_dir_all(server.cluster_dir())?;
                fs::rename(replica_folder(server), server.cluster_dir())?;
                server.restart()?;
                succeed(psql(server, "postgres").args(["-c", "SELECT pg_promote()"]))
            }
            Self::Dump => {
                let rename = "ALTER DATABASE restored RENAME TO postgres";
                succeed(psql(server, "template1").args(["-c", rename]))?;
                proxy.set_closed(false);
                Ok(())
            }
        }
    }
}

fn replica_folder(server: &Server) -> PathBuf {
    server.cluster_dir().with_file_name("replica")
}

fn psql(server: &Server, database: &str) -> Command {
    let mut psql = server.command("psql");
    psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--dbname", database]);
    psql
}

fn succeed(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    if !output.status.success() {
        let (program, said) = (command.get_program(), String::from_utf8_lossy(&output.stderr));
        return Err(format!("{} failed: {said}", program.display()).into());
    }
    Ok(())
}

/// Under root, a server runs as another user.
fn hand_over(path: &Path, owner: &fs::Metadata) -> Result<()> {
    chown(path, Some(owner.uid()), Some(owner.gid()))?;
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| hand_over(&entry?.path(), owner))?;
    }
    Ok(())
}
