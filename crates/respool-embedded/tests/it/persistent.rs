//! A server with a data folder: attaching, stopping, and what crashes leave behind.

use std::fs;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use respool_embedded::{Error, Server};

use crate::support::{
    Sandbox, another_process, is_alive, query, signal, start, started, wait_until,
};

#[test]
fn stays_up_until_stopped_and_keeps_its_data() {
    let sandbox = Sandbox::new();
    let dir = sandbox.path("db");
    assert!(Server::running_in(&dir).unwrap().is_none());
    assert!(!dir.exists());

    let first = Server::builder().data_dir(&dir).setting("work_mem", "7MB").start().unwrap();
    let (pid, url) = (first.pid(), first.url());
    query(&url, "CREATE TABLE kept AS SELECT 7 AS n");
    drop(first);
    assert_eq!(start(&dir).pid(), pid);

    let builder = Server::builder().data_dir(&dir);
    for unmet in [builder.clone().listen_tcp(), builder.setting("work_mem", "8MB")] {
        assert!(matches!(unmet.start(), Err(Error::AlreadyRunning { .. })));
    }

    let attached = Server::running_in(&dir).unwrap().unwrap();
    attached.restart().unwrap();
    assert_eq!(query(&url, "SHOW work_mem"), "7MB");
    attached.stop().unwrap();
    attached.stop().unwrap();
    assert!(Server::running_in(&dir).unwrap().is_none());

    assert_eq!(start(&dir).url(), url);
    assert_eq!(query(&url, "TABLE kept"), "7");
}

#[test]
fn recovers_from_a_kill_even_if_the_pid_is_reused() {
    let sandbox = Sandbox::new();
    let dir = sandbox.path("db");
    let server = start(&dir);
    query(&server.url(), "CREATE TABLE kept AS SELECT 7 AS n");
    let killed = server.pid().unwrap();
    signal(killed, Signal::SIGKILL);
    wait_until("the postmaster is gone", || !is_alive(killed));
    assert_eq!(query(&start(&dir).url(), "TABLE kept"), "7");

    let killed = server.pid().unwrap();
    signal(killed, Signal::SIGKILL);
    wait_until("the server is gone", || Server::running_in(&dir).unwrap().is_none());
    // As after a reboot: the files name a pid that is now another live process of that user.
    let bystander = Server::temporary().unwrap();
    let reused = bystander.pid().unwrap();
    let socket_lock = dir.join("postgres/.s.PGSQL.5432.lock");
    for path in [server.cluster_dir().join("postmaster.pid"), socket_lock] {
        let text = fs::read_to_string(&path).unwrap();
        fs::write(path, text.replacen(&killed.to_string(), &reused.to_string(), 1)).unwrap();
    }
    let record = fs::read_to_string(dir.join("server.json")).unwrap();
    let record = record.replace(&format!("\"pid\": {killed}"), &format!("\"pid\": {reused}"));
    fs::write(dir.join("server.json"), record).unwrap();

    server.stop().unwrap();
    assert_eq!(query(&start(&dir).url(), "TABLE kept"), "7");
    assert_eq!(bystander.pid(), Some(reused));
}

#[test]
fn a_half_made_cluster_is_made_again() {
    let sandbox = Sandbox::new();
    let dir = sandbox.path("db");
    start(&dir).stop().unwrap();
    let partial = dir.join("postgres/data.partial");
    fs::rename(dir.join("postgres/data"), &partial).unwrap();
    fs::remove_dir_all(partial.join("global")).unwrap();

    assert_eq!(query(&start(&dir).url(), "SELECT 1"), "1");
    assert!(!partial.exists());
}

#[test]
fn an_initdb_that_outlives_its_caller_is_waited_for() {
    let sandbox = Sandbox::new();
    let dir = sandbox.path("db");
    let mut owner = another_process(Some(&dir)).spawn().unwrap();
    wait_until("initdb has begun", || dir.join("postgres/data.partial/PG_VERSION").exists());
    owner.kill().unwrap();
    owner.wait().unwrap();
    assert_eq!(query(&start(&dir).url(), "SHOW max_connections"), "300");
}

#[test]
fn racing_processes_share_one_server() {
    let sandbox = Sandbox::new();
    let dir = sandbox.path("new/db");
    let spawn = |_| another_process(Some(&dir)).stdin(Stdio::null()).spawn().unwrap();
    let mut owners: Vec<_> = (0..8).map(spawn).collect();
    let pids: Vec<_> = owners.iter_mut().map(|owner| started(owner).pid).collect();
    assert!(owners.iter_mut().all(|owner| owner.wait().unwrap().success()));
    assert_eq!(pids, [start(&dir).pid().unwrap(); 8]);
}

#[test]
fn a_copy_of_the_folder_is_a_server_of_its_own() {
    let sandbox = Sandbox::new();
    let (dir, copy) = (sandbox.path("db"), sandbox.path("copy"));
    let original = start(&dir);
    query(&original.url(), "CREATE TABLE kept AS SELECT 7 AS n");
    original.stop().unwrap();
    assert!(Command::new("cp").arg("-a").args([&dir, &copy]).status().unwrap().success());
    original.restart().unwrap();

    query(&original.url(), "DROP TABLE kept");
    assert_eq!(query(&start(&copy).url(), "TABLE kept"), "7");
}

#[test]
fn a_server_that_lost_its_socket_or_record_can_be_replaced() {
    let sandbox = Sandbox::new();
    let dir = sandbox.path("db");
    let builder = Server::builder().data_dir(&dir);
    start(&dir);
    fs::remove_file(dir.join("postgres/.s.PGSQL.5432")).unwrap();
    let error = builder.clone().start().unwrap_err();
    assert!(error.to_string().contains("without its socket"), "{error}");
    Server::running_in(&dir).unwrap().unwrap().stop().unwrap();

    let server = start(&dir);
    fs::write(dir.join("server.json"), "{").unwrap();
    let errors = [builder.start().unwrap_err(), Server::running_in(&dir).unwrap_err()];
    let advice = format!("kill -INT {}", server.pid().unwrap());
    server.stop().unwrap();
    assert!(errors.iter().all(|error| error.to_string().contains(&advice)), "{errors:?}");
    assert_eq!(query(&start(&dir).url(), "SELECT 1"), "1");
}
