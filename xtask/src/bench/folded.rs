//! Reading profiles back, to check them.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Where threads start. Go's scheduler runs on a stack of its own, entered through `mcall`.
const ENTRY_POINTS: [&str; 10] = [
    "_start",
    "_dl_start",
    "__libc_start_main",
    "__libc_start_main_impl",
    "start_thread",
    "runtime.goexit",
    "runtime.mcall",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.clone",
];
/// In these the kernel discards the process's memory, so there is no user stack to reach the end of.
const WITHOUT_USER_STACK: [&str; 2] = ["do_exit", "load_elf_binary"];
/// An entry point's own caller is a few instructions of assembly, which may have no name.
const OUTERMOST_FRAMES: usize = 2;

/// Calls `each` with the frames of every folded stack, outermost first, and its value.
pub fn read(path: &Path, mut each: impl FnMut(&[&str], f64)) -> Result<()> {
    for line in BufReader::new(File::open(path)?).lines() {
        let line = line?;
        let parsed = line
            .rsplit_once(' ')
            .and_then(|(stack, value)| Some((stack, value.parse().ok()?)));
        let (stack, value) = parsed.with_context(|| format!("not a folded stack: {line}"))?;
        // The first is the name of the command.
        each(&stack.split(';').skip(1).collect::<Vec<_>>(), value);
    }
    Ok(())
}

/// How many samples a profile has, and how many of them reach the start of their thread.
#[derive(Debug, Default, Clone, Copy)]
pub struct Reach {
    pub samples: f64,
    whole: f64,
}

impl Reach {
    pub fn of_folded(path: &Path) -> Result<Self> {
        let mut reach = Self::default();
        read(path, |frames, count| {
            reach.add(frames.iter().copied(), count)
        })?;
        ensure!(reach.samples > 0.0, "the profile is empty");
        Ok(reach)
    }

    /// `perf script` gives a heading, a line for each frame from the innermost, and a blank line.
    pub fn of_perf_script(path: &Path) -> Result<Self> {
        let mut reach = Self::default();
        for sample in std::fs::read_to_string(path)?.split_terminator("\n\n") {
            let frames = sample.lines().rev().filter(|line| line.starts_with('\t'));
            reach.add(
                frames.filter_map(|frame| frame.split_whitespace().nth(1)),
                1.0,
            );
        }
        Ok(reach)
    }

    pub fn percent(self) -> f64 {
        100.0 * self.whole / self.samples
    }

    fn add<'a>(&mut self, outermost_first: impl Iterator<Item = &'a str>, count: f64) {
        let name = |frame: &'a str| {
            let name = frame.split(['+', '@']).next().unwrap_or(frame);
            name.trim_end_matches(".abi0")
        };
        let names: Vec<_> = outermost_first.map(name).collect();
        if names.iter().any(|name| WITHOUT_USER_STACK.contains(name)) {
            return;
        }
        self.samples += count;
        let is_entry = |name| ENTRY_POINTS.contains(name);
        if names.iter().take(OUTERMOST_FRAMES).any(is_entry) {
            self.whole += count;
        }
    }
}
