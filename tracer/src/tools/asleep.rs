//! The stacks of threads that were already asleep when tracing began, which no probe saw.

use std::collections::HashMap;

use anyhow::Result;
use sonde_dsl::engine::{Cell, Engine, Row};
use sonde_dsl::ir::{AfterRead, Program};
use sonde_dsl::record::Record;
use sonde_report::names::StackEnd;
use sonde_report::profile::Kind;
use sonde_report::profile::rows::{Field, NamedFrame, StackRow, name_frames};
use sonde_report::script::Values;
use sonde_stacks::{Processes, Unwinder};
use sonde_unprivileged::procfs::{self, Blocked};

use super::stacks::map_named;

/// By thread id, its pid and registers. `sleepers.bt` in `probes/tools/lib` fills it.
const MAP: &str = "@asleep";

/// By thread id.
#[derive(Default)]
pub struct Asleep(HashMap<u64, Stacks>);

struct Stacks {
    /// As a record holds it. `None` if it could not be read.
    user: Option<Vec<u8>>,
    /// As `/proc` shows it.
    kernel: String,
}

struct Thread {
    pid: u32,
    tid: u32,
    frame_pointer: u64,
    /// These two only where the processor has the first.
    link_register: Option<u64>,
    thread_pointer: Option<u64>,
}

impl Thread {
    /// The user stack of a thread that was blocked there. `None` if it has moved on since.
    fn unwind(&self, place: Blocked, unwinder: &mut Unwinder) -> Option<Vec<u8>> {
        if place.ip == 0 {
            // A kernel thread.
            return Some(Vec::new());
        }
        let registers = place
            .registers(Some(self.frame_pointer))
            .with_link_register(self.link_register);
        let trace =
            (unwinder.unwind_sleeping(self.pid, self.tid, registers, self.thread_pointer)).ok()?;
        (Blocked::read(self.tid) == Some(place)).then(|| trace.encode())
    }
}

impl Asleep {
    pub fn look(engine: &mut dyn Engine, program: &Program, processes: &Processes) -> Result<Self> {
        let Some((id, _)) = map_named(program, MAP) else {
            return Ok(Self::default());
        };
        // The threads may wake at any time, so what is quick to read is read for all of them first.
        let mut seen = Vec::new();
        for Row { key, cell } in engine.read_map(id, AfterRead::Keep)? {
            if let Cell::Leaves(value) = cell {
                let value = &mut Record(&value);
                let thread = Thread {
                    tid: Record(&key).word() as u32,
                    pid: value.word() as u32,
                    frame_pointer: value.word(),
                    link_register: (!value.0.is_empty()).then(|| value.word()),
                    thread_pointer: (!value.0.is_empty()).then(|| value.word()),
                };
                let (place, kernel) =
                    (Blocked::read(thread.tid), procfs::text(thread.tid, "stack"));
                seen.push((place, kernel.unwrap_or_default(), thread));
            }
        }
        let mut unwinder = Unwinder::new(processes.clone());
        let unwound = seen.into_iter().map(|(place, kernel, thread)| {
            let user = place.and_then(|place| thread.unwind(place, &mut unwinder));
            (thread.tid.into(), Stacks { user, kernel })
        });
        Ok(Self(unwound.collect()))
    }

    pub fn threads(&self) -> impl Iterator<Item = u64> {
        self.0.keys().copied()
    }

    /// The first word of a user stack.
    pub fn address_space(&self, tid: u64) -> Option<u64> {
        Some(Record(self.0.get(&tid)?.user.as_ref()?).word())
    }

    pub fn user_frames(&self, tid: u64, values: &mut Values) -> Vec<NamedFrame> {
        match self.0.get(&tid).and_then(|known| known.user.as_ref()) {
            Some(leaf) => name_frames(values, true, leaf),
            None => Vec::from_iter(StackEnd::Lost.mark().map(NamedFrame::marker)),
        }
    }

    /// Gives its stacks to a row that has none.
    pub fn fill_in(&self, row: &mut StackRow, values: &mut Values) {
        let Some((&tid, known)) = row.number("tid").and_then(|tid| self.0.get_key_value(&tid))
        else {
            return;
        };
        let mut stacks = Vec::from_iter(row.fields.iter_mut().filter_map(
            |(name, field)| match field {
                Field::Stack { user, frames } if !name.starts_with("waker_") => {
                    Some((*user, frames))
                }
                _ => None,
            },
        ));
        if stacks.iter().all(|(_, frames)| frames.is_empty()) {
            for (user, frames) in &mut stacks {
                **frames = match user {
                    true => self.user_frames(tid, values),
                    false => kernel_frames(&known.kernel),
                };
            }
        }
    }
}

/// From lines such as `[<0>] ep_poll+0x4b1/0x4e0 [module]`.
pub fn kernel_frames(text: &str) -> Vec<NamedFrame> {
    let frame = |line: &str| {
        let mut words = line.split(' ').skip(1);
        let (name, offset) = words.next()?.split_once("+0x")?;
        Some(NamedFrame {
            name: name.into(),
            kind: Kind::Kernel,
            module: words
                .next()
                .unwrap_or_default()
                .trim_matches(['[', ']'])
                .into(),
            address: 0,
            offset: u64::from_str_radix(offset.split('/').next()?, 16).ok(),
        })
    };
    text.lines().filter_map(frame).collect()
}
