use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

const TOKEN: &str = "0123456789abcdef";
const IDLE: &str = "begin { @answer = 42; } interval:s:100 { }";

fn status(curl: Cmd, url: &str) -> String {
    let curl = curl.args(["--output", "/dev/null", "--write-out", "%{http_code}", url]);
    curl.run().stdout
}

#[test]
fn other_addresses_need_a_token_and_can_have_tls() {
    let folder = tempfile::tempdir().unwrap();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sonde \
        -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem";
    program("openssl")
        .args(request.split_whitespace())
        .dir(folder.path())
        .run();
    std::fs::write(folder.path().join("token"), format!("\u{feff}{TOKEN}\r\n")).unwrap();
    // In a network of its own, where every address is out of others' reach.
    let own_network = [
        "unshare",
        "-n",
        "sh",
        "-c",
        "ip link set lo up && exec \"$@\"",
        "sh",
    ];
    let command = || {
        let command = sonde(["serve", "--listen", "0.0.0.0:9435", "-e", IDLE]);
        command.under(own_network).dir(folder.path())
    };
    command().fails("needs a token");
    command()
        .env("SONDE_TOKEN", "short")
        .fails("at least 16 characters");

    let secure = "--token-file token --tls-cert cert.pem --tls-key key.pem";
    let sonde = Serving::start(command().args(secure.split(' ')));
    let network = format!("--net=/proc/{}/ns/net", sonde.process.pid());
    let client = || {
        curl()
            .args(["--cacert", "cert.pem"])
            .under(["nsenter", &network])
            .dir(folder.path())
    };
    let url = "https://127.0.0.1:9435/metrics";
    assert_eq!(status(client(), url), "401");
    assert_eq!(
        status(client().args(["--oauth2-bearer", &TOKEN[1..]]), url),
        "401"
    );
    assert_eq!(
        status(client().args(["--user", &format!("any:{TOKEN}")]), url),
        "200"
    );
    client()
        .args(["--oauth2-bearer", TOKEN, url])
        .run()
        .has("sonde_answer 42");
}

#[test]
fn requests_are_limited_and_none_changes_anything() {
    let sonde = serve(["-e", IDLE]);
    let url = format!("{}/metrics", sonde.url);
    assert!(url.starts_with("http://127.0.0.1:"));
    assert_eq!(
        status(curl().args(["--header", "Host: rebound.example"]), &url),
        "401"
    );
    assert_eq!(status(curl().args(["--data", IDLE]), &url), "405");
    assert_eq!(status(curl(), &format!("{}/profile", sonde.url)), "404");

    let connect = || TcpStream::connect(sonde.url.trim_start_matches("http://")).unwrap();
    let (mut large, mut answer) = (connect(), [0; 12]);
    let _ = write!(large, "GET / HTTP/1.1\r\nLong: {}", "a".repeat(20_000));
    assert!(large.read_exact(&mut answer).is_err() || &answer == b"HTTP/1.1 431");

    // These never finish asking, and take every place until they are dropped.
    let mut silent = Vec::from_iter((0..64).map(|_| connect()));
    sonde.get("/metrics").has("sonde_answer 42");
    assert!(silent[0].read_to_end(&mut Vec::new()).is_ok());
}
