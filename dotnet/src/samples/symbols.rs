//! The names in a trace: those of managed methods, and in a trace of a whole machine, those that
//! the `Universal.System` provider gives to processes, files and native functions.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::ipc::{RUNDOWN_PROVIDER, RUNTIME_PROVIDER};
use crate::methods::Methods;
use crate::nettrace::{Cursor, Event, EventType, Value};
use crate::{Error, Result};

const UNIVERSAL_PROVIDER: &str = "Universal.System";
const MOST_BYTES: usize = 512 << 20;
/// What an entry costs beside its name.
const OVERHEAD: usize = 256;
const METHOD_UNLOAD: u32 = 144;
const RUNTIME_INFORMATION: u32 = 187;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Frame<'a> {
    Managed {
        module: &'a str,
        name: String,
    },
    /// Either may be empty.
    Native {
        module: &'a str,
        name: &'a str,
    },
    /// Not code.
    Label(&'a str),
    /// Native code, or a wait.
    Outside,
}

/// Names by the first address that they cover, each with the last.
#[derive(Default)]
struct Ranges(BTreeMap<u64, (u64, String)>);

impl Ranges {
    fn find(&self, address: u64) -> Option<&str> {
        let (_, (last, name)) = self.0.range(..=address).next_back()?;
        (address <= *last).then_some(name)
    }
}

#[derive(Default)]
struct Process {
    name: String,
    methods: Methods,
    files: Ranges,
    functions: Ranges,
}

#[derive(Default)]
pub(super) struct Symbols {
    processes: HashMap<u32, Process>,
    bytes: usize,
    /// The major one.
    pub runtime_version: Option<u32>,
}

impl Symbols {
    /// Such events may have stacks, but only of the runtime's bookkeeping.
    pub fn learns_from(ty: &EventType) -> bool {
        matches!(
            (&*ty.provider, ty.id),
            (RUNDOWN_PROVIDER | UNIVERSAL_PROVIDER, _)
                | (RUNTIME_PROVIDER, 143 | 144 | 152 | RUNTIME_INFORMATION)
        )
    }

    /// Gives whether code was unloaded.
    pub fn observe(&mut self, event: &Event<'_>) -> Result<bool> {
        if self.bytes > MOST_BYTES {
            return Err(Error::Protocol(
                "the trace's names take over 512 MiB".into(),
            ));
        }
        if event.ty.id == RUNTIME_INFORMATION {
            let version = event.value("VMMajorVersion").and_then(Value::as_u64);
            self.runtime_version = version.map(|version| version as u32);
        }
        let process = self.processes.entry(event.pid).or_insert_with(|| {
            self.bytes += OVERHEAD;
            Process::default()
        });
        let is_universal = event.ty.provider == UNIVERSAL_PROVIDER;
        if process.methods.observe(event) || is_universal && process.learn(event).is_some() {
            self.bytes += OVERHEAD + event.payload.len();
        }
        Ok((&*event.ty.provider, event.ty.id) == (RUNTIME_PROVIDER, METHOD_UNLOAD))
    }

    pub fn process(&self, pid: u32) -> Option<&str> {
        Some(&*self.processes.get(&pid)?.name).filter(|name| !name.is_empty())
    }

    pub fn frame(&self, pid: u32, address: u64, time: u64) -> Frame<'_> {
        let own = self.processes.get(&pid);
        if let Some(Process { methods, .. }) = own
            && let Some(method) = methods.find_at(address, time)
        {
            let module = methods.module(method.module_id).map_or("", |it| &it.name);
            let name = methods.name(method);
            return Frame::Managed { module, name };
        }
        // The kernel's names may be given once, as those of process 0.
        let places = || own.into_iter().chain(self.processes.get(&0));
        Frame::Native {
            module: places().find_map(|it| it.files.find(address)).unwrap_or(""),
            name: (places().find_map(|it| it.functions.find(address))).unwrap_or(""),
        }
    }
}

impl Process {
    fn learn(&mut self, event: &Event<'_>) -> Option<()> {
        let text =
            |from: &mut Cursor<'_>| Some(String::from_utf8_lossy(from.sized()?.rest()).into());
        let from = &mut event.raw();
        let _id = from.varint()?;
        match &*event.ty.name {
            "ProcessCreate" | "ExistingProcess" => self.name = text(from)?,
            "ProcessMapping" => {
                let (first, last, _offset) = (from.varint()?, from.varint()?, from.varint()?);
                self.files.0.insert(first, (last, text(from)?));
            }
            "ProcessSymbol" => {
                let (_mapping, first, last) = (from.varint()?, from.varint()?, from.varint()?);
                self.functions.0.insert(first, (last, text(from)?));
            }
            _ => return None,
        }
        Some(())
    }
}
