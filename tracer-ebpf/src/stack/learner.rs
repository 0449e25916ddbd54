//! Turns the samples in the ring into the stacks that ids stand for, and into patterns.

use std::ops::Range;

use foldhash::HashMap;
use sonde_stacks::unwind::{Registers, Source, Witness};
use sonde_stacks::{End, Location, Processes, Trace, Unwinder};

use super::arch;
use super::known::KnownStacks;
use super::layout::{KERNEL_FRAMES, Unseen, head, kind, run};
use super::patterns::{Check, Pattern, Patterns};
use super::walk_layout;
use super::walks::{Ended, Walks};

/// A witness further than this from the stack pointer is on another stack.
const WIDEST_PATTERN: i64 = 2 << 20;

/// The pieces of one stack that have come so far.
#[derive(Default)]
struct Copy {
    id: u64,
    bytes: Vec<u8>,
    /// The address of each stretch of `bytes`.
    stretches: Vec<(u64, Range<usize>)>,
}

pub struct Learner {
    processes: Processes,
    unwinder: Unwinder,
    patterns: Patterns,
    walks: Walks,
    pub known: KnownStacks,
    /// By scratch slot.
    copies: HashMap<u64, Copy>,
}

impl Learner {
    pub fn new(processes: Processes, patterns: Patterns, walks: Walks, measures: bool) -> Self {
        Self {
            unwinder: Unwinder::new(processes.clone()),
            processes,
            patterns,
            walks,
            known: KnownStacks::new(measures),
            copies: HashMap::default(),
        }
    }

    /// Forgets the stacks that have not been expanded lately, unless the kernel can still give their
    /// ids without sending them, and the spaces that only those stacks were in.
    pub fn sweep(&mut self) {
        for id in self.patterns.ids().chain(self.walks.walkers.ids()) {
            if (self.known.space(id)).is_none_or(|space| self.processes.is_recent(space)) {
                self.known.stack(id);
            }
        }
        self.patterns.forget_sent();
        self.walks.walkers.forget_sent();
        self.processes.release_all_but(&self.known.sweep());
    }

    pub fn follow_processes(&mut self) {
        for pid in self.processes.catch_up() {
            self.patterns.invalidate(pid);
        }
        for pid in self.walks.follow_processes() {
            self.patterns.invalidate(pid);
        }
    }

    /// `rest` is the record after its first word.
    pub fn take(&mut self, tag: u64, rest: &[u8]) {
        if tag & 0xff >= walk_layout::kind::BEGIN {
            if let Some(ended) = self.walks.take(tag, rest) {
                self.take_mixed(&ended);
            }
            return;
        }
        let slot = tag >> 8;
        let words = rest
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_ne_bytes(*word));
        if tag & 0xff == kind::PIECE {
            let mut words = words;
            if let (Some(id), Some(address)) = (words.next(), words.next()) {
                self.copies
                    .entry(slot)
                    .or_default()
                    .add(id, address, &rest[16..]);
            }
            return;
        }
        let words: Vec<_> = [tag].into_iter().chain(words).collect();
        if let (kind::SPACE, &[_, token, time]) = (tag, &words[..]) {
            return self
                .processes
                .define_token(token, self.processes.space_at(token as u32, time));
        }
        let Some((head, body)) = words.split_first_chunk() else {
            return;
        };
        let sample = Sample { head, body };
        let mut copy = self.copies.remove(&slot).unwrap_or_default();
        if copy.id != sample.word(head::ID) {
            copy.clear();
        }
        let memory: Vec<_> = copy
            .stretches
            .iter()
            .map(|(address, range)| (*address, &copy.bytes[range.clone()]))
            .collect();
        if tag & 0xff == kind::USER {
            self.take_user(&sample, &memory)
        } else {
            self.take_kernel(&sample, &memory)
        }
        copy.clear();
        self.copies.insert(slot, copy);
    }

    fn take_user(&mut self, sample: &Sample<'_>, memory: &[(u64, &[u8])]) {
        let space = self
            .processes
            .space_at(sample.word(head::OWNER) as u32, sample.word(head::TIME));
        let unwound = self.unwinder.unwind(
            space,
            &Registers::from_kernel(sample.body),
            memory,
            sample.limit(),
        );
        if unwound.anchors.is_some() {
            self.patterns.mark_perishable(space.pid());
        }
        self.walks.examine(space);
        let distinct = self.known.distinct();
        let id = self.known.define(sample.digest(), &unwound.trace);
        if sample.word(head::SHAPE) & head::TIMED != 0 && self.known.distinct() > distinct {
            // It may well never come again.
            return;
        }
        let check = |witness| user_check(witness, sample.word(head::SP));
        if let Some(checks) = unwound
            .witnesses
            .and_then(|witnesses| witnesses.into_iter().map(check).collect())
        {
            let pattern = Pattern {
                anchors: unwound.anchors.unwrap_or_default(),
                ..sample.pattern(id, true, checks)
            };
            self.patterns.insert(pattern, |_, _| {});
        }
    }

    fn take_mixed(&mut self, ended: &Ended) {
        let Some(native) = self.known.stack(ended.native) else {
            return;
        };
        let mut trace = Trace::decode(native, true);
        self.walks.mix(ended, &mut trace);
        let lasting = self.known.define([ended.digest; 2], &trace);
        self.walks.walkers.identify(ended.digest, lasting);
    }

    fn take_kernel(&mut self, sample: &Sample<'_>, memory: &[(u64, &[u8])]) {
        let addresses = sample.body;
        let is_cut =
            addresses.len() == KERNEL_FRAMES as usize && sample.limit() != Some(addresses.len());
        let locations = addresses.iter().copied().map(Location::at).collect();
        let id = self.known.define(
            sample.digest(),
            &Trace {
                space: None,
                locations,
                end: if is_cut { End::Cut } else { End::Whole },
            },
        );
        let [(_, stack)] = memory else {
            return;
        };
        // We do not know which copy of an address is the one that counts, so all are checked.
        let words = stack
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_ne_bytes(*word));
        let words = (0..)
            .step_by(8)
            .zip(words)
            .filter(|(_, word)| addresses.contains(word));
        let checks: Vec<_> = words
            .map(|(offset, value)| Check {
                offset,
                relative: false,
                value,
            })
            .collect();
        if sample.is_pinned_by(&checks) {
            self.patterns
                .insert(sample.pattern(id, false, checks), |new, old| {
                    let common = new.checks.iter().filter(|check| old.checks.contains(check));
                    let common: Vec<_> = common.copied().collect();
                    if sample.is_pinned_by(&common) {
                        new.checks = common;
                    }
                });
        }
    }
}

impl Copy {
    fn clear(&mut self) {
        self.bytes.clear();
        self.stretches.clear();
    }

    fn add(&mut self, id: u64, address: u64, bytes: &[u8]) {
        if std::mem::replace(&mut self.id, id) != id {
            self.clear();
        }
        let start = self.bytes.len();
        self.bytes.extend(bytes);
        match self.stretches.last_mut() {
            Some((first, range)) if first.wrapping_add(range.len() as u64) == address => {
                range.end = self.bytes.len()
            }
            _ => self.stretches.push((address, start..self.bytes.len())),
        }
    }
}

struct Sample<'a> {
    head: &'a [u64; head::WORDS as usize],
    body: &'a [u64],
}

impl Sample<'_> {
    fn word(&self, index: u32) -> u64 {
        self.head[index as usize]
    }

    fn digest(&self) -> [u64; 2] {
        [head::ID, head::CHECK].map(|half| self.word(half))
    }

    fn limit(&self) -> Option<usize> {
        let limit = self.word(head::SHAPE) as u32;
        (limit != head::UNLIMITED).then_some(limit as usize)
    }

    fn pattern(&self, id: u64, user: bool, mut checks: Vec<Check>) -> Pattern {
        checks.sort_unstable();
        checks.dedup();
        let identity = [head::OWNER, head::IP, head::SHAPE].map(|index| self.word(index));
        Pattern {
            id,
            user,
            identity,
            sp: self.word(head::SP),
            checks,
            anchors: Vec::new(),
        }
    }

    /// Whether a kernel stack's addresses are among `checks`, in order, apart from the tracer's
    /// own. They are not if it crosses an interrupt, or a kretprobe has replaced one.
    fn is_pinned_by(&self, checks: &[Check]) -> bool {
        let mut outermost_first = checks.iter().rev();
        let is_found = |&&address: &&u64| outermost_first.any(|check| check.value == address);
        let found = self.body.iter().rev().take_while(is_found).count();
        let unseen = &self.body[..self.body.len() - found];
        let programs = unseen
            .iter()
            .take_while(|&&address| {
                arch::CACHED_KERNEL_STACKS.is_some_and(|it| address >= it.module_area)
            })
            .count();
        let allowed = match self.word(head::SHAPE) >> 32 {
            shape if shape == Unseen::ProgramsAndCaller as u64 => programs + 1,
            shape if shape == Unseen::Programs as u64 => programs,
            _ => 0,
        };
        found > 0 && unseen.len() <= allowed
    }
}

/// `None` for a witness that the kernel cannot check.
fn user_check(
    Witness {
        source,
        value,
        is_code,
    }: Witness,
    sp: u64,
) -> Option<Check> {
    let distance = |address: u64| {
        Some(address.wrapping_sub(sp) as i64)
            .filter(|distance| distance.unsigned_abs() < WIDEST_PATTERN as u64)
    };
    let offset = match source {
        Source::Register(word) if word == arch::FRAME_POINTER as usize => run::FRAME_POINTER,
        Source::Register(word) if Some(word as u32) == arch::LINK_REGISTER => run::LINK_REGISTER,
        Source::Register(_) => return None,
        Source::Memory(address) => distance(address).filter(|distance| distance % 8 == 0)? as i32,
    };
    // A read that fails gives zeros, so zero cannot be checked for.
    let value = if is_code {
        Some(value).filter(|&value| value != 0)?
    } else {
        distance(value)? as u64
    };
    Some(Check {
        offset,
        relative: !is_code,
        value,
    })
}
