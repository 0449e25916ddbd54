//! Real servers with pools of workers. Each runs the `shop` workload, on a Unix socket.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::*;

const REQUESTS: usize = 8;

fn get_over_http(socket: &Path) -> String {
    let (mut stream, mut page) = (UnixStream::connect(socket).unwrap(), String::new());
    stream
        .write_all(b"GET / HTTP/1.0\r\nHost: shop\r\n\r\n")
        .unwrap();
    stream.read_to_string(&mut page).unwrap();
    page
}

/// `server` is given the path of its socket. Every request's stack must have `expected` in order.
fn check(server: impl FnOnce(&Path) -> Cmd, get: impl Fn(&Path) -> String, expected: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("socket");
    let mut server = server(&socket).spawn();
    server.wait_until("its socket", |_, _| UnixStream::connect(&socket).is_ok());
    let sonde = mark_tracer(FAMILY).arg(server.pid()).attach();
    for _ in 0..REQUESTS {
        let page = get(&socket);
        assert!(page.ends_with("costs 42"), "{page}");
    }
    let out = sonde.interrupt();
    // The master takes its workers with it.
    server.signal(rustix::process::Signal::TERM);
    server.try_finish();
    out.lacks("[cut]").lacks("[unknown]");
    assert_eq!(marks(&out).len(), REQUESTS, "{out}");
    for (_, frames) in marks(&out) {
        assert_in_order(&frames, expected);
    }
}

#[test]
fn flask_under_gunicorn() {
    let gunicorn = conda("python=3.12 flask gunicorn").join("bin/gunicorn");
    let server = |socket: &Path| {
        // Workers are replaced often, so some are forked while sonde runs.
        program(gunicorn.display())
            .args([
                "--preload",
                "--workers=2",
                "--threads=2",
                "--max-requests=3",
            ])
            .args([
                format!("--bind=unix:{}", socket.display()),
                "shop:app".into(),
            ])
            .env("PYTHONPATH", source("."))
            .env("PYTHONDONTWRITEBYTECODE", 1)
            .env("HOME", socket.parent().unwrap().display())
    };
    let [price, index] = [("price", 12), ("index", 18)]
        .map(|(name, line)| format!("{name}@{}:{line}", source("shop.py")));
    check(
        server,
        get_over_http,
        &[
            "chdir",
            &price,
            "root@<template>",
            "Template.render@",
            &index,
            "Flask.wsgi_app@",
            "ThreadWorker.handle@",
        ],
    );
}

#[test]
fn rack_under_puma() {
    let server = |socket: &Path| {
        program("/usr/bin/puma")
            .args(["--preload", "--workers=2", "--environment=production"])
            .args([
                format!("--bind=unix://{}", socket.display()),
                source("shop.ru"),
            ])
    };
    let [price, index] = [("price", 5), ("index", 11)]
        .map(|(name, line)| format!("{name}@{}:{line}", source("shop.ru")));
    check(
        server,
        get_over_http,
        &[
            "chdir",
            &price,
            "index@(erb):1",
            "result@",
            &index,
            "call@",
            "handle_request@",
        ],
    );
}

#[test]
fn twig_under_php_fpm() {
    let server = |socket: &Path| {
        // A fresh worker runs code from the opcache whose names it has never read.
        let settings = format!(
            "error_log = /dev/null\n[shop]\nlisten = {}\npm = static\npm.max_children = 2\npm.max_requests = 2\n",
            socket.display()
        );
        let path = socket.with_file_name("fpm.conf");
        std::fs::write(&path, settings).unwrap();
        program("/usr/sbin/php-fpm8.2")
            .args(["--nodaemonize", "--allow-to-run-as-root", "--fpm-config"])
            .arg(path.display())
    };
    let get = |socket: &Path| {
        let client = program("cgi-fcgi")
            .args(["-bind", "-connect"])
            .arg(socket.display());
        client
            .env("SCRIPT_FILENAME", source("shop.php"))
            .env("REQUEST_METHOD", "GET")
            .run()
            .stdout
    };
    let [price, index, main] = [("price", 6), ("index", 13), ("{main}", 16)]
        .map(|(name, line)| format!("{name}@{}:{line}", source("shop.php")));
    check(
        server,
        get,
        &[
            "chdir",
            &price,
            "Twig\\Environment::render@",
            &index,
            &main,
            "php_execute_script",
        ],
    );
}
