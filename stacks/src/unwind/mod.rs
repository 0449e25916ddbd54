//! From a thread's registers and stack to its return addresses.
//!
//! Each frame is left by the best rule known for its code: a signal frame's layout, Go's table,
//! call frame information, what the runtime that generated it knows, and failing all those the
//! frame pointer.

pub(crate) mod ahead;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
pub(crate) mod arch;
mod cursor;
mod frame_pointer;
mod generated;
mod live;
mod memory;
mod rule;
mod tables;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::process::{Code, Place, Processes, SpaceId};
use crate::runtime::Interpreters;
pub use crate::runtime::inspector::Anchor;
use crate::trace::{End, Location, Trace};
pub use arch::RED_ZONE;
use cursor::{Cursor, Stuck};
use generated::Generators;
pub(crate) use generated::{Activation, Generated, Kind, Refusal, Step, Thread};
pub use live::{LiveMemory, LiveThread};
pub use memory::{Memory, ProcessMemory, Registers};
pub(crate) use rule::{Address, Rule, Saved};
pub use tables::FrameTables;

/// A deeper stack is cut.
pub const MOST_FRAMES: usize = 8192;
/// The cache is emptied when it holds this many.
const MOST_RULES: usize = 1 << 16;

/// A jump or a call to a fixed place.
pub(crate) struct Branch {
    pub target: u64,
    pub is_call: bool,
}

/// What lies around the thread pointer.
pub(crate) struct ThreadLayout {
    /// The relocations that give a file's index in the thread's vector, the distance to its
    /// variables, and a function to call with that distance.
    pub module_relocation: object::elf::RelocationType,
    pub offset_relocation: object::elf::RelocationType,
    pub descriptor_relocation: object::elf::RelocationType,
    /// The distance to the vector's address.
    pub vector: u32,
    /// The distance to the program's own variables, from their size and alignment.
    pub own_variables: fn(u64, u64) -> Option<i32>,
    /// If a `pthread_t` is not the thread pointer, it is less than this far below.
    pub largest_record: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// By its place in the kernel's `struct pt_regs`, in words.
    Register(usize),
    Memory(u64),
}

/// A word on which the outcome of unwinding depended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Witness {
    pub source: Source,
    pub value: u64,
    /// A return address, or a pointer to a runtime's record of code. Any other witness
    /// points into a stack.
    pub is_code: bool,
}

#[derive(Debug, Clone)]
pub struct Unwound {
    pub trace: Trace,
    /// In the order of use. Any stack in this space with the same instruction pointer, and the
    /// same witnesses relative to its stack pointer, gives the same trace. `None` if the trace was
    /// cut for want of memory to read.
    pub witnesses: Option<Vec<Witness>>,
    /// If a runtime was asked about the stack: the words elsewhere in the process that must stay as
    /// they are, for the witnesses to keep their meaning.
    pub anchors: Option<Vec<Anchor>>,
}

pub struct Unwinder {
    processes: Processes,
    /// By the module with a bit for a return address, and the address as linked.
    rules: HashMap<(u64, u64), Arc<Rule>>,
    /// A few hundred rules serve a whole program.
    distinct: HashSet<Arc<Rule>>,
    chained: Arc<Rule>,
    generators: Generators,
    interpreters: Interpreters,
}

impl Unwinder {
    pub fn new(processes: Processes) -> Self {
        Self {
            processes,
            rules: HashMap::default(),
            distinct: HashSet::default(),
            chained: Arc::new(arch::chained_frame().into_guess()),
            generators: Generators::default(),
            interpreters: Interpreters::default(),
        }
    }

    /// The stack of a thread of `pid` that is asleep with these registers.
    pub fn unwind_sleeping(
        &mut self,
        pid: u32,
        tid: u32,
        registers: Registers,
        known_thread_pointer: Option<u64>,
    ) -> std::io::Result<Trace> {
        let memory = ProcessMemory::open(tid)?;
        Ok(self.unwind_live(&LiveThread {
            space: self.processes.space_now(pid),
            pid,
            tid,
            registers,
            known_thread_pointer,
            memory: &LiveMemory::new(Some(&memory)),
        }))
    }

    /// A stack that reaches `limit` counts as whole.
    pub fn unwind<M: Memory + ?Sized>(
        &mut self,
        space: SpaceId,
        registers: &Registers,
        memory: &M,
        limit: Option<usize>,
    ) -> Unwound {
        if let Some(trace) = self.unwind_unusual(space, registers, memory, limit) {
            return Unwound {
                trace,
                witnesses: None,
                anchors: None,
            };
        }
        let mut cursor = Cursor::new(registers, memory);
        let mut locations = Vec::new();
        let outcome = self.walk(space, &mut cursor, limit, &mut locations);
        let end = if outcome.is_ok() {
            End::Whole
        } else {
            End::Cut
        };
        Unwound {
            trace: Trace {
                space: Some(space),
                locations,
                end,
            },
            witnesses: (outcome != Err(Stuck::Unavailable) && !cursor.is_doubtful)
                .then_some(cursor.witnesses),
            anchors: self.generators.end_stack(),
        }
    }

    /// The stacks that the usual rules do not fit.
    fn unwind_unusual<M: Memory + ?Sized>(
        &mut self,
        space: SpaceId,
        registers: &Registers,
        memory: &M,
        limit: Option<usize>,
    ) -> Option<Trace> {
        let [ip, sp] = [arch::RETURN_ADDRESS, arch::STACK_POINTER].map(|index| registers.0[index]);
        let is_code = |address| self.processes.tracker().code(space, address).is_some();
        let mut trace = Trace {
            space: Some(space),
            ..Trace::default()
        };
        if memory.word(sp?).is_none() && !is_code(ip?) {
            // In the middle of exec: the old program is gone, and the new one has not begun.
            return Some(trace);
        }
        let place = self.processes.tracker().code(space, ip?)?.place?;
        if place.module.is_64_bit {
            return None;
        } else if arch::LINK_REGISTER.is_some() {
            // 32-bit Arm code has no one layout of frames.
            (trace.locations, trace.end) = (vec![Location::at(ip?)], End::Cut);
            return Some(trace);
        }
        // A 32-bit program has only its frame pointers followed. One word holds both halves of a link.
        let links = std::iter::successors(
            registers.0[arch::FRAME_POINTER].and_then(|link| memory.word(link)),
            |link| memory.word(link & u64::from(u32::MAX)),
        );
        let callers = links.map(|link| Location {
            address: link >> 32,
            is_return: true,
        });
        let callers = callers.take_while(|caller| is_code(caller.address));
        let all = [Location::at(ip?)].into_iter().chain(callers);
        trace.locations = all
            .take(limit.unwrap_or(usize::MAX).min(MOST_FRAMES))
            .collect();
        if Some(trace.locations.len()) != limit {
            trace.end = End::Cut;
        }
        Some(trace)
    }

    fn walk<M: Memory + ?Sized>(
        &mut self,
        space: SpaceId,
        cursor: &mut Cursor<'_, M>,
        limit: Option<usize>,
        locations: &mut Vec<Location>,
    ) -> Result<(), Stuck> {
        let mut location = Location::at(cursor.register(arch::RETURN_ADDRESS)?);
        let (mut seen, mut count, mut is_adrift) = (Vec::new(), 0, false);
        while limit != Some(0) && locations.len() < MOST_FRAMES {
            let rule = match self.rule(space, location, &mut seen) {
                Some(rule) => rule,
                // A call through a bad pointer, whose caller is just what the user wants to know.
                None if !location.is_return => Arc::new(arch::sized_frame(0, false)),
                None => return Err(Stuck::Unavailable),
            };
            // A handler returns to the first instruction of the code that ends it.
            location.is_return &= !rule.is_signal;
            if arch::RECOVERS_FRAME_POINTER
                && cursor.lacks(arch::FRAME_POINTER)
                && rule.needs_frame_pointer()
            {
                let (address, code) = (location.instruction(), |at| {
                    self.processes.tracker().code(space, at)
                });
                cursor.recover(arch::FRAME_POINTER, |sp, memory| {
                    let place = (address, &code(address)?.place?);
                    frame_pointer::recover(place, sp, memory, |at| code(at).is_some())
                });
            }
            let step = (rule.is_guess)
                .then(|| self.ask_runtime(space, location, &seen, cursor))
                .flatten();
            match step.as_ref().filter(|step| !step.frames.is_empty()) {
                Some(step) => locations.extend(&*step.frames),
                None => locations.push(location),
            }
            // Inlined functions do not count.
            count += 1;
            if rule.is_outermost() || Some(count) == limit {
                return Ok(());
            }
            let rule = match &step {
                Some(step) => step.rule.as_ref().ok_or(Stuck::BadRule)?,
                None => &*rule,
            };
            let address = if is_adrift && !rule.needs_frame_pointer() {
                cursor.step(&arch::without_stack_pointer(rule).ok_or(Stuck::BadRule)?)?
            } else {
                cursor.step(rule)?
            };
            is_adrift = arch::loses_stack_pointer(rule);
            location = Location {
                address: arch::code_address(address),
                is_return: !rule.is_signal,
            };
            if location.address == 0 {
                // Libraries of coroutines and threads end a stack this way.
                return if step.is_some() || std::ptr::eq(rule, &*self.chained) {
                    Err(Stuck::BadRule)
                } else {
                    Ok(())
                };
            }
        }
        if limit == Some(0) {
            Ok(())
        } else {
            Err(Stuck::BadRule)
        }
    }

    fn ask_runtime<M: Memory + ?Sized>(
        &mut self,
        space: SpaceId,
        location: Location,
        seen: &[(u64, Code)],
        cursor: &mut Cursor<'_, M>,
    ) -> Option<Step> {
        let holds = |(_, code): &&(u64, Code)| code.range.contains(&location.instruction());
        let (_, code) = seen.iter().rfind(holds)?;
        let mut frame = Activation {
            location,
            mapping: code.range.clone(),
            module: code.place.as_ref().map(|place| &*place.module),
            thread: cursor,
        };
        self.generators.step(&self.processes, space, &mut frame)
    }

    /// `None` if the address is not in code. `seen` has the mappings that this stack has met so far,
    /// each with the address at which it was met.
    fn rule(
        &mut self,
        space: SpaceId,
        location: Location,
        seen: &mut Vec<(u64, Code)>,
    ) -> Option<Arc<Rule>> {
        let instruction = location.instruction();
        let index = seen
            .iter()
            .rposition(|(_, code)| code.range.contains(&instruction));
        let (met_at, code) = match index {
            Some(index) => &seen[index],
            None => {
                seen.push((
                    instruction,
                    self.processes.tracker().code(space, instruction)?,
                ));
                seen.last()?
            }
        };
        let Some(Place { module, address }) = &code.place else {
            return Some(self.chained.clone());
        };
        if self.rules.len() >= MOST_RULES {
            self.rules.clear();
            self.distinct.clear();
        }
        let address = address.wrapping_add(instruction.wrapping_sub(*met_at));
        let rule = self
            .rules
            .entry((module.id << 1 | u64::from(location.is_return), address))
            .or_insert_with(|| {
                let Some(rule) = Rule::find(module, address, location.is_return) else {
                    return self.chained.clone();
                };
                self.distinct.get(&rule).cloned().unwrap_or_else(|| {
                    let rule = Arc::new(rule);
                    self.distinct.insert(rule.clone());
                    rule
                })
            });
        Some(rule.clone())
    }
}
