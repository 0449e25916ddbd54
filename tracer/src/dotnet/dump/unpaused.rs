//! `diagnose` for a process whose runtime cannot write a dump, because ptrace is refused.

use anyhow::{Context, Result, bail, ensure};
use sonde_dotnet::ipc::{Provider, RUNTIME_PROVIDER, Runtime, SessionConfig};
use sonde_dotnet::nettrace::Reader;
use sonde_dumps::{Asleep, Dump, Search};
use sonde_unprivileged::procfs::Blocked;

use crate::log::Log;

const ATTEMPTS: usize = 5;
/// Of collections, compiled methods and loaded types.
const KEYWORDS: u64 = 0x1 | 0x10 | 0x80_0000_0000;
const COLLECTION_EVENTS: [u32; 2] = [1, 2];
const LOADING_EVENTS: [u32; 3] = [73, 141, 143];

pub fn copy(runtime: &Runtime, search: impl Fn() -> Search) -> Result<Dump> {
    ensure!(runtime.pid() != 0, "sonde cannot see the process");
    let look = |tid| {
        Blocked::read(tid).map(|it| Asleep {
            syscall: it.call.map(|call| call.0),
            stack_pointer: it.sp,
            instruction_pointer: it.ip,
        })
    };
    for attempt in 1..=ATTEMPTS {
        let file = tempfile::tempfile().context("cannot make a temporary file")?;
        let session = runtime.start(&SessionConfig {
            stacks: false,
            rundown: 0,
            ..SessionConfig::new(vec![Provider::new(RUNTIME_PROVIDER, KEYWORDS, 4)])
        })?;
        let copied = Dump::unpaused(runtime.pid(), look, file, search());
        let mut events = Reader::new(session.finish()?);
        let (mut has_collected, mut has_loaded) = (false, false);
        while let Some(event) = events.next_event()? {
            if event.ty.provider == RUNTIME_PROVIDER {
                has_collected |= COLLECTION_EVENTS.contains(&event.ty.id);
                has_loaded |= LOADING_EVENTS.contains(&event.ty.id);
            }
        }
        let (dump, running) = copied?;
        // Moved objects spoil everything. New code and types spoil only the tables that list them.
        if has_collected || has_loaded && attempt < ATTEMPTS {
            continue;
        }
        let log = Log::default();
        log.write(&format!(
            "The runtime may not use ptrace, so sonde copied the process as it ran. Threads that \
             did not stay asleep have no stacks: {running}.\n"
        ));
        if has_loaded {
            log.write("WARNING: it was loading code meanwhile, so findings may be missing\n");
        }
        return Ok(dump);
    }
    bail!("it collected or loaded code during each of {ATTEMPTS} copies")
}
