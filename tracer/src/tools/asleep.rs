//! The stacks of threads that were already asleep when tracing began, which no probe saw.

use std::collections::HashMap;
use std::fs;

use anyhow::Result;
use sonde_dsl::engine::{Cell, Engine};
use sonde_dsl::ir::AfterRead;
use sonde_dsl::record::Record;
use sonde_report::profile::Kind;
use sonde_report::profile::rows::{Field, NamedFrame, StackRow};
use sonde_report::script::Values;

use super::stacks::map_named;

/// By thread id, its pid and frame pointer. `probes/tools/lib/waits.bt` fills it.
const MAP: &str = "@asleep";

/// By thread id, the user frames and the kernel frames.
#[derive(Default)]
pub struct Asleep(HashMap<u64, (Vec<NamedFrame>, Vec<NamedFrame>)>);

impl Asleep {
    pub fn look(engine: &mut dyn Engine, values: &mut Values) -> Result<Self> {
        let mut asleep = Self::default();
        let Some((id, _)) = map_named(values.program, MAP) else {
            return Ok(asleep);
        };
        for row in engine.read_map(id, AfterRead::Keep)? {
            let Cell::Leaves(value) = &row.cell else {
                continue;
            };
            let (tid, value) = (Record(&row.key).word(), &mut Record(value));
            let (pid, _frame_pointer) = (value.word(), value.word());
            let read = |file| fs::read_to_string(format!("/proc/{pid}/task/{tid}/{file}"));
            let kernel = kernel_frames(&read("stack").unwrap_or_default());
            asleep.0.insert(tid, (Vec::new(), kernel));
        }
        Ok(asleep)
    }

    /// Gives its stacks to a row that has none.
    pub fn fill_in(&self, row: &mut StackRow) {
        let Some(known) = row.number("tid").and_then(|tid| self.0.get(&tid)) else {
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
                frames.clone_from(if *user { &known.0 } else { &known.1 });
            }
        }
    }
}

/// From lines such as `[<0>] ep_poll+0x4b1/0x4e0 [module]`.
fn kernel_frames(text: &str) -> Vec<NamedFrame> {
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
