//! With no URL, and the demo.

use crate::support::Shell;

/// Stops the test's embedded server, however the test ends.
pub(crate) struct Stop<'a>(pub(crate) &'a Shell);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.run("respool embedded stop");
    }
}

#[test]
fn commands_that_start_at_once_share_one_embedded_server_that_keeps_its_data() {
    let shell = Shell::new();
    let _stop = Stop(&shell);
    assert_eq!(shell.json("respool embedded status")["running"], false);

    let ran = shell
        .exits(0, "unset RESPOOL_URL; for n in 1 2 3 4; do respool stream create s$n & done; wait");
    assert_eq!(ran.err.matches("Using the embedded PostgreSQL").count(), 4, "{}", ran.err);
    assert_eq!(shell.json("respool embedded status")["running"], true);

    assert_eq!(shell.json("respool embedded stop")["stopped"], true);
    assert_eq!(shell.json("unset RESPOOL_URL; respool stream list").as_array().unwrap().len(), 4);
}

#[test]
fn a_variable_that_names_a_database_keeps_the_embedded_server_from_being_the_default() {
    let shell = Shell::new();
    let _stop = Stop(&shell);
    let nowhere = shell.folder.path().join("nowhere");
    for variable in ["PGHOST", "DATABASE_URL", "RESPOOL_STANDBY_URL"] {
        // With no binaries, a command that goes wrong starts nothing in the default folder.
        let script = format!(
            "unset RESPOOL_URL RESPOOL_DATA_DIR; export HOME={0} XDG_DATA_HOME={0} RESPOOL_PG_BIN={0}
             {variable}={0} respool stream list",
            nowhere.display()
        );
        let said = shell.exits(3, &script).err;
        assert!([variable, "--url", "--data-dir"].iter().all(|word| said.contains(word)), "{said}");
    }
    let named = format!("unset RESPOOL_URL; PGHOST={} respool stream list", nowhere.display());
    assert!(shell.exits(0, &named).err.contains("Using the embedded PostgreSQL"));
}

#[test]
#[ignore = "long"]
fn the_demo_mends_the_bad_deploy_and_mails_nothing_twice() {
    let demo = Shell::new().json("respool demo");
    let story = &demo["bad_deploy"];
    assert!(story["wrong_before"].as_u64() > Some(0), "{story}");
    assert_eq!(story["wrong_after"], 0);
    assert_eq!(story["repeated"], story["repeat"]);
    assert_eq!(story["receipts"], story["orders"]);

    let story = &demo["replacement"];
    assert_eq!((&story["shipped"], story["out_of_turn"].as_u64()), (&story["orders"], Some(0)));

    let story = &demo["lost_region"];
    assert_eq!((&story["mailed"], story["mailed_twice"].as_u64()), (&story["orders"], Some(0)));
}
