//! What becomes of a server when the process that started it ends, and what it inherits.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, User, geteuid};
use respool_embedded::{Error, Server};

use crate::support::{
    Sandbox, another_process, is_alive, owner_command, query, started, wait_until,
};

fn is_removed_after(mut command: Command, ending: Option<Signal>) {
    let mut owner = command.spawn().unwrap();
    let server = started(&mut owner);
    assert_eq!(query(&server.url, "SELECT 1"), "1");
    if let Some(signal) = ending {
        killpg(Pid::from_raw(owner.id() as i32), signal).unwrap();
    }
    owner.wait().unwrap();
    wait_until("the folder is gone", || !server.dir.exists());
    wait_until("the server is gone", || !is_alive(server.pid));
}

#[test]
fn a_temporary_server_in_a_static_is_removed_at_exit() {
    is_removed_after(another_process(None), None);
}

#[test]
fn a_temporary_server_is_removed_after_sigkill() {
    is_removed_after(another_process(None), Some(Signal::SIGKILL));
}

#[cfg(target_os = "linux")]
#[test]
fn a_temporary_server_in_a_closed_folder_is_removed_after_ctrl_c() {
    let sandbox = Sandbox::with_mode(0o700);
    let mut command = another_process(None);
    command.env("TMPDIR", sandbox.path(""));
    is_removed_after(command, Some(Signal::SIGINT));
}

#[test]
fn a_persistent_server_survives_ctrl_c_and_holds_no_pipe() {
    let sandbox = Sandbox::new();
    let mut owner = another_process(Some(&sandbox.path("db"))).spawn().unwrap();
    let server = started(&mut owner);
    killpg(Pid::from_raw(owner.id() as i32), Signal::SIGINT).unwrap();
    // Reads stdout and stderr to their ends, so this would hang on an inherited pipe.
    owner.wait_with_output().unwrap();
    assert_eq!(query(&server.url, "SELECT 1"), "1");
}

#[test]
fn the_users_variables_do_not_reach_the_server() {
    let sandbox = Sandbox::new();
    let mut command = another_process(None);
    for name in ["PGDATA", "PGHOST", "PGSERVICEFILE"] {
        command.env(name, sandbox.path("missing"));
    }
    for name in ["PGPORT", "PGUSER", "PGDATABASE", "PGSERVICE", "PGOPTIONS", "PGTZ", "LC_ALL"] {
        command.env(name, "nonsense");
    }
    command.env("PGDATESTYLE", "German").env("PGCLIENTENCODING", "nonsense");
    let mut owner = command.spawn().unwrap();
    let server = started(&mut owner);
    assert_eq!(query(&server.url, "SHOW DateStyle"), "ISO, MDY");
    assert!(owner.wait().unwrap().success());
    wait_until("the folder is gone", || !server.dir.exists());
}

/// Run by an ordinary user, every other test covers this.
#[test]
fn an_ordinary_user_owns_the_server() {
    let sandbox = Sandbox::with_mode(0o777);
    let (program, dir) = (sandbox.path("program"), sandbox.path("db"));
    // Copied by another process: a file that this one had open for writing could not be run.
    let copy = Command::new("cp").arg(env::current_exe().unwrap()).arg(&program).status();
    assert!(copy.unwrap().success());
    let nobody = User::from_name("nobody").unwrap().unwrap();
    let uid = if geteuid().is_root() { nobody.uid } else { geteuid() }.as_raw();
    let as_user = |dir| {
        let mut command = owner_command(&program, dir);
        if geteuid().is_root() {
            command.uid(uid).gid(nobody.gid.as_raw()).current_dir("/");
        }
        command
    };
    is_removed_after(as_user(None), Some(Signal::SIGKILL));

    let mut owner = as_user(Some(&dir)).env("OWNER_STOPS", "1").spawn().unwrap();
    let server = started(&mut owner);
    assert_eq!(query(&server.url, "SELECT 1"), "1");
    assert_eq!(fs::metadata(dir.join("postgres/data")).unwrap().uid(), uid);
    if geteuid().is_root() {
        assert!(matches!(Server::running_in(&dir), Err(Error::Access { .. })));
    }
    assert!(owner.wait().unwrap().success());
    assert!(!is_alive(server.pid));
}
