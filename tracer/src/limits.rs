//! The resource limits that sonde raises for itself, and that its children must not inherit.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// What the compiler needs for the deepest script that it accepts.
pub const STACK_BYTES: u64 = 64 << 20;

static INHERITED: OnceLock<[(Resource, Rlimit); 3]> = OnceLock::new();

/// Runs `work` with a stack that is deep enough for the compiler.
///
/// The main thread's stack grows on demand up to its limit, and the kernel always leaves it 128 MiB
/// of address space, so raising the limit is enough. That also keeps `pid` and `tid` equal in
/// `begin`. A thread is the fallback for a hard limit that is too low.
pub fn with_deep_stack(work: impl FnOnce() -> u8 + Send) -> u8 {
    let raised = [Resource::Stack, Resource::Nofile, Resource::Memlock];
    let [(_, stack), ..] = *INHERITED.get_or_init(|| raised.map(|it| (it, getrlimit(it))));
    let deep = Rlimit {
        current: Some(STACK_BYTES),
        ..stack
    };
    let is_deep = stack.current.is_none_or(|bytes| bytes >= STACK_BYTES);
    if is_deep || setrlimit(Resource::Stack, deep).is_ok() {
        return work();
    }
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(STACK_BYTES as usize);
        let thread = builder.spawn_scoped(scope, work).inspect_err(|error| {
            crate::log::Log::default().error(format_args!("cannot start a thread: {error}"));
        });
        thread.map_or(1, |thread| thread.join().unwrap_or(1))
    })
}

/// With fewer descriptors, a file that cannot be opened would pass for one that is not there.
pub fn require_descriptors() -> anyhow::Result<()> {
    const FEWEST: u64 = 10;
    let too_few = || {
        getrlimit(Resource::Nofile)
            .current
            .filter(|&most| most < FEWEST)
    };
    if too_few().is_some() {
        raise_for_tracing();
    }
    match too_few() {
        Some(most) => {
            anyhow::bail!("the limit on open files is {most}. Raise it with 'ulimit -n'.")
        }
        None => Ok(()),
    }
}

/// Each probe takes descriptors, and before Linux 5.11 maps count as locked memory. Where a limit
/// cannot be raised and then matters, the engine says so.
pub fn raise_for_tracing() {
    for (resource, limit) in INHERITED.get().into_iter().flatten().skip(1) {
        let up_to = |most| Rlimit {
            current: most,
            maximum: most,
        };
        let _ = setrlimit(*resource, up_to(None))
            .or_else(|_| setrlimit(*resource, up_to(limit.maximum)));
    }
}

/// Puts back the limits that sonde started with. Safe between `fork` and `exec`.
pub fn restore() {
    for (resource, limit) in INHERITED.get().into_iter().flatten() {
        let _ = setrlimit(*resource, *limit);
    }
}
