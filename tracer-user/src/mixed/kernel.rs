//! The kernel's engine, and its events while they wait for their turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use sonde_dsl::engine::{Engine, Fired, Result, Row};
use sonde_dsl::eval::World;
use sonde_dsl::ir::Shape;
use sonde_dsl::ir::{Action, AfterRead, EventField, EventId, Input, MapId, ProbeId, Program};
use sonde_dsl::record::Record;

use super::Split;
use crate::{clock, merge};

/// Past this many bytes, events are left to the kernel's engine, which counts what it must drop.
const MOST_WAITING: usize = 64 << 20;
/// What keeping an event costs, besides its record.
const OVERHEAD: usize = 96;

pub struct KernelHalf {
    pub engine: Box<dyn Engine>,
    program: Arc<Program>,
    numbers: Vec<Option<u32>>,
    in_kernel: Vec<bool>,
    captures: Vec<(u32, Vec<Shape>)>,
    /// By time, and then by order of arrival.
    waiting: BTreeMap<(u64, u64), Waiting>,
    arrivals: u64,
    bytes: usize,
    /// Every event from before this time has been collected.
    collected_until: u64,
    current: Option<Waiting>,
    /// Rows that were taken out of a map for an event whose turn never came.
    unclaimed: Vec<(MapId, Vec<Row>)>,
}

struct Waiting {
    event: EventId,
    record: Vec<u8>,
    /// The map that the event is about, as it was when the event arrived.
    rows: Option<(MapId, AfterRead, Result<Vec<Row>>)>,
}

pub enum Arrival<'a> {
    /// For the run loop. [`KernelHalf::record`] has the rest.
    Output(EventId),
    Captured(ProbeId, Captured<'a>),
}

/// What the late half of a deferred probe sees.
pub struct Captured<'a> {
    shapes: &'a [Shape],
    record: Record<'a>,
}

impl<'a> Captured<'a> {
    fn at(&self, index: u32) -> Record<'a> {
        let mut record = self.record;
        for shape in &self.shapes[..index as usize] {
            match shape {
                Shape::Word => _ = record.word(),
                _ => _ = record.bytes(),
            }
        }
        record
    }
}

impl World for Captured<'_> {
    fn input(&mut self, input: Input) -> u64 {
        match input {
            Input::Context { offset, .. } => self.at(offset).word(),
            _ => 0,
        }
    }

    fn field(&mut self, field: EventField) -> &[u8] {
        match field {
            EventField::Named(index) => self.at(index.0).bytes(),
            _ => &[],
        }
    }
}

impl KernelHalf {
    /// Also gives the evaluator's program.
    pub fn new(split: Split, engine: Box<dyn Engine>) -> (Arc<Program>, Self) {
        let program = Arc::new(split.user);
        let half = Self {
            engine,
            program: Arc::clone(&program),
            numbers: split.numbers,
            in_kernel: split.in_kernel,
            captures: split.captures,
            waiting: BTreeMap::new(),
            arrivals: 0,
            bytes: 0,
            collected_until: 0,
            current: None,
            unclaimed: Vec::new(),
        };
        (program, half)
    }

    /// Whether the probe starts in the kernel.
    pub fn has(&self, probe: ProbeId) -> bool {
        self.numbers[probe.index()].is_some()
    }

    pub fn has_map(&self, map: MapId) -> bool {
        self.in_kernel[map.index()]
    }

    pub fn fire(&mut self, probe: ProbeId, repeat: u32) -> Option<Result<Fired>> {
        let number = self.numbers[probe.index()]?;
        Some(self.engine.fire(ProbeId(number), repeat))
    }

    pub fn has_room(&self) -> bool {
        self.bytes < MOST_WAITING
    }

    /// Takes the events that the engine has ready.
    pub fn collect(&mut self) {
        while self.has_room()
            && let Some((event, Record(leaves))) = self.engine.next_event()
        {
            let (record, time) = leaves.split_at(leaves.len().saturating_sub(8));
            let (record, time) = (record.to_vec(), Record(time).word());
            let action = self.program.events.get(event.index()).map(|it| &it.action);
            if action == Some(&Action::Exit) {
                self.engine.detach();
            }
            let read = match action {
                Some(&Action::PrintMap(map, after)) => Some((map, after)),
                Some(&Action::Clear(map)) => Some((map, AfterRead::Clear)),
                Some(&Action::Zero(map)) => Some((map, AfterRead::Zero)),
                _ => None,
            };
            let read = read.filter(|(map, _)| self.in_kernel[map.index()]);
            let rows = read.map(|(map, after)| (map, after, self.engine.read_map(map, after)));
            self.bytes += record.len() + OVERHEAD;
            self.arrivals += 1;
            let waiting = Waiting {
                event,
                record,
                rows,
            };
            self.waiting.insert((time, self.arrivals), waiting);
        }
    }

    pub fn earliest(&self) -> Option<u64> {
        self.waiting.first_key_value().map(|(&(time, _), _)| time)
    }

    /// When to look here again. That is no later than `time` only if an event is due by then.
    pub fn next_due(&mut self, time: u64) -> u64 {
        if time >= self.collected_until && self.has_room() {
            let now = clock::now();
            self.engine.catch_up();
            self.collect();
            if self.has_room() {
                self.collected_until = now;
            }
        }
        let unknown = self.collected_until.max(time.saturating_add(1));
        self.earliest().map_or(unknown, |first| first.min(unknown))
    }

    pub fn take(&mut self) -> Option<Arrival<'_>> {
        let (_, waiting) = self.waiting.pop_first()?;
        self.bytes -= waiting.record.len() + OVERHEAD;
        let current = self.current.insert(waiting);
        let Some(index) = current.event.index().checked_sub(self.program.events.len()) else {
            return Some(Arrival::Output(current.event));
        };
        let (probe, shapes) = self.captures.get(index)?;
        let record = Record(&current.record);
        Some(Arrival::Captured(
            ProbeId(*probe),
            Captured { shapes, record },
        ))
    }

    /// Of the event that was taken last.
    pub fn record(&self) -> Record<'_> {
        Record(self.current.as_ref().map_or(&[], |it| &it.record))
    }

    /// Forgets every event that has been sent.
    pub fn discard(&mut self) {
        while self.engine.next_event().is_some() {}
        for waiting in std::mem::take(&mut self.waiting).into_values() {
            if let Some((map, AfterRead::Clear | AfterRead::Zero, Ok(rows))) = waiting.rows {
                self.unclaimed.push((map, rows));
            }
        }
        self.bytes = 0;
    }

    /// Adds the kernel's rows of a map to the evaluator's.
    pub fn add_rows(&mut self, map: MapId, after: AfterRead, rows: &mut Vec<Row>) -> Result<()> {
        let was_empty = rows.is_empty() && self.unclaimed.is_empty();
        match self.current.as_mut().and_then(|it| it.rows.take()) {
            Some((read, _, own)) if read == map => rows.extend(own?),
            _ if self.in_kernel[map.index()] => rows.extend(self.engine.read_map(map, after)?),
            _ => return Ok(()),
        }
        for (_, unclaimed) in self.unclaimed.iter_mut().filter(|(own, _)| *own == map) {
            match after {
                AfterRead::Keep => rows.extend_from_slice(unclaimed),
                _ => rows.append(unclaimed),
            }
        }
        if !was_empty {
            merge::merge(&self.program.maps[map.index()], rows);
        }
        Ok(())
    }
}
