//! `diagnose` for a process whose runtime cannot write a dump, because ptrace is refused.

use anyhow::{Context, Result, bail, ensure};
use sonde_dotnet::ipc::{Provider, RUNTIME_PROVIDER, Runtime, SessionConfig};
use sonde_dotnet::nettrace::Reader;
use sonde_dumps::{Asleep, Dump, Search};
use sonde_unprivileged::procfs::Blocked;

use crate::log::Log;

const ATTEMPTS: usize = 5;

pub fn copy(runtime: &Runtime, search: impl Fn() -> Search) -> Result<Dump> {
    const GC: u64 = 1;
    const GC_START_AND_END: [u32; 2] = [1, 2];
    ensure!(runtime.pid() != 0, "sonde cannot see the process");
    let look = |tid| {
        Blocked::read(tid).map(|it| Asleep {
            syscall: it.call.map(|call| call.0),
            stack_pointer: it.sp,
            instruction_pointer: it.ip,
        })
    };
    for _ in 0..ATTEMPTS {
        let file = tempfile::tempfile().context("cannot make a temporary file")?;
        let session = runtime.start(&SessionConfig {
            stacks: false,
            rundown: 0,
            ..SessionConfig::new(vec![Provider::new(RUNTIME_PROVIDER, GC, 4)])
        })?;
        let copied = Dump::unpaused(runtime.pid(), look, file, search());
        let (mut events, mut has_collected) = (Reader::new(session.finish()?), false);
        while let Some(event) = events.next_event()? {
            has_collected |=
                event.ty.provider == RUNTIME_PROVIDER && GC_START_AND_END.contains(&event.ty.id);
        }
        let (dump, running) = copied?;
        if !has_collected {
            Log::default().write(&format!(
                "The runtime may not use ptrace, so sonde copied the process as it ran. Threads \
                 that did not stay asleep have no stacks: {running}.\n"
            ));
            return Ok(dump);
        }
    }
    bail!("a collection moved its objects during each of {ATTEMPTS} copies")
}
