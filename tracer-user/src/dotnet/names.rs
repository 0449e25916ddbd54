//! Names for the addresses in the stacks of events.
//!
//! Each runtime gets a second session, which a thread reads, for the methods that it compiles. In
//! the script's own session, the level that those events need would switch on much else. The
//! runtime lists its precompiled methods only on request, so it is asked at the start, at the
//! end, and when an address is unknown.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use sonde_dotnet::ipc::{Runtime, SessionConfig, Stopper};
use sonde_dotnet::methods::Methods;
use sonde_dotnet::nettrace::{Event, Reader};
use sonde_dotnet::{Error, Result};

use crate::clock;

/// Marks the address spaces that are named here.
const MARK: u64 = 0xd07e << 48;
/// How long the last list of methods may take.
const PATIENCE: Duration = Duration::from_secs(10);

/// A handle on the methods of every traced runtime.
#[derive(Clone, Default)]
pub struct Names {
    all: Rc<RefCell<Vec<Rc<Code>>>>,
    /// Those of live runtimes again, for other threads.
    live: Arc<Mutex<Vec<(Runtime, Shared)>>>,
}

type Shared = Arc<Mutex<Methods>>;

pub struct Symbol {
    /// As in `Shop.Orders.Add`.
    pub name: String,
    /// The path of the assembly.
    pub module: Option<String>,
}

/// The methods of one runtime.
#[derive(Default)]
pub struct Code {
    pub address_space: u64,
    /// The time of the latest event that a probe has seen.
    pub latest_event: Cell<u64>,
    methods: Shared,
    /// What can tell of methods that are not known yet.
    source: RefCell<Option<Source>>,
    /// The one address that stands for each name.
    unified: RefCell<HashMap<String, u64>>,
}

enum Source {
    File(PathBuf),
    Live {
        runtime: Runtime,
        stopper: Stopper,
        /// Disconnects when the session has been read to its end.
        reading: Receiver<()>,
        /// `None` once the session has been asked to end.
        listed_at: Option<u64>,
    },
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Names {
    fn add(&self, methods: Shared, source: Option<Source>) -> Rc<Code> {
        let mut all = self.all.borrow_mut();
        let code = Rc::new(Code {
            address_space: MARK | all.len() as u64,
            source: source.into(),
            methods,
            ..Code::default()
        });
        all.push(Rc::clone(&code));
        code
    }

    pub(super) fn of_nothing(&self) -> Rc<Code> {
        self.add(Arc::default(), None)
    }

    pub(super) fn of_file(&self, path: &Path) -> Rc<Code> {
        self.add(Arc::default(), Some(Source::File(path.into())))
    }

    pub(super) fn of_runtime(&self, runtime: &Runtime, is_starting: bool) -> Result<Rc<Code>> {
        let session = runtime.start(&SessionConfig {
            stacks: false,
            rundown: Methods::RUNDOWN,
            ..SessionConfig::new(vec![Methods::provider()])
        })?;
        let (methods, (done, reading)) = (Shared::default(), mpsc::channel());
        let source = Source::Live {
            runtime: runtime.clone().with_timeout(PATIENCE),
            stopper: session.stopper(),
            listed_at: Some(0),
            reading,
        };
        let code = self.add(Arc::clone(&methods), Some(source));
        let runtime = runtime.clone();
        lock(&self.live).push((runtime.clone(), Arc::clone(&methods)));
        let read = move || {
            let (mut reader, _done) = (Reader::new(session), done);
            if !is_starting {
                // A process that is killed lists nothing at the end.
                let _ = lock(&methods).refresh(&runtime);
            }
            while let Ok(Some(event)) = reader.next_event() {
                lock(&methods).observe(&event);
            }
        };
        let thread = std::thread::Builder::new().spawn(read);
        thread.map(|_| code).map_err(Error::io("start a thread"))
    }

    /// Asks every runtime for its methods, when one of them is about to die without listing them.
    pub fn refresher(&self) -> impl Fn() + Send + Sync + 'static {
        let live = Arc::clone(&self.live);
        move || {
            let live = lock(&live).clone();
            for (runtime, methods) in live {
                let _ = lock(&methods).refresh(&runtime);
            }
        }
    }

    pub(super) fn stop(&self) {
        for code in self.all.borrow().iter() {
            if let Some(Source::Live {
                stopper, listed_at, ..
            }) = &mut *code.source.borrow_mut()
            {
                *listed_at = None;
                let _ = stopper.stop();
            }
        }
    }

    fn code(&self, address_space: u64) -> Option<Rc<Code>> {
        let index = usize::try_from(address_space ^ MARK).ok()?;
        self.all.borrow().get(index).cloned()
    }

    pub fn knows(&self, address_space: u64) -> bool {
        self.code(address_space).is_some()
    }

    pub fn symbol(&self, address_space: u64, address: u64) -> Option<Symbol> {
        self.code(address_space)?.symbol(address)
    }

    /// Makes stacks of the same methods equal. The runtime compiles a method several times as it
    /// gets hot, and each copy has its own addresses.
    pub(super) fn unify(&self, stack: &mut [u8]) {
        let [space, addresses @ ..] = stack.as_chunks_mut().0 else {
            return;
        };
        let Some(code) = self.code(u64::from_ne_bytes(*space)) else {
            return;
        };
        for bytes in addresses {
            let address = u64::from_ne_bytes(*bytes);
            if let Some(Symbol { name, .. }) = code.symbol(address) {
                let mut unified = code.unified.borrow_mut();
                *bytes = unified.entry(name).or_insert(address).to_ne_bytes();
            }
        }
    }
}

impl Code {
    /// For a recording, in which the methods are among the events.
    pub fn observe(&self, event: &Event<'_>) {
        lock(&self.methods).observe(event);
    }

    /// All of a recording has been observed.
    pub fn complete(&self) {
        self.source.take();
    }

    pub fn symbol(&self, address: u64) -> Option<Symbol> {
        self.find(address).or_else(|| {
            self.learn_more()?;
            self.find(address)
        })
    }

    /// An event's stack holds return addresses, which can be just past the end of the caller.
    fn find(&self, address: u64) -> Option<Symbol> {
        let methods = lock(&self.methods);
        let method = (methods.find(address.wrapping_sub(1))).or_else(|| methods.find(address))?;
        let dot = if method.class.is_empty() { "" } else { "." };
        Some(Symbol {
            name: [&*method.class, dot, &method.name].concat(),
            module: methods.module(method.module_id).map(|it| it.path.clone()),
        })
    }

    /// `None` if there was nothing to learn.
    fn learn_more(&self) -> Option<()> {
        let mut source = self.source.borrow_mut();
        match source.as_mut()? {
            // They are listed at its end. A pipe cannot be read twice.
            Source::File(path) if path.is_file() => {
                let mut reader = Reader::new(File::open(path).ok()?);
                while let Ok(Some(event)) = reader.next_event() {
                    self.observe(&event);
                }
            }
            Source::File(_) => {}
            Source::Live {
                runtime,
                reading,
                listed_at,
                ..
            } => {
                if let Some(time) = listed_at {
                    (self.latest_event.get() > *time).then_some(())?;
                    *time = clock::now();
                    if lock(&self.methods).refresh(runtime).is_ok() {
                        return Some(());
                    }
                }
                let _ = reading.recv_timeout(PATIENCE);
            }
        }
        source.take().map(drop)
    }
}
