//! Managed threads and their stacks.

use std::cell::OnceCell;
use std::rc::Rc;

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};

use super::Runtime;
use super::methods::Method;
use super::names::one_line;
use super::roots::Root;
use super::values::{Object, TYPE_MASK};
use crate::dac::Sos;
use crate::dac::records::{ThreadData, ThreadStore};
use crate::dump::NativeThread;

const POOL_WORKER: u32 = 0x0100_0000;
const BACKGROUND: u32 = 0x200;
const DEAD: u32 = 0x800 | 0x1_0000;

pub struct Thread {
    /// Of the runtime's record of it.
    pub address: u64,
    pub data: ThreadData,
    /// Its place among all the dump's threads, unless it has ended or not begun.
    pub number: Option<usize>,
    pub is_finalizer: bool,
    object: OnceCell<Option<Object>>,
    stack: OnceCell<Stack>,
    /// With whether they are exact.
    pub(super) roots: OnceCell<(Vec<Root>, bool)>,
}

#[derive(Default)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    is_cut: bool,
}

pub struct Frame {
    pub stack_pointer: u64,
    pub instruction_pointer: u64,
    pub method: Option<Rc<Method>>,
    /// The kind of the runtime's record of a transition, if that is what this is.
    pub transition: Option<String>,
}

impl Thread {
    pub fn is_pool_worker(&self) -> bool {
        self.data.state & POOL_WORKER != 0
    }

    pub fn is_background(&self) -> bool {
        self.data.state & BACKGROUND != 0
    }
}

impl Runtime {
    pub fn thread_store(&self) -> Option<ThreadStore> {
        self.dac.get(Sos::ThreadStoreData, &[])
    }

    pub fn threads(&self) -> &[Thread] {
        self.threads.get_or_init(|| {
            let natives = self.dump.core.threads.iter().enumerate();
            let numbers: HashMap<_, _> = natives.map(|(number, it)| (it.id, number)).collect();
            let (mut address, finalizer) = self
                .thread_store()
                .map_or((0, 0), |it| (it.first, it.finalizer));
            let (mut threads, mut seen) = (Vec::new(), HashSet::from_iter([0]));
            while seen.insert(address)
                && let Some(data) = self.dac.get::<ThreadData>(Sos::ThreadData, &[address])
            {
                threads.push(Thread {
                    address,
                    data,
                    number: numbers
                        .get(&data.os_id)
                        .copied()
                        .filter(|_| data.state & DEAD == 0),
                    is_finalizer: address == finalizer,
                    object: OnceCell::new(),
                    stack: OnceCell::new(),
                    roots: OnceCell::new(),
                });
                address = data.next;
            }
            threads
        })
    }

    pub fn live_threads(&self) -> impl Iterator<Item = &Thread> {
        self.threads().iter().filter(|it| it.number.is_some())
    }

    pub fn thread(&self, number: usize) -> Result<&Thread> {
        (self.threads().iter().find(|it| it.number == Some(number))).with_context(|| {
            format!("thread {number} is not a managed thread; clrthreads lists them")
        })
    }

    pub fn thread_with_id(&self, managed_id: u32) -> Option<&Thread> {
        self.live_threads()
            .find(|it| it.data.managed_id == managed_id)
    }

    pub fn native(&self, thread: &Thread) -> Option<&NativeThread> {
        (self.dump.core.threads.get(thread.number?)).filter(|it| it.has_place())
    }

    pub fn thread_name(&self, thread: &Thread) -> Option<String> {
        let name = self.reference(self.thread_object(thread)?, "_name")?;
        self.text(&name, 200)
    }

    /// Its `System.Threading.Thread`.
    pub fn thread_object<'a>(&self, thread: &'a Thread) -> Option<&'a Object> {
        if thread.object.get().is_none() {
            let mut objects = self.thread_objects().unwrap_or_default();
            for each in self.threads() {
                let _ = each.object.set(objects.remove(&each.address));
            }
        }
        thread.object.get()?.as_ref()
    }

    /// The runtime has a handle on each.
    fn thread_objects(&self) -> Option<HashMap<u64, Object>> {
        let ty = self.core_type("System.Threading.Thread")?.address;
        let targets = self
            .handles()
            .iter()
            .filter_map(|it| self.dump.word(it.address));
        let objects = targets.filter(|&it| self.dump.word(it).map(|it| it & TYPE_MASK) == Some(ty));
        let with_records = objects.filter_map(|address| {
            let object = self.object(address)?;
            Some((
                self.number(&object, "_DONT_USE_InternalThread")? as u64,
                object,
            ))
        });
        Some(with_records.collect())
    }

    pub fn stack<'a>(&self, thread: &'a Thread) -> &'a [Frame] {
        let stack = thread.stack.get_or_init(|| self.walk_stack(thread));
        if let Some(number) = thread.number.filter(|_| stack.is_cut) {
            self.warn(format!(
                "the stack of thread {number} could not be walked to its end"
            ));
        }
        &stack.frames
    }

    fn walk_stack(&self, thread: &Thread) -> Stack {
        let walked = self.dac.survive(|dac| dac.frames(self.native(thread)?.id));
        // The DAC refuses a thread that has no managed frames.
        let (raw, is_whole) =
            walked.map_or((Vec::new(), false), |it| it.unwrap_or((Vec::new(), true)));
        let frames = raw.into_iter().map(|raw| match raw.transition {
            0 => Frame {
                stack_pointer: raw.stack_pointer,
                instruction_pointer: raw.instruction_pointer,
                method: self.method_at(raw.instruction_pointer),
                transition: None,
            },
            record => {
                let name = |kind| {
                    self.transitions
                        .get(kind, || self.dac.name(Sos::FrameName, kind))
                };
                let kind = self.dump.word(record).and_then(name);
                let method = self.dac.get(Sos::MethodDescPtrFromFrame, &[record]);
                Frame {
                    stack_pointer: record,
                    instruction_pointer: raw.instruction_pointer,
                    method: method.and_then(|method| self.method(method)),
                    transition: Some(one_line(kind.as_deref().unwrap_or("Frame"))),
                }
            }
        });
        Stack {
            frames: frames.collect(),
            is_cut: !is_whole,
        }
    }

    /// The frames that name a method, innermost first. A call to native code shows once.
    pub fn calls<'a>(&self, thread: &'a Thread) -> Vec<(&'a Frame, &'a Method)> {
        let frames = self.stack(thread).iter();
        let named = frames.filter_map(|frame| Some((frame, frame.method.as_deref()?)));
        let mut calls: Vec<_> = named.collect();
        calls.dedup_by(|outer, inner| {
            inner.0.transition.is_some() && outer.1.address == inner.1.address
        });
        calls
    }

    pub fn frame_source(
        &self,
        thread: &Thread,
        frame: &Frame,
    ) -> Option<Rc<super::methods::Source>> {
        let method = frame
            .method
            .as_ref()
            .filter(|_| frame.transition.is_none())?;
        // A return address may be the first instruction of the next line.
        let code = frame.instruction_pointer;
        let has_called = self.native(thread)?.instruction_pointer() != code;
        self.source(method, code - u64::from(has_called))
    }

    /// The exception that the thread is handling, or threw last.
    pub fn thrown(&self, thread: &Thread) -> Option<Object> {
        self.object(self.dump.word(thread.data.last_thrown_handle)?)
    }
}
