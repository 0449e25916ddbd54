//! Downloads over HTTP. `curl` does the transfer, which brings the system's proxies and
//! certificates with it.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

/// curl's exit status for an HTTP error.
const HTTP_ERROR: i32 = 22;

#[derive(Debug)]
pub enum Failure {
    /// The server answered with this status, as it does for a file that it does not have.
    Status(u16),
    /// In curl's words.
    Unreachable(String),
}

/// Saves `url` as `to`. The server must start to answer within `timeout` seconds, and keep going.
/// `token` is sent as the password of HTTP's basic scheme, and only to the host of `url`.
pub fn download(url: &str, token: Option<&str>, timeout: u32, to: &Path) -> Result<(), Failure> {
    let run = || -> io::Result<_> {
        let timeout = timeout.to_string();
        let mut curl = Command::new("curl")
            .args(["--disable", "--silent", "--show-error", "--fail"])
            .args(["--location", "--globoff", "--write-out", "%{http_code}"])
            .args(["--connect-timeout", &timeout, "--speed-time", &timeout])
            .args(["--speed-limit", "1000", "--config", "-", "--url", url])
            .arg("--output")
            .arg(to)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        // Every user can read a command line.
        if let (Some(mut settings), Some(token)) = (curl.stdin.take(), token) {
            writeln!(settings, "user = {:?}", format!(":{token}"))?;
        }
        curl.wait_with_output()
    };
    let output =
        run().map_err(|error| Failure::Unreachable(format!("cannot run curl: {error}")))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.code() {
        Some(0) => Ok(()),
        Some(HTTP_ERROR) => Err(Failure::Status(text(&output.stdout).parse().unwrap_or(0))),
        _ => Err(Failure::Unreachable(text(&output.stderr))),
    }
}
