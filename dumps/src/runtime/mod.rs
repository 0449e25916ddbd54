//! The runtime in a dump. The DAC describes threads, types and where the heap is; objects are read
//! from the dump directly, which is what makes a walk of the heap fast.
//!
//! Everything is worked out on first use and then kept.

pub mod exceptions;
pub mod graph;
mod handles;
pub mod heap;
pub mod loader;
pub mod locks;
pub mod marks;
pub mod methods;
pub mod modules;
pub mod names;
pub mod pool;
pub mod references;
mod requests;
pub mod roots;
mod statics;
pub mod tasks;
pub mod threads;
pub mod types;
pub mod values;

use std::cell::{OnceCell, RefCell};

use std::rc::Rc;

use anyhow::{Context, Result};
use foldhash::HashMap;

use self::graph::Graph;
use self::heap::Heap;
use self::methods::Method;
use self::modules::Module;
use self::threads::Thread;
use self::types::Type;
use crate::Observer;
use crate::dac::records::KnownTypes;
use crate::dac::{Dac, Host, Sos};
use crate::dump::Dump;

pub struct Runtime {
    pub dump: Rc<Dump>,
    pub dac: Dac,
    pub observer: Rc<dyn Observer>,
    string_type: u64,
    types: Memo<Rc<Type>>,
    modules: Memo<Rc<Module>>,
    methods: Memo<Rc<Method>>,
    /// By an address in their code.
    methods_at: Memo<Rc<Method>>,
    sources: Memo<Rc<methods::Source>>,
    transitions: Memo<String>,
    all_modules: OnceCell<Vec<Rc<Module>>>,
    name_offset: OnceCell<Option<u64>>,
    threads: OnceCell<Vec<Thread>>,
    handles: OnceCell<Vec<crate::dac::records::HandleData>>,
    statics: OnceCell<Vec<roots::Root>>,
    heap: OnceCell<Heap>,
    graph: OnceCell<Graph>,
    warnings: RefCell<Vec<String>>,
}

/// What is at each address, or that nothing is.
struct Memo<T>(RefCell<HashMap<u64, Option<T>>>);

impl<T: Clone> Memo<T> {
    fn new() -> Self {
        Self(RefCell::default())
    }

    fn has(&self, address: u64) -> bool {
        self.0.borrow().contains_key(&address)
    }

    #[inline]
    fn get(&self, address: u64, find: impl FnOnce() -> Option<T>) -> Option<T> {
        if let Some(known) = self.0.borrow().get(&address) {
            return known.clone();
        }
        let found = if address == 0 { None } else { find() };
        self.0.borrow_mut().insert(address, found.clone());
        found
    }
}

/// A failure is not kept, since it may only be an interruption.
pub fn cached<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}

impl Runtime {
    pub fn new(dump: Rc<Dump>, host: Host, observer: Rc<dyn Observer>) -> Result<Self> {
        let dac = Dac::start(dump.clone(), host)?;
        let known = dac.get::<KnownTypes>(Sos::UsefulGlobals, &[]);
        dac.check()?;
        Ok(Self {
            string_type: known
                .context("the runtime had not started yet, or the dump is damaged")?
                .string,
            dump,
            dac,
            observer,
            types: Memo::new(),
            modules: Memo::new(),
            methods: Memo::new(),
            methods_at: Memo::new(),
            sources: Memo::new(),
            transitions: Memo::new(),
            all_modules: OnceCell::new(),
            name_offset: OnceCell::new(),
            threads: OnceCell::new(),
            handles: OnceCell::new(),
            statics: OnceCell::new(),
            heap: OnceCell::new(),
            graph: OnceCell::new(),
            warnings: RefCell::default(),
        })
    }

    /// Notes that the current command's answer may be incomplete.
    pub fn warn(&self, message: String) {
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.contains(&message) {
            warnings.push(message);
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }

    /// Fails if the work should stop.
    pub fn progress(&self, work: &str, done: u64, total: u64) -> Result<()> {
        self.dac.check()?;
        self.observer.progress(work, done, total)
    }
}
