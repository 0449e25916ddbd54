//! What keeps objects alive: statics, stacks, handles and the queue of the finalizer.

use std::rc::Rc;

use anyhow::Result;

use super::Runtime;
use super::heap::Space;
use super::names::source_name;
use super::threads::Thread;
use super::types::Field;
use super::values::Object;
use crate::dac::Sos;
use crate::dac::records::StackReference;
use crate::record::decode_all;

/// In the kernel's order.
#[rustfmt::skip]
const REGISTERS: [&str; 15] = [
    "r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx", "rsi",
    "rdi",
];

pub enum Place {
    Register(&'static str),
    Slot(u64),
}

#[derive(Clone)]
pub struct Root {
    pub object: u64,
    /// Where the reference is; 0 for a register.
    pub slot: u64,
    /// The number of the thread whose stack or thread-static field has it.
    pub thread: Option<usize>,
    pub holder: Holder,
}

#[derive(Clone)]
pub enum Holder {
    Static(Rc<Field>),
    /// The array that holds the statics of many types.
    Statics,
    /// A frame. One of the runtime's own has 0 for its code.
    Stack {
        code: u64,
        pointer: u64,
    },
    Handle(u32),
    Finalizer,
    /// A constant, which is never collected.
    Frozen,
}

impl Root {
    pub fn is_on_stack(&self) -> bool {
        matches!(self.holder, Holder::Stack { .. })
    }
}

impl Runtime {
    /// The references that the collector would find on the stack, innermost first.
    pub fn stack_roots<'a>(&self, thread: &'a Thread) -> &'a [Root] {
        let (roots, is_exact) = thread.roots.get_or_init(|| match self.exact_roots(thread) {
            Some(roots) => (roots, true),
            None => (self.guessed_roots(thread), false),
        });
        if let Some(number) = thread.number.filter(|_| !is_exact) {
            self.warn(format!(
                "the DAC failed on the stack of thread {number}, so every address there counts as a root"
            ));
        }
        roots
    }

    /// `None` if the DAC crashes, as that of .NET 10 does on a thread that is throwing.
    fn exact_roots(&self, thread: &Thread) -> Option<Vec<Root>> {
        const INTERIOR: u32 = 1;
        let id = self.native(thread).map(|it| u64::from(it.id));
        let found = self
            .dac
            .survive(|dac| dac.enumerate(Sos::StackReferences, &[id?]))?;
        let mut found: Vec<StackReference> = found.unwrap_or_default();
        let interior = found.iter_mut().filter(|it| it.flags & INTERIOR != 0);
        self.objects_holding(&mut interior.map(|it| &mut it.object).collect::<Vec<_>>());
        // Code that uses a static points into an array of many, which its thread does not hold.
        let is_statics = |it: &StackReference| {
            let segment = self.heap().ok().and_then(|heap| heap.segment(it.object));
            let has_references = || {
                self.object(it.object)
                    .is_some_and(|it| it.ty.data.has_pointers != 0)
            };
            it.flags & INTERIOR != 0
                && segment.is_some_and(|it| it.space == Space::Pinned)
                && has_references()
        };
        let root = |it: &StackReference| {
            let (code, pointer) = match it.is_internal {
                0 => (it.source, it.stack_pointer),
                _ => (0, it.source),
            };
            Root {
                object: it.object,
                slot: it.address,
                thread: thread.number,
                holder: Holder::Stack { code, pointer },
            }
        };
        let held = found.iter().filter(|it| it.object != 0 && !is_statics(it));
        Some(held.map(root).collect())
    }

    fn guessed_roots(&self, thread: &Thread) -> Vec<Root> {
        let frames = self.stack(thread);
        let root = |(place, object): (Place, Object)| {
            let slot = match place {
                Place::Register(_) => 0,
                Place::Slot(slot) => slot,
            };
            let frame = frames
                .iter()
                .take_while(|it| it.stack_pointer <= slot)
                .last();
            let managed = frame.filter(|it| it.transition.is_none());
            Root {
                object: object.address,
                slot,
                thread: thread.number,
                holder: Holder::Stack {
                    code: managed.map_or(0, |it| it.instruction_pointer),
                    pointer: slot,
                },
            }
        };
        self.mentions(thread).map(root).collect()
    }

    /// Each word in the thread's registers and on its stack that is the address of an object.
    pub fn mentions(&self, thread: &Thread) -> impl Iterator<Item = (Place, Object)> {
        /// How far the outermost managed frame may reach.
        const LAST_FRAME: u64 = 16 << 10;
        let words = self.native(thread).into_iter().flat_map(move |native| {
            let start = native.stack_pointer() & !7;
            let last = self.stack(thread).iter().map(|it| it.stack_pointer).max();
            let end = last.unwrap_or(start).saturating_add(LAST_FRAME);
            let slots = (start..end.min(self.dump.core.extent(start).unwrap_or(0))).step_by(8);
            let on_stack =
                slots.filter_map(|slot| Some((Place::Slot(slot), self.dump.word(slot)?)));
            REGISTERS
                .map(Place::Register)
                .into_iter()
                .zip(native.registers)
                .chain(on_stack)
        });
        words.filter_map(|(place, word)| {
            let object = self
                .heap()
                .ok()?
                .segment(word)
                .and_then(|_| self.object(word));
            Some((place, object.filter(|it| !it.ty.is_free())?))
        })
    }

    /// Those that explain the most come first.
    pub fn roots(&self) -> Result<Vec<Root>> {
        let mut roots = self.static_roots().to_vec();
        // With the server collector of .NET 9 and 10, the DAC can miss the handles on these.
        let mut arrays: Vec<_> = (roots.iter().map(|it| Root {
            object: it.slot,
            holder: Holder::Statics,
            ..*it
        }))
        .collect();
        self.objects_holding(
            &mut arrays
                .iter_mut()
                .map(|it| &mut it.object)
                .collect::<Vec<_>>(),
        );
        arrays.sort_by_key(|root| root.object);
        arrays.dedup_by_key(|root| root.object);

        for (done, thread) in self.threads().iter().enumerate() {
            self.progress("Reading stacks", done as u64, self.threads().len() as u64)?;
            roots.extend_from_slice(self.stack_roots(thread));
            arrays.extend(self.thread_statics(thread));
        }
        let root = |slot, holder| {
            Some(Root {
                object: self.dump.word(slot).filter(|&it| it != 0)?,
                slot,
                thread: None,
                holder,
            })
        };
        let strong = self.handles().iter().filter(|it| it.is_strong != 0);
        roots.extend(strong.filter_map(|it| root(it.address, Holder::Handle(it.kind))));
        roots.extend(arrays);
        roots.extend(self.frozen_objects()?.into_iter().map(|object| Root {
            object,
            slot: 0,
            thread: None,
            holder: Holder::Frozen,
        }));
        roots.extend(
            self.finalizer_queue()?
                .into_iter()
                .filter_map(|it| root(it, Holder::Finalizer)),
        );
        Ok(roots)
    }

    /// The slots of the objects whose finalizers are due.
    pub fn finalizer_queue(&self) -> Result<Vec<u64>> {
        let mut slots = Vec::new();
        for part in &self.heap()?.parts {
            let which = part.map_or(Sos::FinalizationFillPointers, |_| {
                Sos::FinalizationFillPointersSvr
            });
            // The ends of five generations' lists, then those of two lists of what is due.
            if let Some([.., start, _, end]) = self
                .dac
                .list_of::<u64>(which, part.as_slice(), 7)
                .as_deref()
            {
                let queue = self
                    .dump
                    .bytes(*start, end.saturating_sub(*start))
                    .unwrap_or_default();
                slots.extend(
                    (*start..)
                        .step_by(8)
                        .take(decode_all::<u64>(&queue).count()),
                );
            }
        }
        Ok(slots)
    }

    pub fn describe_root(&self, root: &Root) -> String {
        let thread = root.thread.map(|number| format!("thread {number}, "));
        let place = match &root.holder {
            Holder::Static(field) => {
                let owner = self.ty(field.owner).map(|ty| self.type_name(&ty));
                format!(
                    "static {}.{}",
                    owner.unwrap_or_default(),
                    source_name(&field.name)
                )
            }
            Holder::Statics => "static fields".into(),
            Holder::Stack { code, .. } => match self.method_at(*code) {
                Some(method) => format!("stack of {}", method.name),
                None => "stack of the runtime".into(),
            },
            Holder::Handle(3 | 7) => format!("pinned handle {:x}", root.slot),
            Holder::Handle(_) => format!("strong handle {:x}", root.slot),
            Holder::Finalizer => "finalizer queue".into(),
            Holder::Frozen => "a constant of the program".into(),
        };
        thread.unwrap_or_default() + &place
    }
}
