//! Building the tree and the runs, an event at a time.

use foldhash::HashMap;

use super::symbols::Symbols;
use super::{Kind, MOST_FRAMES, Node, Place, Run, Samples, Wanted, Weight, is_in_managed_code};
use crate::ipc::{RUNTIME_PROVIDER, SAMPLE_PROVIDER};
use crate::nettrace::{Event, EventType, Value};
use crate::{Error, Result};

const MOST_NODES: usize = 4 << 20;
const MOST_RUNS: usize = 8 << 20;
/// Past this many, runs that are close in time are merged.
const MANY_RUNS: usize = 1 << 16;
const FIRST_SLICE: u64 = 20_000_000;

/// What is done with the events of a type.
#[derive(Clone, Copy)]
enum Role {
    Symbols,
    Stack {
        kind: u32,
        /// The field that holds its weight.
        weight: Option<usize>,
        is_runtime_sample: bool,
    },
}

#[derive(Default)]
pub(super) struct Collector<'a> {
    wanted: Wanted<'a>,
    samples: Samples,
    roles: Vec<Option<Role>>,
    kind_ids: HashMap<String, u32>,
    node_ids: HashMap<(u32, Place), u32>,
    /// The nodes of recent stacks, by the reader's id and the pid.
    recent: HashMap<(u64, u32), u32>,
    /// The last run of each kind on each thread.
    open: HashMap<(u32, u64), usize>,
    slice: u64,
    merge_at: usize,
}

impl<'a> Collector<'a> {
    pub fn new(wanted: Wanted<'a>) -> Self {
        Self {
            wanted,
            slice: FIRST_SLICE,
            merge_at: if wanted.order { MOST_RUNS } else { MANY_RUNS },
            ..Self::default()
        }
    }

    #[inline]
    pub fn add(&mut self, event: &Event<'_>, has_all_frames: bool) -> Result<()> {
        self.samples.end_time = self.samples.end_time.max(event.time);
        let role = match self.roles.get(event.ty.index) {
            Some(Some(role)) => *role,
            _ => self.assign_role(event.ty),
        };
        let Role::Stack {
            kind,
            weight,
            is_runtime_sample,
        } = role
        else {
            if self.samples.symbols.observe(event)? {
                // From now on an address may mean another method.
                self.node_ids = HashMap::default();
                self.recent = HashMap::default();
            }
            return Ok(());
        };
        if event.stack.is_empty() {
            return Ok(());
        }
        let about = &mut self.samples.kinds[kind as usize];
        about.events += 1;
        let is_outside = is_runtime_sample && !is_in_managed_code(event);
        if !about.is_wanted || is_outside && self.wanted.event == Some("managed") {
            return Ok(());
        }
        let mut stack = match self.recent.get(&(event.stack_id, event.pid)) {
            Some(stack) => *stack,
            None => self.intern(event, has_all_frames)?,
        };
        if is_outside {
            stack = self.call(Some(stack), Place::Outside, event)?;
        }
        let weight = weight.and_then(|field| event.value_at(field).and_then(Value::as_u64));
        self.extend(Run {
            kind,
            stack,
            thread: event.thread,
            first: event.time,
            last: event.time,
            weight: weight.unwrap_or(1),
        })
    }

    #[cold]
    fn assign_role(&mut self, ty: &EventType) -> Role {
        let is_runtime_sample = ty.provider == SAMPLE_PROVIDER;
        let is_sample =
            is_runtime_sample || (&*ty.provider, &*ty.name) == ("Universal.Events", "cpu");
        let role = if Symbols::learns_from(ty) {
            Role::Symbols
        } else {
            let weight = match (&*ty.provider, ty.id) {
                (RUNTIME_PROVIDER, 10) => ty.field_index("AllocationAmount64"),
                _ => None,
            };
            let (name, unit) = match (is_sample, weight) {
                (true, _) => ("samples".into(), Weight::Samples),
                (_, Some(_)) => (ty.full_name(), Weight::Bytes),
                _ => (ty.full_name(), Weight::Events),
            };
            let is_wanted = self.wanted.event.is_none_or(|wanted| {
                let mut names = [&name, &ty.name].into_iter();
                names.any(|it| it.eq_ignore_ascii_case(wanted)) || is_sample && wanted == "managed"
            });
            Role::Stack {
                kind: self.kind(name, unit, is_wanted),
                weight,
                is_runtime_sample,
            }
        };
        (self.roles).resize(self.roles.len().max(ty.index + 1), None);
        self.roles[ty.index] = Some(role);
        role
    }

    fn kind(&mut self, name: String, weight: Weight, is_wanted: bool) -> u32 {
        let kinds = &mut self.samples.kinds;
        let id = *self.kind_ids.entry(name).or_insert_with_key(|name| {
            kinds.push(Kind {
                name: name.clone(),
                weight,
                events: 0,
                is_wanted,
            });
            kinds.len() as u32 - 1
        });
        // Once there are samples, they are the default and nothing else need be kept.
        if self.wanted.event.is_none() && self.kind_ids.contains_key("samples") {
            (kinds.iter_mut()).for_each(|kind| kind.is_wanted = kind.weight == Weight::Samples);
        }
        id
    }

    fn intern(&mut self, event: &Event<'_>, has_all_frames: bool) -> Result<u32> {
        let mut stack = self.call(None, Place::Process, event)?;
        if event.stack.len() == MOST_FRAMES && !has_all_frames {
            stack = self.call(Some(stack), Place::Truncated, event)?;
        }
        for address in event.stack.iter().rev() {
            stack = self.call(Some(stack), Place::Code(*address), event)?;
        }
        if self.recent.len() >= MANY_RUNS {
            self.recent.clear();
        }
        self.recent.insert((event.stack_id, event.pid), stack);
        Ok(stack)
    }

    fn call(&mut self, caller: Option<u32>, place: Place, event: &Event<'_>) -> Result<u32> {
        let nodes = &mut self.samples.nodes;
        if nodes.len() >= MOST_NODES {
            return Err(Error::Protocol(
                "the stacks have over 4 million distinct frames".into(),
            ));
        }
        let key = (caller.unwrap_or(event.pid), place);
        Ok(*self.node_ids.entry(key).or_insert_with(|| {
            nodes.push(Node {
                caller,
                place,
                pid: event.pid,
                time: event.time,
            });
            nodes.len() as u32 - 1
        }))
    }

    #[inline]
    fn extend(&mut self, new: Run) -> Result<()> {
        let runs = &mut self.samples.runs;
        let index = (self.open.entry((new.kind, new.thread))).or_insert(usize::MAX);
        if let Some(run) = runs.get_mut(*index)
            && run.stack == new.stack
            && new.first.wrapping_sub(run.last) < self.slice
        {
            run.last = new.last;
            run.weight = run.weight.saturating_add(new.weight);
            return Ok(());
        }
        *index = runs.len();
        runs.push(new);
        if runs.len() >= self.merge_at {
            self.merge()?;
        }
        Ok(())
    }

    /// Gives up detail in time, to keep memory from following the trace's length.
    #[cold]
    fn merge(&mut self) -> Result<()> {
        let runs = &mut self.samples.runs;
        let times = || runs.iter().map(|run| run.first);
        let duration = times().max().unwrap_or(0) - times().min().unwrap_or(0);
        // Shorter slices than a thousandth of the whole would not show.
        self.slice = self.slice.max(duration / 1000);
        if !self.wanted.order {
            let key = |run: &Run| (run.kind, run.thread, run.stack, run.first / self.slice);
            runs.sort_unstable_by_key(|run| (run.kind, run.thread, run.stack, run.first));
            runs.dedup_by(|next, kept| {
                let is_near = key(next) == key(kept);
                if is_near {
                    kept.last = kept.last.max(next.last);
                    kept.weight = kept.weight.saturating_add(next.weight);
                }
                is_near
            });
        }
        if runs.len() > MOST_RUNS / 2 {
            return Err(Error::Protocol(
                "the trace has too many samples that differ".into(),
            ));
        }
        self.open.clear();
        self.merge_at = self.merge_at.max(2 * runs.len());
        Ok(())
    }

    pub fn finish(self) -> Samples {
        let mut samples = self.samples;
        let worth = |kind: &Kind| (kind.is_wanted, kind.weight == Weight::Samples, kind.events);
        let kinds = (0..)
            .zip(&samples.kinds)
            .filter(|(_, kind)| kind.events > 0);
        let mut kinds: Vec<(u32, &Kind)> = kinds.collect();
        kinds.sort_by_key(|(_, kind)| std::cmp::Reverse(worth(kind)));
        let chosen = kinds.first().filter(|it| it.1.is_wanted).map(|it| it.0);
        samples.runs.retain(|run| Some(run.kind) == chosen);
        samples.has_chosen = chosen.is_some();
        samples.kinds = kinds.into_iter().map(|it| it.1.clone()).collect();
        samples
    }
}
