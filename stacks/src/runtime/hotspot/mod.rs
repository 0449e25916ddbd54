//! HotSpot: interpreted frames, compiled frames with the methods inlined in them, and stubs.
//!
//! Compiled code keeps no frame pointer, but each blob in the code cache knows its frame's size. An
//! interpreted frame keeps one, and holds its method and its place in the bytecode.

mod blob;
mod layout;
mod method;

use std::ops::Range;
use std::sync::Arc;

use super::inspector::as_pointer;
use super::{Call, Findings, Inspector, Signature};
use crate::symbols::Language;
use crate::trace::Location;
use crate::unwind::ahead::{Ahead, Exit, follows_call, look_ahead};
use crate::unwind::arch::{
    self, ACCUMULATOR, BYTECODE_POINTER, FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER,
};
use crate::unwind::{Activation, Address, Generated, Kind, Rule, Saved, Step};
use blob::{Blob, Heap};
use layout::Layout;
use method::Method;

pub(crate) const KIND: Kind = Kind {
    signature: Signature {
        export: "gHotSpotVMStructs",
        library: "libjvm",
    },
    open: |process| {
        Ok(Box::new(HotSpot {
            layout: Layout::read(process)?,
            heaps: Vec::new(),
            interpreter: 0..0,
            sites: Findings::default(),
            bytecodes: Findings::default(),
        }))
    },
};

/// Bytes below an interpreted frame's frame pointer.
const CALLER_STACK_POINTER: u64 = 8;
const METHOD: u64 = 24;
const SAVED_BYTECODE: u64 = 64;

/// What one address in a blob means.
#[derive(Clone)]
enum Site {
    Known(Step),
    /// A stub that may be about to make a tail call.
    Guessed(Step, Exit),
    /// Between compiled and interpreted code, moving the arguments.
    Adapter(Arc<[Location]>),
    /// A stub that has made a call.
    Chained(Arc<[Location]>),
    /// The frame holds its true address, this far in.
    Deoptimised(u64),
}

struct HotSpot {
    layout: Layout,
    heaps: Vec<Heap>,
    interpreter: Range<u64>,
    sites: Findings<Location, Site>,
    /// By method and address in its bytecode.
    bytecodes: Findings<(u64, u64), Arc<[Location]>>,
}

impl Generated for HotSpot {
    fn step(&mut self, process: &Inspector, frame: &mut Activation<'_>) -> Option<Step> {
        if frame.module.is_some() {
            return None;
        }
        if self.interpreter.is_empty() {
            self.read_bounds(process);
        }
        let location = frame.location;
        if self.interpreter.contains(&location.address) {
            return Some(self.interpreted(process, frame).unwrap_or_default());
        }
        let heap = (self.heaps.iter()).find(|heap| heap.range.contains(&location.address))?;
        let mut site = |location| {
            let find = || describe(process, &self.layout, heap, location);
            self.sites.get(process, location, find)
        };
        let mut found = site(location);
        if let Some(Site::Deoptimised(offset)) = found {
            let sp = frame.thread.link(STACK_POINTER)?;
            let address = frame.thread.word(sp.wrapping_add(offset));
            found = (address.filter(|address| heap.range.contains(address))).and_then(|address| {
                site(Location {
                    address,
                    ..location
                })
            });
        }
        Some(match found {
            Some(Site::Known(step)) => step,
            Some(Site::Guessed(step, exit)) => Step {
                rule: frame.try_exit(process, exit).or(step.rule),
                ..step
            },
            Some(Site::Adapter(frames)) => Step {
                frames,
                rule: self.leave_entry(process, frame, Exit::default()),
            },
            Some(Site::Chained(frames)) => Step {
                frames,
                rule: leave_stub(frame),
            },
            Some(Site::Deoptimised(_)) | None => {
                frame.thread.doubt();
                Step::default()
            }
        })
    }
}

impl HotSpot {
    fn read_bounds(&mut self, process: &Inspector) -> Option<()> {
        let cache = &self.layout.cache;
        self.heaps = Heap::all(process, &self.layout)?;
        let queue = process.pointer(cache.interpreter)?;
        let start = process.pointer(queue + cache.queue_start)?;
        self.interpreter = start..start + process.u32(queue + cache.queue_length)?;
        Some(())
    }

    fn interpreted(&mut self, process: &Inspector, frame: &mut Activation<'_>) -> Option<Step> {
        let stub = || named_stub(process, "Interpreter");
        if !frame.location.is_return
            && let Ahead::Returns(exit) | Ahead::Enters(exit) =
                look_ahead(process.memory(), frame.location.address, None)
        {
            return Some(Step {
                frames: stub(),
                rule: self.leave_entry(process, frame, exit),
            });
        }
        let sp = frame.thread.link(STACK_POINTER)?;
        let fp = frame.thread.link(FRAME_POINTER).and_then(as_pointer)?;
        let height = fp.checked_sub(sp)?;
        let rule = arch::chained_frame();
        let rule = if height < CALLER_STACK_POINTER {
            rule.with_stack_pointer(Saved::InRegister(BYTECODE_POINTER))
        } else {
            let slot = Address::Register(FRAME_POINTER, -(CALLER_STACK_POINTER as i64));
            rule.with_stack_pointer(Saved::At(slot))
        };
        let is_built = height >= SAVED_BYTECODE;
        let frames = is_built.then(|| self.bytecode_frames(process, frame, fp));
        Some(Step {
            frames: frames.flatten().unwrap_or_else(stub),
            rule: Some(rule),
        })
    }

    /// On the way into a method its arguments are moved, and the return address with them: it is on
    /// top of the stack or in a register. An interpreted method is told where its caller's frame ends.
    fn leave_entry(
        &self,
        process: &Inspector,
        frame: &mut Activation<'_>,
        exit: Exit,
    ) -> Option<Rule> {
        const MOST_ARGUMENTS: u64 = 4096;
        // The interpreter makes no calls: it pushes the address of the code that goes on after one.
        let is_return = |word: Option<u64>| {
            word.is_some_and(|word| self.interpreter.contains(&word) || process.is_return(word))
        };
        let thread = &mut *frame.thread;
        let sp = thread.link(STACK_POINTER)?;
        let rule = if is_return(thread.peek(sp)) {
            Exit::default().rule()?
        } else if is_return(thread.value(ACCUMULATOR)) {
            let saved = vec![(RETURN_ADDRESS, Saved::InRegister(ACCUMULATOR))];
            Rule::new(Address::Register(STACK_POINTER, 0), saved)
        } else {
            is_return(thread.peek(sp.wrapping_add_signed(exit.return_address)))
                .then(|| exit.rule())??
        };
        let told = thread.value(BYTECODE_POINTER);
        Some(
            match told.filter(|told| told.wrapping_sub(sp) < MOST_ARGUMENTS) {
                Some(_) => rule.with_stack_pointer(Saved::InRegister(BYTECODE_POINTER)),
                None => rule,
            },
        )
    }

    fn bytecode_frames(
        &mut self,
        process: &Inspector,
        frame: &mut Activation<'_>,
        fp: u64,
    ) -> Option<Arc<[Location]>> {
        let address = frame.thread.word(fp - METHOD).and_then(as_pointer)?;
        let method = || Method::read(process, &self.layout, address);
        // The frame's copy is brought up to date only for a call. A native method's is zero.
        let running = (!frame.location.is_return)
            .then(|| frame.thread.value(BYTECODE_POINTER))
            .flatten()
            .filter(|place| method().is_some_and(|method| method.bytecode.contains(place)));
        let place = running.or_else(|| match frame.thread.peek(fp - SAVED_BYTECODE)? {
            0 => Some(0),
            _ => frame.thread.word(fp - SAVED_BYTECODE),
        })?;
        let frames = self.bytecodes.get(process, (address, place), || {
            let method = method()?;
            method.anchor(address)?;
            let Range { start, end } = method.bytecode;
            let index = (start..end).contains(&place).then(|| place - start);
            let call = method.call(index.or((start == end).then_some(0))?)?;
            Some(process.intern(Language::Java, vec![call]).into())
        });
        if frames.is_none() {
            frame.thread.doubt();
        }
        frames
    }
}

fn describe(process: &Inspector, layout: &Layout, heap: &Heap, at: Location) -> Option<Site> {
    let pc = at.address;
    let blob = Blob::at(process, layout, heap, pc)?;
    let whole_frame = match blob.frame_size {
        0 => arch::chained_frame(),
        size => arch::sized_frame(size - 8, true),
    };
    let sized_at = blob.frame_sized_at().filter(|&end| pc < end);
    let mut is_plausible = !at.is_return || follows_call(process.memory(), pc);
    let frames = if blob.is_method() {
        if let Some(offset) = blob.displaced_return(pc).filter(|_| at.is_return) {
            return Some(Site::Deoptimised(offset));
        }
        let descriptor = blob.descriptor(pc).filter(|_| {
            blob.prologue_end()
                .is_none_or(|end| at.instruction() >= end)
        });
        // A thread that stops at a safepoint returns to the instruction that polled.
        is_plausible |= descriptor.as_ref().is_some_and(|it| it.is_exact);
        let calls = blob.calls(descriptor.as_ref())?;
        process.intern(Language::Java, calls).into()
    } else {
        // The blobs that hold many stubs are named differently in each version.
        let is_shared = blob.name.starts_with("StubRoutines");
        named_stub(process, if is_shared { "stub" } else { &blob.name })
    };
    let known = |rule| {
        let frames = frames.clone();
        Some(Site::Known(Step { frames, rule }))
    };
    match (at.is_return, is_plausible) {
        (true, true) if blob.frame_size == 0 => return Some(Site::Chained(frames)),
        (true, true) if pops_two(process, pc) => {
            return known(Some(arch::sized_frame(blob.frame_size + 8, true)));
        }
        (true, true) => return known(Some(whole_frame)),
        // A virtual thread's outer frames are in the heap, and a stub stands in for them.
        (true, false) => return (!blob.is_method()).then(|| known(None))?,
        (false, _) if blob.name.starts_with("I2C/C2I") => return Some(Site::Adapter(frames)),
        (false, _) => {}
    }
    match look_ahead(process.memory(), pc, sized_at) {
        Ahead::Returns(exit) | Ahead::Enters(exit) => known(exit.rule()),
        Ahead::Arrives(exit) => known(exit.above(blob.frame_size - 8).rule()),
        Ahead::Vanishes(exit) if blob.frame_size == 0 || sized_at.is_some() => {
            let rule = sized_at.is_none().then_some(whole_frame);
            Some(Site::Guessed(Step { frames, rule }, exit))
        }
        Ahead::Vanishes(_) | Ahead::Framed => known(Some(whole_frame)),
    }
}

/// The quick compiler pushes the two classes of a subtype check, and pops them after the call.
fn pops_two(process: &Inspector, pc: u64) -> bool {
    let code = process.array::<4>(pc).unwrap_or_default();
    let mut opcodes = code.into_iter().filter(|&byte| byte != 0x41);
    [opcodes.next(), opcodes.next()]
        .iter()
        .all(|opcode| matches!(opcode, Some(0x58..=0x5f)))
}

/// The stub that guards the entry to a compiled method has a word of its own below the return address.
fn leave_stub(frame: &mut Activation<'_>) -> Option<Rule> {
    let fp = frame.thread.link(FRAME_POINTER)?;
    if frame.thread.peek(fp.wrapping_add(8))? != u64::MAX {
        return Some(arch::chained_frame());
    }
    let at = |offset| Saved::At(Address::Register(FRAME_POINTER, offset));
    let saved = vec![(RETURN_ADDRESS, at(16)), (FRAME_POINTER, at(0))];
    Some(Rule::new(Address::Register(FRAME_POINTER, 24), saved))
}

fn named_stub(process: &Inspector, name: &str) -> Arc<[Location]> {
    let call = Call::named(format!("[{name}]"));
    process.intern(Language::Java, vec![call]).into()
}
