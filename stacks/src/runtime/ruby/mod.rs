//! CRuby.

mod layouts;
mod lines;
mod walker;
pub(crate) mod yjit;

use std::ops::Range;

use super::Signature;
use super::interpreter::machine_code::{callees, with_cold_part};
use super::interpreter::program::{Part, Program};
use super::interpreter::thread_local::ThreadLocals;
use super::interpreter::{Evaluator, Function, Interpreter, Kind, parse_version, text};
use crate::module::Module;
use crate::symbols::Language;
use layouts::{LAYOUTS, Layout};

pub(super) const KIND: Kind = Kind {
    language: Language::Ruby,
    signature: Signature {
        export: "ruby_version",
        library: "ruby",
    },
    open,
};

struct Ruby {
    layout: &'static Layout,
    thread_locals: ThreadLocals,
}

fn open(module: &Module) -> Result<Box<dyn Interpreter>, String> {
    let text = module.elf.export(KIND.signature.export);
    let version = text.and_then(|text| parse_version(module.code_at(text.start)));
    let version = version.ok_or("This Ruby")?;
    let ruby = || {
        Some(Box::new(Ruby {
            layout: LAYOUTS.iter().find(|layout| layout.version == version)?,
            thread_locals: ThreadLocals::of(&module.elf)?,
        }) as _)
    };
    ruby().ok_or_else(|| format!("Ruby {}.{}", version.0, version.1))
}

impl Interpreter for Ruby {
    fn root(&self) -> u64 {
        self.thread_locals.slot
    }

    fn walker(&self) -> Program {
        walker::program(self.layout, self.thread_locals)
    }

    fn function(&self, description: Vec<Part>) -> Option<Function> {
        let [name, file, length, entries, index] = description.try_into().ok()?;
        let layout = self.layout;
        let line = move |position: u64| {
            // The position is that of the next instruction. YJIT sets it only before a call.
            let word = Some(position / 8)
                .filter(|&word| word <= length.value)
                .unwrap_or(0);
            let entry = lines::entry(&index.bytes, word.saturating_sub(1) as usize).unwrap_or(0);
            let line = entries
                .bytes
                .get(entry * layout.entry_size as usize + layout.entry_line as usize..)?;
            i32::from_le_bytes(*line.first_chunk()?).try_into().ok()
        };
        Some(Function {
            name: text(&name.bytes),
            file: Some(text(&file.bytes)),
            line: Box::new(move |position| line(position).unwrap_or(0)),
        })
    }

    fn evaluator(&self, module: &Module) -> Evaluator {
        let Some(entry) = find_entry(module) else {
            return Evaluator::default();
        };
        // `vm_exec_core` is many times the size of anything else that it calls.
        let core =
            (callees(module, &entry).into_iter()).max_by_key(|callee| callee.end - callee.start);
        Evaluator {
            entry: with_cold_part(module, entry),
            core: core
                .map(|it| with_cold_part(module, it))
                .unwrap_or_default(),
            compiles: true,
            switcher: None,
        }
    }
}

/// `rb_vm_exec`, which is hidden from 3.3 on. Of the functions that these two both call, it has by
/// far the largest callee.
fn find_entry(module: &Module) -> Option<Range<u64>> {
    let called_by = |name| Some(callees(module, &module.elf.export(name)?));
    let largest_callee = |function: &Range<u64>| {
        (callees(module, function).iter())
            .map(|it| it.end - it.start)
            .max()
    };
    module.elf.export("rb_vm_exec").or_else(|| {
        let (first, second) = (called_by("rb_iseq_eval")?, called_by("rb_iseq_eval_main")?);
        let shared = first.into_iter().filter(|callee| second.contains(callee));
        shared.take(64).max_by_key(largest_callee)
    })
}
