use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use super::*;

#[test]
fn go_reads_the_cpu_profile() {
    let target = workload("keys").args([i64::from(i32::MAX), 1, 1]).spawn();
    let sonde = serve([format!("profile -F 199 -p {}", target.pid())]);
    eventually("samples", || {
        sonde
            .get("/profile?format=folded")
            .stdout
            .contains("pread")
            .then_some(())
    });
    let folder = tempfile::tempdir().unwrap();
    let pprof = program("go").args(["tool", "pprof", "-top", "-cum", "-symbolize=none"]);
    let pprof = pprof.env("PPROF_TMPDIR", folder.path().display());
    let top = pprof
        .arg(format!("{}/debug/pprof/profile?seconds=2", sonde.url))
        .run();
    top.has("Type: cpu")
        .matches(r" 100% +keys$")
        .matches("pread");
    sonde
        .get("/")
        .has("src='profile?name=profile&amp;format=svg");
    sonde.get("/profile?name=profile&format=svg").has("<svg");
}

/// Takes one request as Pyroscope would, and returns its first line and its body.
fn ingest(store: &TcpListener) -> (String, Vec<u8>) {
    let mut stream = BufReader::new(store.accept().unwrap().0);
    let lines = stream.by_ref().lines().map(Result::unwrap);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.unwrap().parse().unwrap()];
    stream.read_exact(&mut body).unwrap();
    let answer = b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    stream.get_mut().write_all(answer).unwrap();
    (head[0].clone(), body)
}

#[test]
fn stacks_are_pushed_and_a_dead_store_stalls_nothing() {
    let store = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", store.local_addr().unwrap());
    let [first, second] = [(); 2].map(|()| workload("keys").args([300, 1, 1]).spawn_held());
    let text = format!(
        "{} {{ @calls[ustack] = count(); }} {} {{ @calls[ustack] = count(); }}
        t:syscalls:sys_enter_clock_nanosleep /pid == {}/ {{ @calls[ustack] = count(); }}",
        on_call(&first),
        on_call(&second),
        // So that no slice is empty while we wait.
        std::process::id()
    );
    let sonde = serve(["--push", &url, "--push-name", "shop{zone=a}", "-e", &text]);
    let calls = |folded: &Output| -> u64 {
        let lines = folded
            .stdout
            .lines()
            .filter(|line| line.contains("call_repeatedly"));
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    };
    run_to_end(first);
    assert_eq!(calls(&sonde.get("/profile?format=folded")), 300);
    let (request, pprof) = ingest(&store);
    assert!(
        request.starts_with("POST /ingest?name=shop%7Bzone%3Da%2Csource%3Dcalls%7D&from="),
        "{request}"
    );
    assert!(request.contains("&format=pprof"));
    assert_eq!(
        calls(&crate::harness::sonde(["report", "-"]).stdin(pprof).run()),
        300
    );

    // The store now answers no more. Each look at the profile makes a slice to push.
    run_to_end(second);
    eventually("the queue to fill", || {
        assert_eq!(calls(&sonde.get("/profile?format=folded")), 600);
        let dropped = sample(
            &sonde.get("/metrics"),
            r#"sonde_serve_pushes_total{outcome="dropped"}"#,
        );
        (dropped > 0.0).then_some(())
    });
}
