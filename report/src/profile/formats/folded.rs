//! Folded stacks: `main;parse;read 12`. A differential file has two counts, the baseline first.

use std::io::{self, Write};

use foldhash::HashMap;

use super::input::{Input, quoted};
use super::known::KnownFrames;
use super::{ReadError, Rounder, check_limits};
use crate::profile::tree::Path;
use crate::profile::{About, Frame, FrameId, Kind, Profile, StackId, ThreadId};

/// A name that is one frame, and no comment, wherever it stands in a line.
pub(super) fn label(name: &str) -> String {
    let name = name.replace(';', ":");
    match name.strip_prefix('#') {
        Some(rest) if rest.is_empty() || rest.starts_with(' ') => format!("\\x23{rest}"),
        _ => name,
    }
}

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let label_of = |frame: &Frame| match profile.about.annotated {
        true => label(&frame.name) + frame.kind.suffix(),
        false => label(&frame.name),
    };
    let labels: Vec<_> = profile.frames.all.iter().map(label_of).collect();
    let weights = profile.selves(|sample| sample.weight);
    let baselines = profile.selves(|sample| sample.baseline);
    let mut path = Path::default();
    for visit in profile.walk() {
        let index = visit.stack.index();
        let stack = path.enter(visit.depth, &labels[profile.nodes[index].frame.index()]);
        match (baselines[index], weights[index]) {
            (0, 0) => {}
            (before, after) if profile.about.differential => {
                writeln!(out, "{stack} {before} {after}")?;
            }
            (_, weight) => writeln!(out, "{stack} {weight}")?,
        }
    }
    Ok(())
}

pub(super) fn read(input: Input) -> Result<Profile, ReadError> {
    let mut reader = Reader::default();
    input.for_each_line(|line| reader.line(line.trim_start()))?;
    Ok(reader.finish())
}

#[derive(Default)]
struct Reader {
    profile: Profile,
    frames: KnownFrames,
    /// The last line's stack, with where each frame of it ends. The next line tends to share most.
    last_text: String,
    last_stacks: Vec<(usize, StackId)>,
    rounder: Rounder,
    total: u128,
    /// While every line has ended in two numbers: the stack before them, and both.
    pairs: Vec<(StackId, u64, u64)>,
    has_single_count: bool,
}

impl Reader {
    fn line(&mut self, line: &str) -> Result<(), String> {
        if line.is_empty() || line == "#" || line.starts_with("# ") {
            return Ok(());
        }
        let (stack, count) = split_last_word(line);
        let is_decimal = count.bytes().all(|b| b.is_ascii_digit() || b == b'.');
        let weight = match (count.parse::<u64>(), count.parse::<f64>()) {
            (Ok(weight), _) if !stack.is_empty() => weight,
            (_, Ok(weight)) if !stack.is_empty() && is_decimal => self.rounder.round(weight),
            _ => {
                return Err(format!(
                    "expected a folded stack and its count, such as 'main;parse 12', but found {}",
                    quoted(line)
                ));
            }
        };
        self.total += u128::from(weight);

        // A function's name may end in a number, so only the whole file tells which sort it is.
        if !self.has_single_count {
            let (shorter, baseline) = split_last_word(stack);
            match baseline.parse() {
                Ok(baseline) if !shorter.is_empty() => {
                    let stack = self.stack(shorter);
                    self.pairs.push((stack, baseline, weight));
                }
                _ => (self.has_single_count, self.pairs) = (true, Vec::new()),
            }
        }
        let stack = self.stack(stack);
        self.profile.add(ThreadId::UNKNOWN, stack, weight, None);
        check_limits(&self.profile, self.total)
    }

    fn stack(&mut self, text: &str) -> StackId {
        let shared = shared_length(text.as_bytes(), self.last_text.as_bytes());
        let kept = self.last_stacks.partition_point(|&(end, _)| end < shared);
        self.last_stacks.truncate(kept);
        let (mut start, mut stack) = match self.last_stacks.last() {
            Some(&(end, stack)) => (end + 1, stack),
            None => (0, StackId::EMPTY),
        };
        let first = start;
        let ends = memchr::memchr_iter(b';', &text.as_bytes()[first..]).map(|end| first + end);
        for end in ends.chain([text.len()]) {
            let name = &text[start..end];
            // A command's name may be missing, as in `;main;parse`.
            if !name.is_empty() {
                let frame = self.frame(name);
                stack = self.profile.call(stack, frame);
            }
            self.last_stacks.push((end, stack));
            start = end + 1;
        }
        text.clone_into(&mut self.last_text);
        stack
    }

    fn frame(&mut self, text: &str) -> FrameId {
        if let Some(frame) = self.frames.get(text) {
            return frame;
        }
        let marked = Kind::strip_suffix(text);
        self.profile.about.annotated |= marked.is_some();
        let (name, kind) = marked.unwrap_or_else(|| (text, Kind::guess(text, "")));
        let frame = self.profile.frame(name, kind, "");
        self.frames.insert(text, frame);
        frame
    }

    fn finish(self) -> Profile {
        if self.pairs.is_empty() {
            return self.profile;
        }
        let mut profile = Profile {
            about: About {
                differential: true,
                ..self.profile.about
            },
            samples: Vec::new(),
            sample_ids: HashMap::default(),
            ..self.profile
        };
        for (stack, baseline, weight) in self.pairs {
            profile.add(ThreadId::UNKNOWN, stack, weight, None);
            profile.add_baseline(ThreadId::UNKNOWN, stack, baseline);
        }
        profile
    }
}

/// How many bytes the two start with alike.
fn shared_length(a: &[u8], b: &[u8]) -> usize {
    let chunks = a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0);
    let whole = 16 * chunks.take_while(|(a, b)| a == b).count();
    let rest = a[whole..].iter().zip(&b[whole..]);
    whole + rest.take_while(|(a, b)| a == b).count()
}

pub(super) fn split_last_word(text: &str) -> (&str, &str) {
    match memchr::memrchr2(b' ', b'\t', text.as_bytes()) {
        Some(at) => (text[..at].trim_end(), &text[at + 1..]),
        None => ("", text),
    }
}
