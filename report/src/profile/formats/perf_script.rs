//! The text of `perf script`. A sample is a heading, then its frames, innermost first:
//!
//! ```text
//! sort  41/42 [001] 1200.345678:   10101010 cpu-clock:
//!         55d0c2 compare+0x12 (/usr/bin/sort)
//! ```
//!
//! Without a call graph, the one frame ends the heading's line.

use super::input::{Input, quoted};
use super::known::KnownFrames;
use super::{ReadError, Reading, check_limits};
use crate::profile::{FrameId, Kind, Profile, Span, ThreadId, Unit};

pub(super) fn is_likely(start: &str) -> bool {
    let mut lines = start.lines().filter(|line| !is_blank(line.trim()));
    lines.next().and_then(Heading::parse).is_some()
}

fn is_blank(line: &str) -> bool {
    line.is_empty() || line == "#" || line.starts_with("# ")
}

struct Heading<'a> {
    command: &'a str,
    pid: u32,
    tid: u32,
    /// Nanoseconds.
    time: Option<u64>,
    period: u64,
    event: &'a str,
    rest: &'a str,
}

fn split_first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    (word, rest.trim_start())
}

impl<'a> Heading<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        // A command may hold spaces and digits, so try each word as the one that follows it.
        let line = line.trim();
        let ends = line.match_indices([' ', '\t']).map(|(at, _)| at);
        let mut candidates = ends
            .take_while(|&end| end <= 64)
            .map(|end| line.split_at(end));
        let timed = candidates.clone().find_map(|(command, rest)| {
            Self::after_command(command, rest).filter(|heading| heading.time.is_some())
        });
        timed.or_else(|| candidates.find_map(|(command, rest)| Self::after_command(command, rest)))
    }

    fn after_command(command: &'a str, text: &'a str) -> Option<Self> {
        let (ids, mut rest) = split_first_word(text.trim_start());
        let (pid, tid) = ids.split_once('/').unwrap_or((ids, ids));
        let (pid, tid) = (pid.parse::<i32>().ok()?, tid.parse::<i32>().ok()?);
        let mut take = |is_field: &dyn Fn(&str) -> bool| {
            let (word, after) = split_first_word(rest);
            is_field(word).then(|| {
                rest = after;
                word
            })
        };
        take(&|word| word.starts_with('[') && word.ends_with(']'));
        let time = take(&|word| nanoseconds(word).is_some()).and_then(nanoseconds);
        let period = take(&|word| word.parse::<u64>().is_ok()).and_then(|word| word.parse().ok());
        let event = take(&|word| word.ends_with(':'));
        (time.is_some() || event.is_some()).then(|| Self {
            command: command.trim_end(),
            pid: pid.max(0) as u32,
            tid: tid.max(0) as u32,
            time,
            period: period.unwrap_or(1),
            event: event.unwrap_or_default().trim_end_matches(':'),
            rest,
        })
    }
}

/// From `1200.345678:`.
fn nanoseconds(word: &str) -> Option<u64> {
    let (seconds, fraction) = word.strip_suffix(':')?.split_once('.')?;
    let scale = 10u64.pow(9u32.checked_sub(fraction.len() as u32)?);
    let whole = seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?;
    whole.checked_add(fraction.parse::<u64>().ok()? * scale)
}

struct FrameLine<'a> {
    address: u64,
    symbol: &'a str,
    module: Option<&'a str>,
}

impl<'a> FrameLine<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = split_first_word(line.trim_start());
        let address = u64::from_str_radix(address, 16).ok()?;
        let (symbol, module) = Self::split_module(rest).unzip();
        let symbol = symbol.unwrap_or(rest);
        let symbol = symbol.rsplit_once("+0x").map_or(symbol, |(name, _)| name);
        Some(Self {
            address,
            symbol,
            module,
        })
    }

    fn split_module(text: &str) -> Option<(&str, &str)> {
        let text = text.strip_suffix(')')?;
        let text = text.strip_suffix(" (deleted)").unwrap_or(text);
        let start = text.rfind(" (/").or_else(|| text.rfind(" ("));
        match start {
            Some(start) => Some((&text[..start], &text[start + 2..])),
            None => Some(("", text.strip_prefix('(')?)),
        }
    }

    fn intern(&self, profile: &mut Profile) -> FrameId {
        let module = self.module.unwrap_or_default();
        let kind = match module {
            _ if self.address >> 56 == 0xff && self.address != u64::MAX => Kind::Kernel,
            "inlined" => Kind::Inlined,
            _ => Kind::guess(self.symbol, module),
        };
        match module.rsplit_once('/') {
            Some((_, file)) if matches!(self.symbol, "" | "[unknown]") => {
                profile.frame(&format!("[{file}]"), Kind::Native, module)
            }
            _ => profile.frame(self.symbol, kind, module),
        }
    }
}

/// The sample whose frames are being read.
struct Open {
    command: FrameId,
    thread: ThreadId,
    time: Option<u64>,
    period: u64,
    /// The frame in the heading, which counts if no other follows.
    only_frame: Option<FrameId>,
}

#[derive(Default)]
struct Reader {
    profile: Profile,
    event: Option<String>,
    other_events: Vec<String>,
    open: Option<Open>,
    frames: Vec<FrameId>,
    /// By their whole lines.
    known: KnownFrames,
    /// A heading has been read, and no empty line since.
    is_in_sample: bool,
    has_modules: bool,
    /// The last line was a frame that stops short of its module.
    ends_short: bool,
    /// The least and the greatest.
    periods: Option<(u64, u64)>,
    times: Option<(u64, u64)>,
    total: u128,
}

fn widen(range: &mut Option<(u64, u64)>, value: u64) {
    let (least, greatest) = range.unwrap_or((value, value));
    *range = Some((least.min(value), greatest.max(value)));
}

impl Reader {
    fn line(&mut self, line: &str) -> Result<(), String> {
        self.ends_short = false;
        if is_blank(line) {
            self.is_in_sample = false;
            return Ok(());
        }
        if let Some(frame) = self.known.get(line).filter(|_| self.is_in_sample) {
            self.frames.extend(self.open.as_ref().map(|_| frame));
            return Ok(());
        }
        let is_indented = line.starts_with([' ', '\t']);
        let heading = (!line.starts_with('\t')).then(|| Heading::parse(line));
        if let Some(heading) = heading.flatten() {
            self.start(&heading);
        } else if let Some(frame) = FrameLine::parse(line).filter(|_| self.is_in_sample) {
            self.ends_short = self.has_modules && frame.module.is_none();
            self.has_modules |= frame.module.is_some();
            if self.open.is_some() {
                let id = frame.intern(&mut self.profile);
                self.frames.push(id);
                if frame.module.is_some() {
                    self.known.insert(line, id);
                }
            }
        } else if !(is_indented && self.is_in_sample && line.contains([':', '['])) {
            // What is let through is a frame's source line, from `-F +srcline`.
            return Err(format!(
                "expected a sample's heading or frame from `perf script`, but found {}",
                quoted(line)
            ));
        }
        check_limits(&self.profile, self.total)
    }

    fn start(&mut self, heading: &Heading) {
        self.close();
        self.is_in_sample = true;
        if heading.rest.starts_with("PERF_RECORD_") || heading.event.starts_with("PERF_RECORD_") {
            return;
        }
        let wanted = self.event.get_or_insert_with(|| heading.event.into());
        let modifiers = heading.event.strip_prefix(wanted.as_str());
        if !modifiers.is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '/'])) {
            let is_new = !self.other_events.iter().any(|other| other == heading.event);
            if is_new && self.other_events.len() < 20 {
                self.other_events.push(heading.event.into());
            }
            return;
        }
        let profile = &mut self.profile;
        let only_frame = FrameLine::parse(heading.rest).filter(|frame| frame.module.is_some());
        self.open = Some(Open {
            command: profile.frame(heading.command, Kind::Label, ""),
            thread: profile.thread(heading.pid, heading.tid, heading.command),
            time: heading.time,
            period: heading.period.max(1),
            only_frame: only_frame.map(|frame| frame.intern(profile)),
        });
    }

    fn close(&mut self) {
        let Some(open) = self.open.take() else { return };
        if self.frames.is_empty() {
            self.frames.extend(open.only_frame);
        }
        self.frames.push(open.command);
        let stack = self.profile.stack(self.frames.drain(..).rev());
        let span = open.time.map(Span::at);
        self.profile.add(open.thread, stack, open.period, span);
        self.total += u128::from(open.period);
        widen(&mut self.periods, open.period);
        if let Some(time) = open.time {
            widen(&mut self.times, time);
        }
    }
}

pub(super) fn read(input: Input, event: Option<&str>) -> Result<Reading, ReadError> {
    let mut reader = Reader {
        event: event.map(String::from),
        ..Reader::default()
    };
    let lines = input.for_each_line(|line| reader.line(line))?;
    if reader.ends_short {
        return Err(ReadError::at_line(lines, "the file is cut off in a frame"));
    }
    reader.close();

    let (event, others) = (reader.event.unwrap_or_default(), reader.other_events);
    let mut profile = reader.profile;
    match reader.periods {
        None if !others.is_empty() => {
            let message = format!("no event '{event}'; the file has {}", others.join(", "));
            return Err(ReadError::whole(message));
        }
        Some((least, greatest)) if least == greatest => profile.divide(least),
        // The kernel changed the period as it went, so samples stand for unequal amounts.
        _ => profile.about.unit = Unit::Count,
    }
    profile.about.duration = reader.times.map_or(0, |(first, last)| last - first);
    Ok(Reading {
        left_out: (!others.is_empty())
            .then(|| format!("showing {event}; the file also has {}", others.join(", "))),
        ..profile.into()
    })
}
