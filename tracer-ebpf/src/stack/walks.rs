//! Turns the records of walks into interpreters' frames.

use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use sonde_stacks::runtime::Instance;
use sonde_stacks::runtime::program::{Part, Step};
use sonde_stacks::{Processes, SpaceId, Trace};

use super::capture::Outcome;
use super::layout::{WINDOW, head};
use super::walk_layout::{entry, kind};
use super::walkers::Walkers;

/// How often what is known of processes that have ended is dropped.
const TIDY_EVERY: Duration = Duration::from_secs(5);

/// A walk whose records are arriving.
#[derive(Default)]
struct Walk {
    /// `None` if the kernel's walker was not that of the process.
    token: Option<u64>,
    steps: Vec<Step>,
    parts: Vec<Part>,
}

/// The last record of a walk.
pub struct Ended {
    slot: u64,
    pub digest: u64,
    /// The id of the native stack.
    pub native: u64,
    limit: Option<usize>,
    is_whole: bool,
}

pub struct Walks {
    processes: Processes,
    pub walkers: Walkers,
    /// By scratch slot.
    walks: HashMap<u64, Walk>,
    /// By token, each with its entry.
    instances: HashMap<u64, (Instance, u64)>,
    /// Sampled spaces whose interpreter has been found.
    examined: HashSet<SpaceId>,
    /// By pid: its newest token.
    tokens: HashMap<u32, u64>,
    /// Tokens that another had replaced when we last tidied.
    replaced: Vec<u64>,
    /// Processes that need a new token, so that their functions are described afresh.
    full: Vec<u32>,
    tidied_at: Instant,
}

impl Walks {
    pub fn new(processes: Processes, walkers: Walkers) -> Self {
        Self {
            processes,
            walkers,
            walks: HashMap::default(),
            instances: HashMap::default(),
            examined: HashSet::default(),
            tokens: HashMap::default(),
            replaced: Vec::new(),
            full: Vec::new(),
            tidied_at: Instant::now(),
        }
    }

    /// Prepares for the interpreters that have been loaded since the last call. Returns the processes
    /// whose tokens are to change.
    pub fn follow_processes(&mut self) -> Vec<u32> {
        for space in self.processes.take_loaded() {
            if let Some(Ok(instance)) = Instance::find(&self.processes, space) {
                self.walkers.add(&instance);
            }
        }
        if self.tidied_at.elapsed() > TIDY_EVERY {
            self.tidy();
        }
        std::mem::take(&mut self.full)
    }

    fn tidy(&mut self) {
        self.tidied_at = Instant::now();
        let is_latest = |token: &u64| self.tokens.get(&(*token as u32)) == Some(token);
        for token in self.replaced.drain(..).filter(|token| !is_latest(token)) {
            self.instances.remove(&token);
        }
        (self.instances).retain(|_, (instance, _)| self.processes.is_recent(instance.space));
        (self.replaced).extend(self.instances.keys().filter(|token| !is_latest(token)));
        (self.tokens).retain(|_, token| self.instances.contains_key(token));
        (self.examined).retain(|&space| self.processes.is_recent(space));
    }

    /// Call this when a space's stack has been unwound, which may have passed through a library
    /// whose name gave no hint of an interpreter.
    pub fn examine(&mut self, space: SpaceId) {
        if self.examined.contains(&space) {
            return;
        }
        match Instance::find(&self.processes, space) {
            Some(Ok(instance)) => self.walkers.add(&instance),
            Some(Err(name)) => self.processes.warn_of_version(&name),
            None => return,
        }
        self.examined.insert(space);
    }

    /// `rest` is the record after its first word.
    pub fn take(&mut self, tag: u64, rest: &[u8]) -> Option<Ended> {
        let word = |index: usize| Some(u64::from_ne_bytes(*rest.get(8 * index..)?.first_chunk()?));
        let (slot, first, second) = (tag >> 8, word(0)?, word(1)?);
        let token = (tag & 0xff == kind::BEGIN).then(|| self.begin(first, second, word(2)?));
        let walk = self.walks.entry(slot).or_default();
        match tag & 0xff {
            kind::BEGIN => {
                walk.token = token.flatten();
                walk.steps.clear();
                walk.parts.clear();
            }
            kind::FRAME => walk.steps.push(Step::Frame {
                stamp: first,
                position: second,
            }),
            kind::BOUNDARY => walk.steps.push(Step::Boundary),
            kind::PART => {
                if second <= WINDOW.into() {
                    walk.parts.push(Part {
                        value: first,
                        bytes: Vec::new(),
                    });
                }
                let bytes = &mut walk.parts.last_mut()?.bytes;
                bytes.extend(&rest[16..]);
                // The ring pads a record.
                bytes.truncate(second as usize);
            }
            kind @ (kind::DESCRIBED | kind::HALF_DESCRIBED) => {
                let parts = std::mem::take(&mut walk.parts);
                let (instance, _) = self.instances.get_mut(&walk.token?)?;
                let was_full = instance.is_full();
                match kind {
                    kind::DESCRIBED => instance.define(first, parts),
                    _ => instance.define_from_process(first, second, &parts),
                }
                if instance.is_full() && !was_full {
                    self.full.push(instance.space.pid());
                }
            }
            _ => {
                return Some(Ended {
                    slot,
                    digest: first,
                    native: second,
                    limit: Some(word(2)? as usize).filter(|&it| it != head::UNLIMITED as usize),
                    is_whole: word(3)? == Outcome::Whole as u64,
                });
            }
        }
        None
    }

    /// Gives the token back if `used` is the entry that belongs to it.
    fn begin(&mut self, token: u64, used: u64, time: u64) -> Option<u64> {
        let (_, own) = match self.instances.entry(token) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let space = self.processes.space_at(token as u32, time);
                let instance = Instance::find(&self.processes, space)?.ok()?;
                let own = self.walkers.entry(&instance)?;
                self.tokens.insert(token as u32, token);
                vacant.insert((instance, own))
            }
        };
        (used & !entry::VARIES == *own).then_some(token)
    }

    /// Adds a walk's frames to its native stack.
    pub fn mix(&mut self, ended: &Ended, trace: &mut Trace) {
        if let Some(walk) = self.walks.get(&ended.slot)
            && let Some((instance, _)) = walk.token.and_then(|token| self.instances.get_mut(&token))
        {
            instance.mix(trace, &walk.steps, ended.is_whole, ended.limit);
        }
    }
}
