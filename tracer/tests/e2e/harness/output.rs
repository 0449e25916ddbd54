//! What a finished command wrote. A check that fails shows the command and all of its output.

use std::collections::BTreeMap;
use std::fmt;
use std::process::ExitStatus;

use regex::RegexBuilder;

/// A failure shows this many lines from each end of a long stream.
const LINES_SHOWN: usize = 40;

#[derive(Debug)]
pub struct Output {
    pub command: String,
    pub pid: u32,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The lines of standard output that are not blank, with no trailing spaces.
    pub fn lines(&self) -> Vec<&str> {
        significant_lines(&self.stdout).collect()
    }

    /// Standard output is `expected`, apart from blank lines and trailing spaces.
    #[track_caller]
    pub fn is(&self, expected: &str) -> &Self {
        let same = significant_lines(expected).eq(self.lines());
        assert!(same, "expected this output:\n{expected}\n{self}");
        self
    }

    #[track_caller]
    pub fn has(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "no {text:?} in stdout\n{self}");
        self
    }

    #[track_caller]
    pub fn lacks(&self, text: &str) -> &Self {
        assert!(!self.stdout.contains(text), "{text:?} in stdout\n{self}");
        self
    }

    #[track_caller]
    pub fn stderr_has(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "no {text:?} in stderr\n{self}");
        self
    }

    #[track_caller]
    pub fn stderr_lacks(&self, text: &str) -> &Self {
        assert!(!self.stderr.contains(text), "{text:?} in stderr\n{self}");
        self
    }

    /// Standard output has a match for `pattern`, in which `^` and `$` match at each line.
    #[track_caller]
    pub fn matches(&self, pattern: &str) -> &Self {
        let regex = RegexBuilder::new(pattern).multi_line(true).build().unwrap();
        assert!(regex.is_match(&self.stdout), "no /{pattern}/\n{self}");
        self
    }

    /// The number last printed for a map or one entry of it, such as `@` or `@calls[read]`.
    #[track_caller]
    pub fn value(&self, name: &str) -> i64 {
        let mut lines = self.stdout.lines().rev();
        let text = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        match text.and_then(|text| text.trim().parse().ok()) {
            Some(value) => value,
            None => panic!("no number for {name}\n{self}"),
        }
    }

    /// The numbers of a keyed map, by the text between the brackets, which may span lines. If
    /// the map was printed more than once, a key's numbers are added up.
    pub fn rows(&self, map: &str) -> BTreeMap<String, i64> {
        // A key goes on over any lines that do not start another map's row.
        let key = r".*?(?:\n(?:[^@\n].*?)?)*?";
        let pattern = format!(r"^{}\[({key})\]: (-?\d+)$", regex::escape(map));
        let regex = RegexBuilder::new(&pattern)
            .multi_line(true)
            .build()
            .unwrap();
        let mut rows = BTreeMap::new();
        for row in regex.captures_iter(&self.stdout) {
            *rows.entry(row[1].to_owned()).or_default() += row[2].parse::<i64>().unwrap();
        }
        rows
    }

    /// Each line of standard output, as JSON.
    #[track_caller]
    pub fn json(&self) -> Vec<serde_json::Value> {
        match self.lines().into_iter().map(serde_json::from_str).collect() {
            Ok(values) => values,
            Err(error) => panic!("a line is not JSON: {error}\n{self}"),
        }
    }
}

fn significant_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .map(str::trim_end)
        .filter(|line| !line.is_empty())
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "$ {}\n{}", self.command, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            writeln!(f, "--- {name}")?;
            let hidden = LINES_SHOWN..text.lines().count().saturating_sub(LINES_SHOWN);
            for (index, line) in text.lines().enumerate() {
                if !hidden.contains(&index) {
                    writeln!(f, "{line}")?;
                } else if index == hidden.start {
                    writeln!(f, "[{} more lines]", hidden.len())?;
                }
            }
        }
        Ok(())
    }
}
