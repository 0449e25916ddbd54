//! The tree in which the kernel finds a stack's pattern.
//!
//! Stacks with one instruction pointer and depth share a root. A branch reads the innermost word in
//! which the stacks below it differ, so a lookup reads few words before it reaches a leaf. User
//! space is the only writer: it writes a node and then the edge that leads to it, and never changes
//! a node until the whole cache is emptied.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use foldhash::HashMap;
use sonde_stacks::unwind::Anchor;

use super::layout::{self, Cache, WINDOW, leaf, mix, run};
use super::shared::SharedWords;

/// One word that a stack must have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Check {
    /// From the stack pointer, or [`run::FRAME_POINTER`] or [`run::LINK_REGISTER`].
    pub offset: i32,
    /// `value` is a distance from the stack pointer.
    pub relative: bool,
    pub value: u64,
}

pub struct Pattern {
    pub id: u64,
    pub user: bool,
    /// The sample's owner, instruction pointer and shape.
    pub identity: [u64; 3],
    pub sp: u64,
    /// By offset.
    pub checks: Vec<Check>,
    pub anchors: Vec<Anchor>,
}

struct Node {
    /// For a branch, the word that it reads.
    reads: Option<Check>,
    /// A leaf's own pattern, or one from below a branch.
    example: Arc<Pattern>,
}

pub struct Patterns {
    words: SharedWords,
    cache: Cache,
    edges: HashMap<u64, u32>,
    nodes: HashMap<u32, Node>,
    used: u32,
}

impl Pattern {
    fn root_key(&self) -> u64 {
        self.identity
            .into_iter()
            .fold(self.sp & layout::depth_mask(self.user), mix)
    }

    fn check_like(&self, other: Check) -> Option<Check> {
        let index = self
            .checks
            .binary_search_by_key(&(other.offset, other.relative), |check| {
                (check.offset, check.relative)
            });
        index.ok().map(|index| self.checks[index])
    }

    /// The innermost word that both check and on which they disagree, as each has it. Return
    /// addresses come first, since every stack with the same callees has the same ones.
    fn difference(&self, other: &Self) -> Option<(Check, Check)> {
        let pairs = self
            .checks
            .iter()
            .filter_map(|&own| Some((own, other.check_like(own)?)));
        pairs
            .filter(|(own, theirs)| own != theirs)
            .min_by_key(|(own, _)| (own.relative, own.offset))
    }

    /// The leaf's words, unless it is too long.
    fn encode(&self) -> Option<Vec<u64>> {
        // Past this gap a second read is cheaper. The kernel's memory is copied more slowly.
        let widest_gap = if self.user { WINDOW.into() } else { 64 };
        let mut words = vec![0, self.id];
        words.extend(self.identity);
        let mut rest = &self.checks[..];
        for _ in 0..leaf::MOST_RUNS {
            let Some(first) = rest.first().map(|check| i64::from(check.offset)) else {
                let anchors = self.anchors.iter().flat_map(|it| [it.address, it.value]);
                words.extend([0].into_iter().chain(anchors).chain([0]));
                return (self.anchors.len() < leaf::MOST_ANCHORS as usize).then_some(words);
            };
            let within = |check: &Check| (i64::from(check.offset) - first) as u64;
            let (mut last, mut counts) = (0, [0; 2]);
            let joins = |check: &&Check| {
                let gap = within(check) - std::mem::replace(&mut last, within(check));
                let count = &mut counts[usize::from(check.relative)];
                *count += 1;
                gap <= widest_gap && last < WINDOW.into() && *count <= run::MOST_CHECKS
            };
            let (checks, after) = rest.split_at(rest.iter().take_while(joins).count());
            let (links, addresses): (Vec<&Check>, Vec<_>) =
                checks.iter().partition(|check| check.relative);
            let length = within(checks.last()?) as u32 + 8;
            words.push(run::encode(
                first as i32,
                addresses.len(),
                links.len(),
                length,
            ));
            words.extend(
                addresses
                    .into_iter()
                    .chain(links)
                    .map(|check| check.value << 16 | within(check)),
            );
            rest = after;
        }
        None
    }
}

impl Check {
    /// The branch that reads this word.
    fn branch(self) -> u64 {
        run::encode(
            self.offset,
            (!self.relative).into(),
            self.relative.into(),
            8,
        )
    }

    fn key_below(self, branch: u32) -> u64 {
        mix(branch.into(), self.value << 16)
    }
}

impl Patterns {
    pub fn new(words: SharedWords, cache: Cache) -> Self {
        use std::hash::{BuildHasher, RandomState};
        for index in 0..2 {
            words
                .at(Cache::SEEDS + index)
                .store(RandomState::new().hash_one(index), Relaxed);
        }
        Self {
            words,
            cache,
            edges: HashMap::default(),
            nodes: HashMap::default(),
            used: 1,
        }
    }

    /// Gives the process a new token, so that no pattern or digest of it matches any more.
    pub fn invalidate(&self, pid: u32) {
        self.words
            .at(Cache::REMAPS + pid % Cache::PID_SLOTS)
            .fetch_add(1, Release);
    }

    /// Has the process's samples sent at once, and not in batches.
    pub fn mark_perishable(&self, pid: u32) {
        self.words
            .at(Cache::PERISHABLE + pid % Cache::PID_SLOTS)
            .store(1, Relaxed);
    }

    /// Those that the kernel can give without sending a copy.
    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.nodes.values().map(|node| node.example.id)
    }

    /// Has the kernel send each stack that has no pattern once more.
    pub fn forget_sent(&self) {
        self.words.clear(Cache::SENT..Cache::EDGES);
    }

    /// `narrow` may drop the checks of `pattern` that an earlier one for the same stack shows to be
    /// needless.
    pub fn insert(&mut self, mut pattern: Pattern, narrow: impl FnOnce(&mut Pattern, &Pattern)) {
        let most_words = 2 * (pattern.checks.len() + pattern.anchors.len()) as u32 + leaf::RUNS + 3;
        if most_words >= self.cache.nodes {
            return;
        }
        if self.used + most_words > self.cache.nodes
            || self.edges.len() as u32 > self.cache.edges / 3
        {
            self.clear();
        }
        let mut key = pattern.root_key();
        while let Some(&index) = self.edges.get(&key) {
            let Node { reads, example } = &self.nodes[&index];
            let (reads, example) = (*reads, example.clone());
            let difference = pattern.difference(&example);
            let comes_before = |read: Check| {
                difference.is_some_and(|(own, _)| {
                    (own.relative, own.offset) < (read.relative, read.offset)
                })
            };
            if let Some(own) = reads
                .filter(|&read| !comes_before(read))
                .and_then(|read| pattern.check_like(read))
            {
                // The edge may have been pushed out of its bucket.
                self.link(key, index);
                key = own.key_below(index);
            } else if let Some((own, theirs)) =
                difference.filter(|_| reads.is_some() || example.id != pattern.id || pattern.user)
            {
                let branch = self.add(&[own.branch()], Some(own), example);
                self.link(theirs.key_below(branch), index);
                self.add_leaf(own.key_below(branch), pattern);
                return self.link(key, branch);
            } else {
                if reads.is_none() && example.id == pattern.id {
                    narrow(&mut pattern, &example);
                    if pattern.checks == example.checks
                        && pattern.identity == example.identity
                        && pattern.anchors == example.anchors
                    {
                        return self.link(key, index);
                    }
                }
                break;
            }
        }
        self.add_leaf(key, pattern);
    }

    fn add_leaf(&mut self, key: u64, pattern: Pattern) {
        if let Some(words) = pattern.encode() {
            let index = self.add(&words, None, Arc::new(pattern));
            self.link(key, index);
        }
    }

    fn add(&mut self, words: &[u64], reads: Option<Check>, example: Arc<Pattern>) -> u32 {
        let index = self.used;
        for &word in words {
            self.words
                .at(self.cache.first_node() + self.used)
                .store(word, Relaxed);
            self.used += 1;
        }
        self.nodes.insert(index, Node { reads, example });
        index
    }

    fn link(&mut self, key: u64, node: u32) {
        self.edges.insert(key, node);
        let bucket = Cache::EDGES + (key as u32 & (self.cache.edges - Cache::WAYS));
        let mut slots = (bucket..bucket + Cache::WAYS).map(|slot| self.words.at(slot));
        let suits = |slot: u64| slot == 0 || slot >> 32 == key >> 32;
        let slot = slots.find(|slot| suits(slot.load(Relaxed)));
        let slot = slot.unwrap_or_else(|| self.words.at(bucket + (node ^ self.used) % Cache::WAYS));
        slot.store(key >> 32 << 32 | u64::from(node), Release);
    }

    /// A program that is part way through a lookup sees the epoch change, and drops its result.
    fn clear(&mut self) {
        self.words.at(Cache::EPOCH).fetch_add(1, SeqCst);
        self.words.clear(Cache::SENT..self.cache.first_node());
        self.words.at(Cache::EPOCH).fetch_add(1, SeqCst);
        self.edges.clear();
        self.nodes.clear();
        self.used = 1;
    }
}
