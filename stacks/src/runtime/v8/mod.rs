//! V8, as Node.js has it: interpreted, baseline and optimised frames, with inlined functions.
//!
//! Every frame keeps a frame pointer. The interpreter and the other builtins are part of the program,
//! and have symbols but no unwinding tables; many of them run with no frame.

mod code;
mod function;
mod heap;
mod layout;
mod maglev;
mod positions;

use std::sync::Arc;

use super::inspector::as_pointer;
use super::{Call, Findings, Inspector, Signature};
use crate::symbols::Language;
use crate::trace::Location;
use crate::unwind::ahead::{Ahead, Exit, follows_call, look_ahead};
use crate::unwind::arch::{self, FIRST_ARGUMENT, FRAME_POINTER};
use crate::unwind::{Activation, Generated, Kind, Rule, Step, Thread};
use code::{Code, bytecode_call};
use function::{Clues, Sources};
use heap::{Heap, Object, smi};
use layout::Layout;

pub(crate) const KIND: Kind = Kind {
    signature: Signature {
        export: "v8dbg_SmiTag",
        library: "libnode",
    },
    open: |process| {
        Ok(Box::new(V8 {
            layout: Layout::read(process)?,
            sources: Sources::default(),
            sites: Findings::default(),
            bytecodes: Findings::default(),
        }))
    },
};

/// Bytes below the frame pointer. A frame that is not JavaScript's has a number in place of a context.
const CONTEXT: u64 = 8;
const CLOSURE: u64 = 16;
const BYTECODE: u64 = 32;
const BYTECODE_OFFSET: u64 = 40;
const FEEDBACK: [u64; 2] = [40, 48];

struct V8 {
    layout: Layout,
    sources: Sources,
    /// `None` for code that is not in the heap: WebAssembly, or a copy of the builtins.
    sites: Findings<Location, Option<Step>>,
    /// By the two words of an interpreted frame.
    bytecodes: Findings<(u64, u64), Arc<[Location]>>,
}

impl Generated for V8 {
    fn step(&mut self, process: &Inspector, frame: &mut Activation<'_>) -> Option<Step> {
        let host = &process.target.host.module;
        if let Some(module) = frame.module {
            return (module.id == host.id).then(|| self.builtin(process, frame));
        }
        let heap = Heap {
            process,
            layout: &self.layout,
        };
        let (location, mut rule) = (frame.location, None);
        let find = || {
            let code = Code::around(heap, location.instruction(), frame.mapping.start);
            let Some(code) = code.filter(|code| code.is_javascript(heap) || code.is_pattern())
            else {
                return process.anchor(location.address).map(|_| None);
            };
            let is_framed = location.is_return || code.is_framed(heap);
            rule = rule_at(process, location, is_framed);
            let calls = calls(heap, &mut self.sources, &code, frame, is_framed)?;
            Some(Some(Step {
                frames: process.intern(Language::JavaScript, calls).into(),
                rule: rule.clone(),
            }))
        };
        match self.sites.get(process, location, find) {
            Some(step) => step.or_else(|| Some(self.builtin(process, frame))),
            None => {
                frame.thread.doubt();
                let frames = Arc::default();
                rule.is_some().then_some(Step { frames, rule })
            }
        }
    }
}

impl V8 {
    fn builtin(&mut self, process: &Inspector, frame: &mut Activation<'_>) -> Step {
        let ahead = (!frame.location.is_return)
            .then(|| look_ahead(process.memory(), frame.location.address, None));
        let frameless = match ahead {
            None | Some(Ahead::Framed) => None,
            Some(Ahead::Returns(exit) | Ahead::Enters(exit) | Ahead::Arrives(exit)) => {
                (frame.try_exit(process, exit)).or_else(|| frame.try_exit(process, Exit::default()))
            }
            Some(Ahead::Vanishes(exit)) => frame.try_exit(process, exit),
        };
        let frames = frameless
            .is_none()
            .then(|| self.interpreted(process, frame));
        Step {
            frames: frames.flatten().unwrap_or_default(),
            rule: frameless.or_else(|| Some(arch::chained_frame())),
        }
    }

    /// `None` if the frame is not the interpreter's.
    fn interpreted(
        &mut self,
        process: &Inspector,
        frame: &mut Activation<'_>,
    ) -> Option<Arc<[Location]>> {
        let heap = Heap {
            process,
            layout: &self.layout,
        };
        let thread = &mut *frame.thread;
        let fp = thread.link(FRAME_POINTER).and_then(as_pointer)?;
        let below = |offset| thread.peek(fp.checked_sub(offset)?);
        Object::of(below(CONTEXT)?)?;
        Object::of(below(CLOSURE)?)?;
        let key = (below(BYTECODE)?, below(BYTECODE_OFFSET)?);
        let bytecode = Object::of(key.0)?;
        // It counts from the tagged pointer.
        let place = smi(key.1)? + 1 - self.layout.bytecode_data as i64;
        (place >= -1).then_some(())?;
        let frames = self.bytecodes.get(process, key, || {
            let call = bytecode_call(
                heap,
                &mut self.sources,
                clues(thread, fp),
                bytecode,
                Some(place),
            )?;
            Some(process.intern(Language::JavaScript, vec![call]).into())
        });
        if frames.is_some() {
            thread.word(fp - BYTECODE);
            thread.word(fp - BYTECODE_OFFSET);
        } else if heap.expect(bytecode, self.layout.types.bytecode).is_some() {
            thread.doubt();
        }
        frames
    }
}

fn calls(
    heap: Heap<'_>,
    sources: &mut Sources,
    code: &Code,
    frame: &mut Activation<'_>,
    is_framed: bool,
) -> Option<Vec<Call>> {
    let Location { address, is_return } = frame.location;
    // Other code may have taken the place of what was running.
    (!is_return || follows_call(heap.process.memory(), address)).then_some(())?;
    if code.is_pattern() {
        return Some(vec![Call::named("[regular expression]")]);
    }
    if !code.is_baseline(heap) {
        return code.optimised_calls(heap, sources, is_return);
    }
    let thread = &mut *frame.thread;
    let clues = match is_framed {
        true => thread.link(FRAME_POINTER).map(|fp| clues(thread, fp))?,
        false => Clues {
            closure: thread.value(FIRST_ARGUMENT).and_then(Object::of),
            ..Clues::default()
        },
    };
    Some(vec![code.baseline_call(heap, sources, clues)?])
}

fn clues(thread: &dyn Thread, fp: u64) -> Clues {
    let object = |offset| Object::of(thread.peek(fp.wrapping_sub(offset))?);
    Clues {
        closure: object(CLOSURE),
        feedback: FEEDBACK.map(object),
    }
}

fn rule_at(process: &Inspector, location: Location, is_framed: bool) -> Option<Rule> {
    if location.is_return {
        return Some(arch::chained_frame());
    }
    match look_ahead(process.memory(), location.address, None) {
        Ahead::Returns(exit) | Ahead::Enters(exit) => exit.rule(),
        _ if !is_framed => Exit::default().rule(),
        _ => Some(arch::chained_frame()),
    }
}
