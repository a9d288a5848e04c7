//! Downloads, from a local HTTP server.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::thread::{self, JoinHandle};

use flate2::Compression;
use flate2::write::GzEncoder;
use respool_embedded::{DOWNLOAD_VERSION, Error, download};
use sha2::{Digest, Sha256};

use crate::support::{Sandbox, another_process, installed_bin, start, transcript};

#[derive(Clone, Copy)]
enum Release {
    Good,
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

/// With a `.sha256` that agrees, as a host that replaces both files would have.
fn respond(release: Release, path: &str) -> Option<Vec<u8>> {
    let file = path.strip_prefix(&format!("/{DOWNLOAD_VERSION}/"))?;
    let (name, suffix) = file.split_once(".tar.gz")?;
    let archive = match release {
        Release::Good => archive(name),
        Release::NotAnArchive => b"<html>".to_vec(),
        Release::Missing => return None,
    };
    Some(if suffix.is_empty() { archive } else { checksum(&archive).into_bytes() })
}

fn checksum(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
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
fn only_the_pinned_build_is_installed() {
    for (release, cause) in [(Release::Good, "its checksum is"), (Release::Missing, "status: 404")]
    {
        let sandbox = Sandbox::new();
        let into = sandbox.path("");
        let error = download(&Host::new(release).url(), &into).unwrap_err();
        assert!(matches!(error, Error::Download { .. }), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(fs::read_dir(into).unwrap().count(), 0);
    }
}

#[test]
fn a_missing_version_is_downloaded_once_or_else_the_install_command_is_named() {
    let sandbox = Sandbox::new();
    let (major, _) = DOWNLOAD_VERSION.split_once('.').unwrap();
    let dirs = ["a", "b", "c"].map(|name| {
        let server = start(&sandbox.path(name));
        server.stop().unwrap();
        fs::write(server.cluster_dir().join("PG_VERSION"), format!("{major}\n")).unwrap();
        sandbox.path(name)
    });
    let cache = sandbox.path("cache");
    let start_with = |dir: &Path, release, checksum: &str| {
        let host = Host::new(release);
        transcript(
            another_process(Some(dir))
                .env_remove("RESPOOL_PG_BIN")
                .env("RESPOOL_PG_DOWNLOAD_URL", host.url())
                .env("RESPOOL_PG_DOWNLOAD_DIR", &cache)
                .env("RESPOOL_PG_DOWNLOAD_SHA256", checksum),
        )
    };
    let starting = format!("progress: starting PostgreSQL {DOWNLOAD_VERSION}\n");

    let said = start_with(&dirs[0], Release::NotAnArchive, &checksum(b"<html>"));
    if said.starts_with(&format!("progress: starting PostgreSQL {major}.")) {
        // That version is installed here, and rightly comes before a download.
        return;
    }
    assert!(said.contains("could not be unpacked") && said.contains("Install it with `"), "{said}");

    let name = said.split('/').find_map(|part| Some(part.split_once(".tar.gz")?.0)).unwrap();
    let pinned = checksum(&archive(name));
    let racers = thread::scope(|scope| {
        let racers =
            dirs.each_ref().map(|dir| scope.spawn(|| start_with(dir, Release::Good, &pinned)));
        racers.map(|racer| racer.join().unwrap())
    });
    assert!(racers.iter().all(|said| said.contains(&starting)), "{racers:?}");
    assert_eq!(fs::read_dir(&cache).unwrap().count(), 1);
    assert!(start_with(&dirs[0], Release::Missing, &pinned).starts_with(&starting));
}
