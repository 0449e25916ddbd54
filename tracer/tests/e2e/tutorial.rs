//! The investigations of docs/tutorial.md, with its files and its commands.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use rustix::process::Signal;

use crate::examples::Cluster;
use crate::harness::*;

fn example(name: &str) -> String {
    fs::read_to_string(repository("examples/tutorial").join(name)).unwrap()
}

/// The page's command that has `words`, less its duration. It must end its block.
fn command(words: &str, server: &Process) -> Process {
    let page = fs::read_to_string(repository("docs/tutorial.md")).unwrap();
    let blocks = page.split("\n```");
    let mut commands = blocks.filter_map(|block| Some(block.split_once("sudo sonde ")?.1));
    let line = commands.find(|command| command.contains(words)).unwrap();
    let line = line.trim_end_matches(char::is_numeric);
    program("sh")
        .args(["-c", &format!("exec \"$0\" {line}"), SONDE])
        .env("PID", server.pid())
        .attach()
}

#[test]
fn postgresql() {
    let cluster = Cluster::new();
    let socket = ["-h", "", "-k", cluster.data.path().to_str().unwrap()];
    let mut server = cluster.program("postgres").args(socket).spawn();
    server.wait_until("it to be ready", |_, log| log.contains("ready to accept"));
    cluster.program("psql").stdin(example("shop.sql")).run();
    let load = |file: &str, clients: &str| {
        let pgbench = cluster
            .program("pgbench")
            .args(["-n", "-t", "5", "-f", "-", "-c", clients]);
        pgbench.stdin(example(file)).run();
    };

    let tools = ["quantiles", "funclatency", "strace"].map(|words| command(words, &server));
    load("buy.sql", "4");
    load("visit.sql", "1");
    load("history.sql", "1");
    let [queries, waits, syscalls] = tools.map(Process::interrupt);
    queries
        .has("item = 1;]: { .count = 20,")
        .has("VALUES (1);]: { .count = 5,");
    queries.has("FROM orders WHERE customer");
    waits.matches(r"count: [1-9]\d*$");
    syscalls.stderr_has("fdatasync(").stderr_has("/pg_wal/");
    server.signal(Signal::INT);
    server.finish();
}

#[test]
fn flask() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("socket");
    fs::write(folder.path().join("shop.py"), example("shop.py")).unwrap();
    let mut server = program(
        conda("python=3.12 flask gunicorn")
            .join("bin/gunicorn")
            .display(),
    )
    .args(["-b", &format!("unix:{}", socket.display()), "shop:app"])
    .env("HOME", folder.path().display())
    .dir(folder.path())
    .spawn();
    server.wait_until("its socket", |_, _| UnixStream::connect(&socket).is_ok());
    let get = || {
        let (mut stream, mut page) = (UnixStream::connect(&socket).unwrap(), String::new());
        stream.write_all(b"GET /basket HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        assert!(page.ends_with("<li>2975: 65"), "{page}");
    };
    get();
    let profile = sonde(["profile", "-f", "-F", "999", "--follow", "-p"])
        .arg(server.pid())
        .attach();
    (0..20).for_each(|_| get());
    (profile.interrupt())
        .matches(r"wsgi_app \(flask/app.py:\d+\);.*;find_product \(/.*/shop.py:12\)");
    server.signal(Signal::TERM);
    server.try_finish();
}
