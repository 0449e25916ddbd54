//! `cargo xtask startup-order`: lists the functions that common commands run, for the linker to
//! keep together.
//!
//! The kernel maps 64 KiB around each page of code that runs. Spread through the file, a
//! one-liner's functions bring in four times their size.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::cargo;
use crate::shell::{self, Run};

const LIST: &str = "tracer/startup-order.txt";

const SCRIPTS: [(&str, &str); 3] = [
    ("begin.bt", r#"begin { printf("hello\n"); exit(); }"#),
    (
        "count.bt",
        "t:syscalls:sys_enter_exit_group /pid == cpid/ { @[comm] = count(); exit(); }",
    ),
    (
        "latency.bt",
        r#"t:syscalls:sys_enter_openat /pid == cpid/ { @s[tid] = nsecs; printf("%d %s\n", pid, str(args.filename)); }
           t:syscalls:sys_exit_openat /@s[tid]/ { @ = hist(nsecs - @s[tid]); delete(@s, tid); }"#,
    ),
];

/// Each adds the functions that those before it did not run.
const COMMANDS: [&str; 7] = [
    "begin.bt",
    "count.bt -c /bin/true",
    "latency.bt -c /bin/true",
    "opensnoop -- /bin/true",
    "runqlat -- /bin/true",
    "profile -f -F 999 -- sha1sum sonde",
    "funclatency c:malloc -- ls /",
];

#[derive(clap::Args)]
pub struct Options {
    /// Trace this release build instead of a fresh one
    #[arg(long, value_name = "FILE")]
    sonde: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let sonde = match &options.sonde {
        Some(path) => std::path::absolute(path)?,
        None => cargo::build_release()?,
    };
    // Probes are set in a file, so the one that traces must be another.
    let folder = TempDir::new()?;
    fs::copy(&sonde, folder.path().join("sonde"))?;
    for (name, text) in SCRIPTS {
        fs::write(folder.path().join(name), text)?;
    }
    let mut list = "# Written by `cargo xtask startup-order`.\n".to_owned();
    let mut listed = BTreeSet::new();
    for command in COMMANDS {
        list += &format!("# sonde {command}\n");
        for pattern in patterns_of(&sonde, folder.path(), command)? {
            if listed.insert(pattern.clone()) {
                list += &(pattern + "\n");
            }
        }
    }
    Ok(fs::write(shell::repository().join(LIST), list)?)
}

fn patterns_of(sonde: &Path, folder: &Path, command: &str) -> Result<BTreeSet<String>> {
    let output = shell::as_root(sonde)
        .current_dir(folder)
        .args(["-e", "uprobe:./sonde:* { @[probe] = count(); }"])
        .args(["-c", &format!("./sonde {command}")])
        .read_quietly()?;
    let symbols = output.lines().filter_map(|line| {
        let (probe, _count) = line.strip_prefix("@[uprobe:")?.rsplit_once("]: ")?;
        Some(probe.rsplit_once(':')?.1)
    });
    let patterns = BTreeSet::from_iter(symbols.map(without_hashes));
    ensure!(!patterns.is_empty(), "`sonde {command}` ran no function");
    Ok(patterns)
}

/// A pattern that still matches the symbol after its code or the compiler has changed.
fn without_hashes(symbol: &str) -> String {
    const HASH: usize = "0123456789abcdefE".len();
    let symbol = symbol.split(".llvm.").next().unwrap_or(symbol);
    if symbol.starts_with("_ZN")
        && let Some((path, hash)) = symbol.rsplit_once("17h")
        && hash.len() >= HASH
    {
        return format!("{path}17h*");
    }
    if !symbol.starts_with("_R") {
        return symbol.into();
    }
    // The newer mangling has a hash in each crate's name: `Cs`, digits and letters, and `_`.
    let mut pieces = symbol.split("Cs");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |pattern, piece| {
        pattern + "Cs*" + piece.find('_').map_or(piece, |end| &piece[end..])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_become_wildcards() {
        let legacy = "_ZN5sonde3run3run17h0123456789abcdefE";
        assert_eq!(without_hashes(legacy), "_ZN5sonde3run3run17h*");
        let v0 = "_RNvNtCsjrHSEGnQ3l9_3std2io4read";
        assert_eq!(without_hashes(v0), "_RNvNtCs*_3std2io4read");
        assert_eq!(without_hashes("bpf_map_create"), "bpf_map_create");
    }
}
