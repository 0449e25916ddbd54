//! Running other programs, with errors that say which one failed.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Runs to a successful end. Its output is progress, so all of it goes to standard error.
    fn run(&mut self) -> Result<()>;

    /// Runs to a successful end and returns its standard output.
    fn read(&mut self) -> Result<String>;

    /// As [`Run::read`], showing standard error only if it fails.
    fn read_quietly(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(std::io::stderr()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        self.stderr(Stdio::inherit()).read_quietly()
    }

    fn read_quietly(&mut self) -> Result<String> {
        let words = std::iter::once(self.get_program()).chain(self.get_args());
        let name = join(words.map(OsStr::to_string_lossy));
        let output = self
            .output()
            .with_context(|| format!("cannot run {name}"))?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "{name}: {}\n{stderr}",
            output.status
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The words that make a command run as root with this environment: none for root.
pub fn root_launcher() -> Vec<String> {
    if is_root() {
        return Vec::new();
    }
    // sudo replaces PATH even when it keeps the rest.
    let path = format!("PATH={}", search_path().to_string_lossy());
    vec!["sudo".into(), "-E".into(), "env".into(), path]
}

pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    let launcher = root_launcher();
    let Some((sudo, args)) = launcher.split_first() else {
        return Command::new(program);
    };
    let mut command = Command::new(sudo);
    command.args(args).arg(program);
    command
}

/// `PATH`, with the system folders that an ordinary user's lacks.
pub fn search_path() -> OsString {
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    path
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&search_path())
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

/// The root of the repository.
pub fn repository() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().expect("xtask is a folder of the repository")
}

/// A shell command made of exactly these words.
pub fn join<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> String {
    let quote = |word: &str| {
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,".contains(c);
        if !word.is_empty() && word.chars().all(plain) {
            word.to_owned()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    let words: Vec<_> = words.into_iter().map(|word| quote(word.as_ref())).collect();
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joined_words_survive_the_shell() {
        let command = join(["printf", "<%s>", "", "it's", "$HOME *", "a\nb"]);
        let printed = Command::new("sh").args(["-c", &command]).read().unwrap();
        assert_eq!(printed, "<><it's><$HOME *><a\nb>");
    }
}
