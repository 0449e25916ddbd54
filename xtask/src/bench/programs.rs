//! Real programs to profile, as Debian ships them: optimised, stripped, and, but for Go, without
//! frame pointers. Each is a shell script that does a fixed amount of work.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Bench, workload};
use crate::shell::{self, Run};

pub struct Program {
    pub name: &'static str,
    pub title: &'static str,
    /// Run once, before any measurement.
    prepare: &'static str,
    /// Run under the profiler. It passes the part whose speed matters to `timed`.
    script: &'static str,
}

const PRELUDE: &str = r#"
set -e
cd "$(dirname "$0")"
exec >/dev/null
export LC_ALL=C
timed() {
    local start=${EPOCHREALTIME/./}
    "$@"
    echo $((${EPOCHREALTIME/./} - start)) >microseconds
}
"#;

pub const PROGRAMS: [Program; 4] = [
    Program {
        name: "postgres",
        title: "PostgreSQL under pgbench",
        prepare: r#"
            ln -s "$(ls -dv /usr/lib/postgresql/*/bin | tail -1)" bin
            chown postgres .
            setpriv --reuid=postgres bin/initdb --no-sync --auth=peer data
            printf "listen_addresses=''\nunix_socket_directories='$PWD'\nfsync=off\n" \
                >>data/postgresql.conf
            setpriv --reuid=postgres bin/pg_ctl start --pgdata=data
            trap 'setpriv --reuid=postgres bin/pg_ctl stop --pgdata=data' EXIT
            setpriv --reuid=postgres bin/pgbench --host="$PWD" --initialize postgres"#,
        script: r#"
            setpriv --reuid=postgres bin/postgres -D data 2>log &
            trap "kill -INT $!; wait" EXIT
            until bin/pg_isready --host="$PWD" --user=postgres; do kill -0 $!; sleep 0.1; done
            timed setpriv --reuid=postgres bin/pgbench --host="$PWD" --no-vacuum --select-only \
                --client=4 --transactions=10000 postgres"#,
    },
    Program {
        name: "compiler",
        title: "g++ on templates",
        prepare: "",
        script: r#"timed g++ -O1 -S "$TEMPLATES" -o /dev/null"#,
    },
    Program {
        name: "rust",
        title: "ripgrep (Rust)",
        prepare: "",
        script: r#"timed /usr/bin/rg -j1 --count-matches '\b\w+\s*\(' ../goroot/src/{,,,}"#,
    },
    Program {
        name: "go",
        title: "gofmt (Go)",
        prepare: "strip ../goroot/bin/gofmt -o gofmt",
        script: "timed ./gofmt -l ../goroot/src/{net,crypto,syscall}/",
    },
];

/// A program that is ready to run, in a folder of its own.
pub struct Prepared {
    folder: PathBuf,
}

impl Program {
    pub fn prepare(&self, bench: &Bench) -> Result<Prepared> {
        let folder = bench.file(self.name);
        if folder.exists() {
            return Ok(Prepared { folder });
        }
        fs::create_dir(&folder)?;
        // PostgreSQL refuses to run as root, and must be able to reach its folder.
        fs::set_permissions(&bench.scratch, fs::Permissions::from_mode(0o711))?;
        // Go's own source is the text that two of the programs work on.
        if !bench.file("goroot").exists() {
            let root = Command::new("go").args(["env", "GOROOT"]).read()?;
            std::os::unix::fs::symlink(root.trim(), bench.file("goroot"))?;
        }
        let templates = shell::join([workload::source("templates.cpp").to_string_lossy()]);
        for (name, text) in [("prepare", self.prepare), ("run", self.script)] {
            fs::write(
                folder.join(name),
                format!("{PRELUDE}TEMPLATES={templates}\n{text}\n"),
            )?;
        }
        // The first run fills the page cache.
        for name in ["prepare", "run"] {
            Command::new("bash").arg(folder.join(name)).read_quietly()?;
        }
        Ok(Prepared { folder })
    }
}

impl Prepared {
    pub fn command(&self) -> [PathBuf; 2] {
        [Path::new("bash").into(), self.folder.join("run")]
    }

    /// How long the work took in the last run.
    pub fn seconds(&self) -> Result<f64> {
        let text = fs::read_to_string(self.folder.join("microseconds"))?;
        Ok(text.trim().parse::<f64>().context("no time was noted")? / 1e6)
    }
}
