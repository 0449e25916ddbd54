//! `deadlock`: cycles in the order of locks, and among threads that wait for each other now.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use sonde_dsl::engine::{Cell, Row};
use sonde_dsl::ir::{Map, MapValue};
use sonde_dsl::record::Record;
use sonde_report::script::Values;
use sonde_report::table::{Datum, Entry};
use sonde_syscalls::{Memory, Moment};

use crate::tools::asleep::Asleep;
use crate::tools::strace::Blocked;

const MOST_CYCLES: usize = 20;
/// Where glibc keeps the id of the thread that owns a mutex.
const OWNER_OFFSET: u64 = 8;

/// A pid, and a lock's address in that process.
type Lock = (u64, u64);

/// For each lock, those that a thread wanted while it held that one, with that thread's details.
#[derive(Default)]
pub struct Graph(BTreeMap<Lock, BTreeMap<Lock, Entry>>);

impl Graph {
    /// From the script's map, whose keys are a pid and two addresses.
    pub fn of_orders(map: &Map, rows: Vec<Row>, values: &mut Values) -> Graph {
        let mut graph = Graph::default();
        for Row { key, cell } in rows {
            if let (MapValue::Plain(ty), Cell::Leaves(leaves)) = (&map.value, cell) {
                let mut key = Record(&key);
                let (pid, from, to) = (key.word(), key.word(), key.word());
                graph.add(
                    (pid, from),
                    (pid, to),
                    Entry::read(ty, Record(&leaves), values),
                );
            }
        }
        graph
    }

    /// Each sleeping thread that waits for a mutex holds the mutexes that name it as their owner.
    pub fn of_sleepers(asleep: &Asleep, values: &mut Values) -> Graph {
        let waiters: Vec<_> = asleep.threads().filter_map(Waiter::of).collect();
        let mut graph = Graph::default();
        for wanted in &waiters {
            let Some(owner) = waiters
                .iter()
                .find(|each| each.lock.0 == wanted.lock.0 && each.inner_tid == wanted.owner)
            else {
                continue;
            };
            let name = |values: &mut Values, (_, address): Lock| {
                let space = asleep.address_space(owner.tid);
                let name =
                    space.and_then(|space| values.names.symbols().symbol(Some(space), address));
                Datum::Text(name.unwrap_or_else(|| format!("{address:#x}")).into())
            };
            let comm = sonde_procfs::text(owner.tid as u32, "comm").unwrap_or_default();
            let fields = vec![
                ("tid".into(), Datum::Number(owner.tid.into())),
                ("comm".into(), Datum::Text(comm.trim_end().into())),
                ("holds".into(), name(values, wanted.lock)),
                ("wants".into(), name(values, owner.lock)),
                (
                    "asked".into(),
                    Datum::of_frames(asleep.user_frames(owner.tid, values)),
                ),
            ];
            graph.add(
                wanted.lock,
                owner.lock,
                Entry {
                    fields,
                    ..Entry::default()
                },
            );
        }
        graph
    }

    fn add(&mut self, from: Lock, to: Lock, details: Entry) {
        self.0.entry(from).or_default().insert(to, details);
    }

    /// The shortest cycle through each lock that is on one, as a row with a detail for each step.
    pub fn cycles(mut self, problem: &str) -> Vec<Entry> {
        self.drop_dead_ends();
        let mut seen = BTreeSet::new();
        let cycles = self.0.keys().filter_map(|&lock| self.shortest_cycle(lock));
        let distinct =
            cycles.filter(|cycle| seen.insert(BTreeSet::from_iter(cycle.iter().copied())));
        let entry = |cycle: Vec<Lock>| {
            let steps = cycle.iter().zip(cycle.iter().cycle().skip(1));
            let details: Vec<_> = steps.map(|(from, to)| self.0[from][to].clone()).collect();
            let names = details
                .iter()
                .chain(details.first())
                .filter_map(|step| step.get("holds"));
            let fields = vec![
                ("problem".into(), Datum::Text(problem.into())),
                ("pid".into(), Datum::Number(cycle[0].0.into())),
                (
                    "cycle".into(),
                    Datum::Text(
                        names
                            .map(|name| name.text())
                            .collect::<Vec<_>>()
                            .join(" => ")
                            .into(),
                    ),
                ),
            ];
            Entry {
                fields,
                details,
                ..Entry::default()
            }
        };
        distinct.take(MOST_CYCLES).map(entry).collect()
    }

    /// Leaves only locks from which a cycle can be reached, which in a sound program is none.
    fn drop_dead_ends(&mut self) {
        let mut before = BTreeMap::<Lock, Vec<Lock>>::new();
        for (&from, targets) in &self.0 {
            targets
                .keys()
                .for_each(|&to| before.entry(to).or_default().push(from));
        }
        let mut dead: Vec<_> = before
            .keys()
            .filter(|lock| !self.0.contains_key(lock))
            .copied()
            .collect();
        while let Some(lock) = dead.pop() {
            for from in before.remove(&lock).unwrap_or_default() {
                if self
                    .0
                    .get_mut(&from)
                    .is_some_and(|targets| targets.remove(&lock).is_some() && targets.is_empty())
                {
                    self.0.remove(&from);
                    dead.push(from);
                }
            }
        }
    }

    fn shortest_cycle(&self, start: Lock) -> Option<Vec<Lock>> {
        let mut came_from = BTreeMap::new();
        let mut queue = VecDeque::from([start]);
        while let Some(lock) = queue.pop_front() {
            for &next in self.0.get(&lock).into_iter().flat_map(BTreeMap::keys) {
                if next == start {
                    let mut cycle: Vec<_> =
                        std::iter::successors(Some(lock), |lock| came_from.get(lock).copied())
                            .collect();
                    cycle.reverse();
                    return Some(cycle);
                }
                came_from.entry(next).or_insert_with(|| {
                    queue.push_back(next);
                    lock
                });
            }
        }
        None
    }
}

/// A thread that sleeps, with no timeout, on a mutex.
struct Waiter {
    tid: u64,
    /// As its own process knows it, which is how a mutex names its owner.
    inner_tid: u32,
    lock: Lock,
    owner: u32,
}

impl Waiter {
    fn of(tid: u64) -> Option<Waiter> {
        let (number, call) = Blocked::call_of(tid as u32)?;
        let [address, operation, expected, timeout, ..] = call.arguments;
        let is_mutex = match operation as i32 & libc::FUTEX_CMD_MASK {
            libc::FUTEX_WAIT => expected as u32 == 2 || expected as u32 & libc::FUTEX_WAITERS != 0,
            operation => operation == libc::FUTEX_LOCK_PI,
        };
        if number != libc::SYS_futex || !is_mutex || timeout != 0 {
            return None;
        }
        let memory = Blocked::open(tid as u32, false);
        let owner = memory.bytes(Moment::Entry, address.wrapping_add(OWNER_OFFSET), 4)?;
        let status = sonde_procfs::Status::read(tid as u32)?;
        Some(Waiter {
            tid,
            inner_tid: status.inner_id()?,
            lock: (status.process()?.into(), address),
            owner: u32::from_ne_bytes((*owner).try_into().ok()?),
        })
    }
}
