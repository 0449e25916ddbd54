//! sonde's side: it starts the DAC's process, sends it calls and answers its questions.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use sonde_stacks::assembly::Stamp;

use super::locate::locate;
use super::wire::{self, Argument, Call, Wire};
use crate::dump::{Dump, Identity, NativeThread, PAGE};
use crate::record::Plain;

/// How long one call may take.
const PATIENCE: Duration = Duration::from_secs(60);
pub const CONTEXT_SIZE: usize = 1232;
pub const CONTEXT_FLAGS: u32 = 0x10_0003;

pub struct Client {
    dump: Rc<Dump>,
    patch: Option<Patch>,
    has_crashed: Cell<bool>,
    origin: String,
    child: RefCell<Child>,
    /// Or why the conversation ended. From then on every call fails.
    wire: RefCell<Result<Wire, String>>,
}

/// A number that the DAC is to see in place of the dump's.
#[derive(Clone, Copy)]
pub struct Patch {
    pub address: u64,
    pub value: u32,
}

/// What a call that succeeded gave back.
pub struct Reply {
    /// 0, or 1 for "there is no more".
    pub status: u32,
    pub buffers: Vec<Vec<u8>>,
    pub visits: Vec<u8>,
}

impl Reply {
    pub fn get<T: Plain>(&self, buffer: usize) -> T {
        T::decode(&self.buffers[buffer])
    }
}

impl Client {
    /// `host` runs [`super::serve`]. Also returns the library's `IXCLRDataProcess`.
    pub fn start(dump: Rc<Dump>, mut host: Command, patch: Option<Patch>) -> Result<(Self, u64)> {
        let (library, origin) = locate(&dump)?;
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        ours.set_write_timeout(Some(PATIENCE))?;
        let libraries = std::env::var_os("LD_LIBRARY_PATH").map(|it| ("LD_LIBRARY_PATH", it));
        host.env_clear()
            .envs(libraries)
            .stdin(OwnedFd::from(theirs));
        let child = host.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        drop(host);
        let base = dump.runtime()?.base;
        let client = Self {
            child: child.context("cannot start a process for the DAC")?.into(),
            wire: Ok(Wire::new(ours)?).into(),
            dump,
            patch,
            has_crashed: false.into(),
            origin,
        };
        let greeting = client.converse(|wire| {
            wire.put_bytes(&library)?;
            wire.put(&[base])?;
            Ok((client.await_return(wire)?, wire.bytes(4096)?))
        });
        client.check()?;
        let (process, problem) = greeting.unwrap_or_default();
        let (origin, problem) = (&client.origin, String::from_utf8_lossy(&problem));
        ensure!(process != 0, "cannot load the DAC from {origin}: {problem}");
        Ok((client, process))
    }

    pub fn has_crashed(&self) -> bool {
        self.has_crashed.get()
    }

    pub fn check(&self) -> Result<()> {
        let wire = self.wire.borrow();
        let explain = |fate| anyhow!("the DAC from {} {fate}", self.origin);
        wire.as_ref().map(drop).map_err(explain)
    }

    /// Makes the calls in order, for the price of one round trip.
    pub fn call_all(&self, calls: &[Call]) -> Vec<Option<Reply>> {
        let replies = self.converse(|wire| {
            wire.put(&[calls.len() as u64])?;
            calls.iter().try_for_each(|call| wire.put_call(call))?;
            calls.iter().map(|call| self.reply(wire, call)).collect()
        });
        replies.unwrap_or_else(|| calls.iter().map(|_| None).collect())
    }

    fn converse<T>(&self, talk: impl FnOnce(&mut Wire) -> io::Result<T>) -> Option<T> {
        let mut wire = self.wire.borrow_mut();
        let error = match talk(wire.as_mut().ok()?) {
            Ok(outcome) => return Some(outcome),
            Err(error) => error,
        };
        let mut child = self.child.borrow_mut();
        let _ = child.kill();
        let fate = match (error.kind(), child.wait()) {
            (ErrorKind::WouldBlock | ErrorKind::TimedOut, _) => {
                format!("gave no answer in {} s", PATIENCE.as_secs())
            }
            (ErrorKind::InvalidData, _) | (_, Err(_)) => "gave a senseless answer".into(),
            (_, Ok(status)) => {
                self.has_crashed.set(true);
                format!("crashed ({status})")
            }
        };
        *wire = Err(fate + "; the dump may be damaged, or the DAC may not match it");
        None
    }

    fn reply(&self, wire: &mut Wire, call: &Call) -> io::Result<Option<Reply>> {
        let status = self.await_return(wire)? as u32;
        let mut buffers = Vec::new();
        for argument in &call.arguments {
            if let &Argument::Out(size) = argument {
                let mut buffer = wire.bytes(size)?;
                buffer.resize(size, 0);
                buffers.push(buffer);
            }
        }
        let visits = wire.bytes(wire::LONGEST)?;
        Ok((status.cast_signed() >= 0).then_some(Reply {
            status,
            buffers,
            visits,
        }))
    }

    /// Answers questions until a call returns, and gives the word that comes with that.
    fn await_return(&self, wire: &mut Wire) -> io::Result<u64> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            match (wire.word()?, wire.word()?) {
                (wire::RETURN, word) => return Ok(word),
                (wire::PAGE, address) => {
                    let mut page = [0; PAGE];
                    let is_there = self.dump.load(address, &mut page);
                    if let Some(patch) = self.patch
                        && let Some(rest) =
                            page.get_mut(patch.address.wrapping_sub(address) as usize..)
                        && let Some(place) = rest.first_chunk_mut()
                    {
                        *place = patch.value.to_le_bytes();
                    }
                    wire.put_bytes(if is_there { &page } else { &[] })?;
                }
                (wire::REGISTERS, id) => {
                    let mut threads = self.dump.core.threads.iter();
                    let thread = threads.find(|thread| u64::from(thread.id) == id);
                    wire.put_bytes(&thread.map(context).unwrap_or_default())?;
                }
                (wire::METADATA, time) => {
                    let (time, image_size) = (time as u32, wire.word()? as u32);
                    let (rva, size) = (wire.word()? as u32, wire.word()? as usize);
                    let metadata = self.metadata(Stamp { time, image_size }, rva);
                    let metadata = metadata.unwrap_or_default();
                    wire.put_bytes(&metadata[..size.min(metadata.len())])?;
                }
                _ => return Err(ErrorKind::InvalidData.into()),
            }
        }
        Err(ErrorKind::TimedOut.into())
    }

    fn metadata(&self, stamp: Stamp, rva: u32) -> Option<sonde_stacks::file::Bytes> {
        let mut images = self.dump.images.iter();
        let image = images.find(|image| image.identity == Identity::Managed(stamp))?;
        let assembly = image.assembly(&self.dump.search)?;
        match rva {
            0 => assembly.at(u32::decode(assembly.directory(14)?.get(8..)?)),
            _ => assembly.at(rva),
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        let _ = child.wait();
    }
}

/// A thread's registers as Windows lays them out, which the DAC expects everywhere.
fn context(thread: &NativeThread) -> Vec<u8> {
    /// Where the kernel has rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8 to r15, and rip.
    const ORDER: [usize; 17] = [10, 11, 12, 5, 19, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0, 16];
    let mut context = vec![0; CONTEXT_SIZE];
    context[48..52].copy_from_slice(&CONTEXT_FLAGS.to_le_bytes());
    let words = ORDER.map(|index| thread.registers[index].to_le_bytes());
    context[120..256].copy_from_slice(words.as_flattened());
    context
}
