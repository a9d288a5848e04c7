//! Downloads, from a local HTTP server.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use flate2::Compression;
use flate2::write::GzEncoder;
use respool_embedded::{DOWNLOAD_VERSION, Error, Server, download};
use sha2::{Digest, Sha256};

use crate::support::{Sandbox, another_process, installed_bin, query, start, transcript};

#[derive(Clone, Copy)]
enum Release {
    Good,
    WrongChecksum,
    NoChecksum,
    NotAnArchive,
    Missing,
}

struct Host {
    address: SocketAddr,
    thread: Option<JoinHandle<()>>,
}

impl Host {
    fn new(release: Release) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let thread = thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let Some(request) = head.first() else { return };
                let (status, body) = match respond(release, request.split(' ').nth(1).unwrap()) {
                    Some(body) => ("200 OK", body),
                    None => ("404 Not Found", Vec::new()),
                };
                let headers = format!("Content-Length: {}\r\nConnection: close", body.len());
                write!(stream, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n").unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        Self { address, thread: Some(thread) }
    }

    fn url(&self) -> String {
        format!("http://{}/", self.address)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // A connection with no request ends the thread.
        drop(TcpStream::connect(self.address));
        let _ = self.thread.take().unwrap().join();
    }
}

fn respond(release: Release, path: &str) -> Option<Vec<u8>> {
    let file = path.strip_prefix(&format!("/{DOWNLOAD_VERSION}/"))?;
    let (name, suffix) = file.split_once(".tar.gz")?;
    let archive = match release {
        Release::Missing => return None,
        Release::NotAnArchive => b"<html>".to_vec(),
        _ => archive(name),
    };
    let sum = match (suffix, release) {
        ("", _) => return Some(archive),
        (_, Release::WrongChecksum) => "0".repeat(64),
        (_, Release::NoChecksum) => String::new(),
        _ => Sha256::digest(archive).iter().map(|byte| format!("{byte:02x}")).collect(),
    };
    Some(format!("{sum}  {name}.tar.gz\n").into_bytes())
}

/// A release that claims the pinned version, and hands the work to the installed programs.
fn archive(name: &str) -> Vec<u8> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for program in ["postgres", "initdb", "pg_ctl", "createdb"] {
        let body = match program {
            "postgres" => format!("echo 'postgres (PostgreSQL) {DOWNLOAD_VERSION}'"),
            _ => format!("exec '{}' \"$@\"", installed_bin().join(program).display()),
        };
        let script = format!("#!/bin/sh\n{body}\n");
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o755);
        header.set_size(script.len() as u64);
        tar.append_data(&mut header, format!("{name}/bin/{program}"), script.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

#[test]
fn a_good_archive_is_installed_once_and_runs() {
    let sandbox = Sandbox::new();
    let into = sandbox.path("cache");
    let host = Host::new(Release::Good);
    let bins = thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| download(&host.url(), &into))).map(|it| it.join().unwrap())
    });
    let bin = download(&Host::new(Release::Missing).url(), &into).unwrap();
    assert!(bins.into_iter().all(|raced| raced.unwrap() == bin));
    assert_eq!(fs::read_dir(&into).unwrap().count(), 1);

    let server = Server::builder().binaries(bin).start().unwrap();
    assert_eq!(query(&server.create_database().unwrap(), "SELECT 1"), "1");
}

#[test]
fn a_bad_release_installs_nothing() {
    for (release, cause) in [
        (Release::WrongChecksum, "its checksum is"),
        (Release::NoChecksum, "no SHA-256"),
        (Release::NotAnArchive, "could not be unpacked"),
        (Release::Missing, "status: 404"),
    ] {
        let sandbox = Sandbox::new();
        let into = sandbox.path("");
        let error = download(&Host::new(release).url(), &into).unwrap_err();
        assert!(matches!(error, Error::Download { .. }), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(fs::read_dir(into).unwrap().count(), 0);
    }
}

#[test]
fn a_missing_version_is_downloaded_or_else_the_install_command_is_named() {
    let sandbox = Sandbox::new();
    let dir = sandbox.path("db");
    let server = start(&dir);
    server.stop().unwrap();
    let (major, _) = DOWNLOAD_VERSION.split_once('.').unwrap();
    fs::write(server.cluster_dir().join("PG_VERSION"), format!("{major}\n")).unwrap();
    let start_with = |release| {
        let host = Host::new(release);
        transcript(
            another_process(Some(&dir))
                .env_remove("RESPOOL_PG_BIN")
                .env("RESPOOL_PG_DOWNLOAD_URL", host.url())
                .env("RESPOOL_PG_DOWNLOAD_DIR", sandbox.path("cache")),
        )
    };

    let said = start_with(Release::Missing);
    if said.starts_with(&format!("progress: starting PostgreSQL {major}.")) {
        // That version is installed here, and rightly comes before a download.
        return;
    }
    assert!(said.contains("status: 404") && said.contains("Install it with `"), "{said}");
    let said = start_with(Release::Good);
    let steps = ["downloading", "starting"]
        .map(|step| format!("progress: {step} PostgreSQL {DOWNLOAD_VERSION}\n"));
    assert!(said.starts_with(&steps.concat()), "{said}");
}
