//! `sonde dotnet monitor`, as an ordinary user, beside real runtimes.

mod access;
mod routes;
mod rules;
mod startup;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;
use crate::serve::{Serving, curl, eventually};

const TOKEN: &str = "0123456789abcdef";

/// A folder that a sidecar and its programs share, as in a pod.
pub struct Pod(TempDir);

impl Pod {
    pub fn new() -> Self {
        Self(user_folder())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// In a pid namespace of its own, sonde can find no process but the pod's.
    pub fn apart(&self, words: &[&str]) -> Cmd {
        let copy = xtask::cache::public_copy(Path::new(SONDE)).unwrap();
        let ids = [format!("--reuid={USER}"), format!("--regid={USER}")];
        let unshare = program("unshare").args(["-p", "--kill-child", "--mount-proc"]);
        // A change of user cancels the signal that --kill-child asks for.
        let unshare = unshare.args(["setpriv", "--clear-groups", "--pdeathsig=KILL"]);
        self.inside(unshare.args(ids).arg(copy.display()).args(words))
    }

    fn inside(&self, command: Cmd) -> Cmd {
        let folder = self.0.path();
        (command
            .env("TMPDIR", folder.display())
            .env("HOME", folder.display()))
        .dir(folder)
    }

    /// `settings` are added to short intervals, free ports and a folder named `out`.
    fn command(&self, sonde: Cmd, settings: Value) -> Cmd {
        let text =
            format!("\u{feff}// As people save it.\r\n{settings:#}").replace("\n}", ",\r\n}");
        let text = if settings == json!({}) {
            "".into()
        } else {
            text
        };
        std::fs::write(self.path("settings.json"), text).unwrap();
        (sonde.args(["--configuration-file-path", "settings.json"]))
            .env("SONDE_TOKEN", TOKEN)
            .env("DOTNETMONITOR_Urls", "http://localhost:0")
            .env("DotnetMonitor_Metrics__Endpoints", "http://127.0.0.1:0")
            .env("DOTNETMONITOR_GLOBALCOUNTER__INTERVALSECONDS", "0.2")
            .env("Egress__FileSystem__out__DirectoryPath", "out")
    }

    fn connecting(&self, settings: Value) -> Sidecar {
        let sonde = self.apart(&["dotnet", "monitor", "collect"]);
        Sidecar(Serving::start(self.command(sonde, settings)))
    }

    fn listener(&self, settings: Value) -> Cmd {
        let sonde = sonde(["dotnet", "monitor", "collect", "--diagnostic-port", "port"]);
        self.command(self.inside(sonde.as_user()), settings)
    }

    fn listening(&self, settings: Value) -> Sidecar {
        Sidecar(Serving::start(self.listener(settings)))
    }

    pub fn program(&self, version: u32, name: &str) -> Cmd {
        self.inside(dotnet(version, name).as_user())
    }

    /// It does nothing until the sidecar lets it.
    fn suspended(&self, version: u32, name: &str) -> Cmd {
        (self.program(version, name)).env("DOTNET_DiagnosticPorts", self.path("port").display())
    }

    fn artifacts(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.path("out")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).collect()
    }
}

pub fn ready(command: Cmd) -> Process {
    let mut process = command.spawn();
    process.wait_for("ready");
    process
}

pub fn obey(target: &mut Process, line: &str) {
    let done = format!("done {line}\n");
    let before = target.stdout().matches(&done).count();
    target.send_line(line);
    target.wait_until(&done, |stdout, _| stdout.matches(&done).count() > before);
}

struct Sidecar(Serving);

struct Answer {
    status: u32,
    media_type: String,
    location: String,
    body: Output,
}

impl Sidecar {
    fn request(&self, path: &str) -> Cmd {
        curl()
            .args(["--oauth2-bearer", TOKEN, "--no-buffer"])
            .arg(format!("{}{path}", self.0.url))
    }

    fn ask(&self, path: &str, flags: &[&str]) -> Answer {
        let facts = "%{stderr}%{http_code} %header{location} %{content_type}";
        let body = self
            .request(path)
            .args(["--write-out", facts])
            .args(flags)
            .run();
        let facts = Vec::from_iter(body.stderr.splitn(3, ' ').map(String::from));
        Answer {
            status: facts[0].parse().unwrap(),
            location: facts[1].clone(),
            media_type: facts[2].clone(),
            body,
        }
    }

    #[track_caller]
    fn json(&self, path: &str) -> Value {
        let answer = self.ask(path, &[]);
        assert_eq!(answer.media_type, "application/json", "{}", answer.body);
        answer.json()
    }

    #[track_caller]
    fn refuses(&self, path: &str, flags: &[&str], status: u32, cause: &str) {
        let answer = self.ask(path, flags);
        assert_eq!(
            (answer.status, &*answer.media_type),
            (status, "application/problem+json"),
            "{}",
            answer.body
        );
        assert_eq!(answer.json()["status"], status);
        answer.body.has(cause);
    }

    /// Waits for an operation with this tag to have that status, and gives its route.
    #[track_caller]
    fn operation(&self, tag: &str, status: &str) -> String {
        eventually(&format!("{tag} to be {status}"), || {
            let all = self.json(&format!("/operations?tags={tag}"));
            let found = all.as_array()?.iter().find(|it| it["status"] == status)?;
            Some(format!("/operations/{}", found["operationId"].as_str()?))
        })
    }

    fn stop(&self, operation: &str) {
        assert_eq!(
            self.ask(&format!("{operation}?stop=true"), &["-XDELETE"])
                .status,
            202
        );
    }
}

impl Answer {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.body.stdout).unwrap_or_else(|_| panic!("{}", self.body))
    }
}
