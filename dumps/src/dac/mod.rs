//! The DAC: the library, built with each runtime, that knows that runtime's data structures.
//!
//! It is code from the dumped process's side, so it runs in a confined process of its own
//! ([`host`]). Here its COM methods are plain calls that give `None` when they fail.

mod client;
mod host;
mod locate;
pub mod records;
mod sandbox;
mod target;
mod walks;
mod wire;

use std::cell::{Cell, RefCell};
use std::process::Command;
use std::rc::Rc;

use anyhow::{Result, ensure};

pub use self::client::Patch;
use self::client::{Client, Reply};
pub use self::host::serve;
pub use self::wire::Argument::{self, Out, Visitor, Word};
use self::wire::{Call, guid};
use crate::dump::Dump;
use crate::record::{Plain, decode_all};

/// The first three methods of every interface are `IUnknown`'s.
const FIRST_SLOT: u64 = 3;
const BATCH: usize = 1024;
/// The DAC keeps all that it has read in a hash table that never grows, so each call would take
/// longer than the one before. A flush empties that table.
const CALLS_BETWEEN_FLUSHES: usize = 2048;
const FLUSH: u64 = 0;
const MOST_RESTARTS: u32 = 200;
const LONGEST_NAME: usize = 16 << 10;
const LONGEST_LIST: u32 = 1 << 22;

/// `ISOSDacInterface` and its sequels, by their numbers.
const INTERFACES: [(u8, u128); 7] = [
    (1, 0x436f00f2_b42a_4b9f_870c_e73db66ae930),
    (2, 0xa16026ec_96f4_40ba_87fb_5575986fb7af),
    (6, 0x11206399_4b66_4edb_98ea_85654e59ad45),
    (8, 0xc12f35a9_e55c_4520_a894_b3dc5165dfce),
    (12, 0x1b93bacc_8ca4_432d_943a_3e6e7ec0b0a3),
    (13, 0x3176a8ed_597b_4f54_a71f_83695c6a8c5e),
    (14, 0x9aa22aca_6dc6_4a0c_b4e0_70d2416b9837),
];

/// A method, as sospriv.idl names it without `Get`: its interface's number times 100, plus its
/// place there.
#[derive(Debug, Clone, Copy)]
#[rustfmt::skip]
pub enum Sos {
    ThreadStoreData = 100, AppDomainList = 102, AppDomainName = 104, AssemblyList = 106,
    ModuleData = 110, TraverseModuleMap, AssemblyModuleList, IlForModule, ThreadData,
    MethodDescData = 117, MethodDescPtrFromIp, MethodDescName, MethodDescPtrFromFrame,
    MethodDescFromToken, JitManagerList = 124, ObjectData = 130, MethodTableName = 133,
    MethodTableData, MethodTableFieldData = 136, MethodTableForEeClass = 138, FieldDescData,
    FrameName, PeFileName = 142, GcHeapData, GcHeapList, GcHeapDetails, GcHeapStaticData,
    HeapSegmentData, DomainLocalModuleDataFromModule = 154, ThreadLocalModuleData, SyncBlockData,
    HandleEnum = 158, NestedExceptionData = 162, CodeHeapList = 165, UsefulGlobals = 167,
    StackReferences = 176,
    ObjectExceptionData = 200,
    MethodTableCollectibleData = 600,
    GenerationTable = 801, FinalizationFillPointers, GenerationTableSvr,
    FinalizationFillPointersSvr,
    GlobalAllocationContext = 1200,
    TraverseLoaderHeap = 1300, DomainLoaderAllocator, LoaderAllocatorHeaps = 1303,
    StaticBaseAddress = 1400, ThreadStaticBaseAddress,
}

/// Makes a command that calls [`serve`].
pub type Host = fn() -> Command;

pub struct Dac {
    dump: Rc<Dump>,
    host: Host,
    link: RefCell<Link>,
    /// How many more times it may be started again.
    restarts: Cell<u32>,
    /// Since the last flush.
    calls: Cell<usize>,
    /// How many of its interfaces are in use, which a flush would spoil.
    held: Cell<u32>,
}

/// One process of the DAC.
struct Link {
    client: Client,
    /// `IXCLRDataProcess`.
    process: u64,
    /// By number; 0 where the runtime has none.
    interfaces: [u64; 15],
}

impl Link {
    fn new(dump: Rc<Dump>, host: Host, patch: Option<Patch>) -> Result<Self> {
        let (client, process) = Client::start(dump, host(), patch)?;
        let queries = INTERFACES.map(|(_, id)| Call {
            interface: process,
            slot: 0,
            arguments: vec![Argument::In(guid(id).into()), out::<u64>()],
        });
        let mut interfaces = [0; 15];
        for ((number, _), reply) in INTERFACES.iter().zip(client.call_all(&queries)) {
            interfaces[usize::from(*number)] = reply.map_or(0, |reply| reply.get(0));
        }
        client.check()?;
        ensure!(
            interfaces[13] != 0,
            "the dump's runtime is too old; sonde reads .NET 8 and later"
        );
        Ok(Self {
            client,
            process,
            interfaces,
        })
    }
}

pub fn out<T>() -> Argument {
    Out(size_of::<T>())
}

/// A call of the method at `place` in an interface.
fn method(interface: u64, place: u64, words: &[u64], rest: &[Argument]) -> Call {
    let words = words.iter().map(|&word| Word(word));
    Call {
        interface,
        slot: FIRST_SLOT + place,
        arguments: words.chain(rest.iter().cloned()).collect(),
    }
}

impl Dac {
    pub fn start(dump: Rc<Dump>, host: Host) -> Result<Self> {
        Self::new(dump, host, None)
    }

    /// Another process, which sees one number of the dump changed.
    pub fn patched(&self, patch: Patch) -> Result<Self> {
        Self::new(self.dump.clone(), self.host, Some(patch))
    }

    fn new(dump: Rc<Dump>, host: Host, patch: Option<Patch>) -> Result<Self> {
        Ok(Self {
            link: Link::new(dump.clone(), host, patch)?.into(),
            restarts: MOST_RESTARTS.into(),
            calls: 0.into(),
            held: 0.into(),
            dump,
            host,
        })
    }

    /// Fails if the DAC has crashed or hung, which makes the answers since then worthless.
    pub fn check(&self) -> Result<()> {
        self.link.borrow().client.check()
    }

    /// If `work` crashes the DAC, gives `None` and starts another. `work` must keep no answer.
    pub fn survive<T>(&self, work: impl FnOnce(&Self) -> T) -> Option<T> {
        self.check().ok()?;
        let outcome = work(self);
        if !self.link.borrow().client.has_crashed() {
            return Some(outcome);
        }
        self.restarts.set(self.restarts.get().checked_sub(1)?);
        self.link
            .replace(Link::new(self.dump.clone(), self.host, None).ok()?);
        None
    }

    fn process(&self) -> u64 {
        self.link.borrow().process
    }

    fn interface(&self, which: Sos) -> u64 {
        self.link.borrow().interfaces[which as usize / 100]
    }

    pub fn has(&self, which: Sos) -> bool {
        self.interface(which) != 0
    }

    fn perform_all(&self, calls: &[Call]) -> Vec<Option<Reply>> {
        let link = self.link.borrow();
        if self.calls.get() > CALLS_BETWEEN_FLUSHES && self.held.get() == 0 {
            self.calls.set(0);
            link.client
                .call_all(&[method(link.process, FLUSH, &[], &[])]);
        }
        self.calls.update(|count| count + calls.len());
        link.client.call_all(calls)
    }

    fn perform(&self, call: Call) -> Option<Reply> {
        let is_valid = call.interface != 0;
        is_valid.then(|| self.perform_all(&[call]).pop()?)?
    }

    fn sos(&self, which: Sos, words: &[u64], rest: &[Argument]) -> Call {
        method(self.interface(which), which as u64 % 100, words, rest)
    }

    pub fn call(&self, which: Sos, words: &[u64], rest: &[Argument]) -> Option<Reply> {
        self.perform(self.sos(which, words, rest))
    }

    /// The same call with each of many lists of `words`.
    pub fn call_each<W: AsRef<[u64]>>(
        &self,
        which: Sos,
        words: impl IntoIterator<Item = W>,
        rest: &[Argument],
    ) -> impl Iterator<Item = Option<Reply>> {
        let mut calls = (words.into_iter()).map(move |words| self.sos(which, words.as_ref(), rest));
        let batches = std::iter::from_fn(move || {
            let batch: Vec<_> = calls.by_ref().take(BATCH).collect();
            (!batch.is_empty() && self.has(which)).then(|| self.perform_all(&batch))
        });
        batches.flatten()
    }

    /// For a method whose last parameter is its result.
    pub fn get<T: Plain>(&self, which: Sos, words: &[u64]) -> Option<T> {
        Some(self.call(which, words, &[out::<T>()])?.get(0))
    }

    pub fn get_each<T: Plain, W: AsRef<[u64]>>(
        &self,
        which: Sos,
        words: impl IntoIterator<Item = W>,
    ) -> Vec<Option<T>> {
        let rest = [out::<T>()];
        let replies = self.call_each(which, words, &rest);
        replies.map(|reply| Some(reply?.get(0))).collect()
    }

    /// For a method whose last two parameters are its results.
    pub fn pair(&self, which: Sos, words: &[u64]) -> Option<[u64; 2]> {
        let reply = self.call(which, words, &[out::<u64>(), out::<u64>()])?;
        Some([reply.get(0), reply.get(1)])
    }

    /// For a method that ends with a capacity, an array and the count needed.
    pub fn list<T: Plain>(&self, which: Sos, words: &[u64]) -> Option<Vec<T>> {
        let needed = self.call(which, words, &[Word(0), Word(0), out::<u32>()])?;
        self.list_of(which, words, needed.get(0))
    }

    pub fn list_of<T: Plain>(&self, which: Sos, words: &[u64], most: u32) -> Option<Vec<T>> {
        let most = most.min(LONGEST_LIST);
        let array = Out(most as usize * size_of::<T>());
        let reply = self.call(which, words, &[Word(most.into()), array, out::<u32>()])?;
        let count = reply.get::<u32>(1) as usize;
        Some(decode_all(&reply.buffers[0]).take(count).collect())
    }

    pub fn name(&self, which: Sos, of: u64) -> Option<String> {
        let with_room = |room: usize| {
            let rest = [Word(room as u64), Out(room * 2), out::<u32>()];
            let reply = self.call(which, &[of], &rest)?;
            let units = decode_all(&reply.buffers[0]).take_while(|&unit| unit != 0);
            Some(units.collect::<Vec<u16>>())
        };
        let short = with_room(512).filter(|name| name.len() < 511);
        let name = short.or_else(|| with_room(LONGEST_NAME))?;
        (!name.is_empty()).then(|| String::from_utf16_lossy(&name))
    }

    /// The first two arguments of each call that a traversal makes to its [`Visitor`].
    pub fn traverse(&self, which: Sos, words: &[u64]) -> Vec<[u64; 2]> {
        let reply = self.call(which, words, &[Visitor]);
        reply.map_or(Vec::new(), |reply| decode_all(&reply.visits).collect())
    }
}
