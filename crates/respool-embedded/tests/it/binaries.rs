//! Which installation is used.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use respool_embedded::{Error, Server};

use crate::support::{Sandbox, another_process, installed_bin, start, transcript};

/// The real programs, behind a `postgres` that claims `version`.
fn installation(dir: &Path, version: &str) {
    fs::create_dir(dir).unwrap();
    for program in ["initdb", "pg_ctl", "createdb"] {
        symlink(installed_bin().join(program), dir.join(program)).unwrap();
    }
    let postgres = dir.join("postgres");
    fs::write(&postgres, format!("#!/bin/sh\necho 'postgres (PostgreSQL) {version}'\n")).unwrap();
    fs::set_permissions(postgres, Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn a_named_folder_is_refused_and_not_passed_over() {
    let sandbox = Sandbox::new();
    let (old, missing) = (sandbox.path("old"), sandbox.path("missing"));
    installation(&old, "13.4");

    let error = Server::builder().binaries(&missing).start().unwrap_err();
    assert!(matches!(error, Error::Binaries { .. }), "{error}");
    let said = transcript(another_process(None).env("RESPOOL_PG_BIN", &old));
    assert!(said.contains("it is version 13.4") && said.contains("14 or later"), "{said}");
}

#[test]
fn path_comes_first_but_old_versions_on_it_are_passed_over() {
    let sandbox = Sandbox::new();
    let (old, new) = (sandbox.path("old"), sandbox.path("new"));
    installation(&old, "9.6.24");
    installation(&new, "99beta1");
    let path = std::env::join_paths([old, new]).unwrap();

    let mut command = another_process(Some(&sandbox.path("db")));
    let said = transcript(command.env("PATH", path).env_remove("RESPOOL_PG_BIN"));
    assert!(said.contains("starting PostgreSQL 99beta1\nstarted"), "{said}");
}

#[test]
fn existing_data_needs_its_own_major_version() {
    let sandbox = Sandbox::new();
    let dir = sandbox.path("db");
    let server = start(&dir);
    server.stop().unwrap();
    fs::write(server.cluster_dir().join("PG_VERSION"), "98\n").unwrap();

    let said = transcript(another_process(Some(&dir)).env_remove("RESPOOL_PG_BIN"));
    assert!(said.contains("found no PostgreSQL 98 (the version of the existing data)"), "{said}");
    assert!(said.contains("Install it with `"), "{said}");
}
