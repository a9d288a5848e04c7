//! The flags for poolers and for PostgreSQL's own replicas.

use std::fs;

use respool_embedded::Server;

use crate::standby::await_state;
use crate::support::Shell;

#[test]
fn listen_is_turned_off_by_a_flag_or_a_variable() {
    let server = Server::builder().setting("log_statement", "all").start().unwrap();
    let shell = Shell::on(&server);
    shell.ok("respool stream create orders");
    let logged = |text| fs::read_to_string(server.log_file()).unwrap().matches(text).count();
    for (command, listens) in [
        ("respool --no-listen", 0),
        ("env RESPOOL_NO_LISTEN=1 respool", 0),
        ("env RESPOOL_NO_LISTEN=false respool", 1),
    ] {
        let polls = logged(": SELECT * FROM respool.poll(");
        let follower = shell.start(&format!("{command} read orders --follow"));
        // A client listens before its first poll.
        await_state("a poll", || logged(": SELECT * FROM respool.poll(") > polls);
        drop(follower);
        await_state("its end", || !is_polling(&server));
        assert_eq!(logged("statement: LISTEN"), listens, "{command}");
    }
}

fn is_polling(server: &Server) -> bool {
    let sessions = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'respool'";
    !server.command("psql").args(["-XAtc", sessions]).output().unwrap().stdout.is_empty()
}

#[test]
fn promoted_on_an_ordinary_primary_is_refused_unless_it_is_forced() {
    let shell = Shell::with_orders(5);
    shell.ok("respool group create orders indexer --start earliest");
    shell.ok("respool policy set orders --restart newest --owner ops");
    let unread = || shell.json("respool group show orders indexer")["unread"].take();

    assert!(shell.exits(3, "respool failover --yes").err.contains("takes `--promoted`"));
    assert!(shell.exits(3, "respool failover --promoted --yes").err.contains("no_fork"));
    assert_eq!(unread(), 5);

    let done = shell.json("respool failover --promoted --force --yes");
    assert_eq!((&done["groups"][0]["skip"], unread()), (&5.into(), 0.into()));
    assert_eq!(shell.json("respool failover --promoted --yes")["applied"], false);
    shell.ok("respool undo orders indexer --yes");
    assert_eq!(unread(), 5);
}
