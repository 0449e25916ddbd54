//! What a thread is doing, from the system call that it is in and the methods that led there.

use std::fmt::{self, Display};
use std::rc::Rc;

use crate::runtime::Runtime;
use crate::runtime::threads::Thread;

/// The layers between a program and a wait.
const PLUMBING: [&str; 5] = [
    "System.Threading.",
    "System.Runtime.CompilerServices.",
    "Interop",
    "ILStubClass.",
    "System.Runtime.InteropServices.",
];
const IO_LIBRARIES: [&str; 5] = [
    "System.Net.",
    "System.IO.",
    "System.Console",
    "System.Diagnostics.Process.",
    "Microsoft.Win32.SafeHandles.",
];
const TASK_WAITS: [&str; 3] = ["InternalWait", "WaitAll", "WaitAny"];

/// x86-64's numbers: reads and writes, polls, sockets, locks on files and syncs.
const IO_CALLS: [u32; 26] = [
    0, 1, 2, 7, 17, 18, 19, 20, 23, 40, 42, 43, 44, 45, 46, 47, 73, 74, 75, 232, 257, 270, 271,
    281, 288, 299,
];
/// `nanosleep`, `futex`, `restart_syscall` and `clock_nanosleep`.
const WAIT_CALLS: [u32; 4] = [35, 202, 219, 230];

/// Each has the method that the program called.
pub enum Activity {
    Io(Rc<str>),
    /// It waits for a task to end.
    Task(Rc<str>),
    Waiting(Rc<str>),
    Running,
}

impl Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(method) => write!(f, "blocked in I/O, in {method}"),
            Self::Task(method) => write!(f, "blocked on a task, in {method}"),
            Self::Waiting(method) => write!(f, "waiting, in {method}"),
            Self::Running => f.write_str("running"),
        }
    }
}

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}

impl Activity {
    pub fn of(runtime: &Runtime, thread: &Thread) -> Self {
        let names: Vec<_> = runtime
            .calls(thread)
            .iter()
            .map(|it| it.1.name.clone())
            .collect();
        let count =
            |starts: &dyn Fn(&str) -> bool| names.iter().take_while(|it| starts(it)).count();
        let plumbing = count(&|name| starts_with_any(name, &PLUMBING));
        let library =
            count(&|name| starts_with_any(name, &PLUMBING) || starts_with_any(name, &IO_LIBRARIES));
        let outermost = |count: usize| {
            names
                .get(count.saturating_sub(1))
                .cloned()
                .unwrap_or("native code".into())
        };
        let is_task_wait = |name: &Rc<str>| {
            let method = name.strip_prefix("System.Threading.Tasks.Task.");
            method.is_some_and(|method| starts_with_any(method, &TASK_WAITS))
        };
        let call = runtime.native(thread).and_then(|it| it.syscall());
        let is_in = |calls: &[u32]| call.is_some_and(|call| calls.contains(&call));
        // A synchronous call on a socket may wait for an event that another thread sets.
        let last_io = names[..library]
            .iter()
            .rposition(|it| starts_with_any(it, &IO_LIBRARIES));
        if is_in(&IO_CALLS)
            || is_in(&WAIT_CALLS) && last_io.is_some() && !is_entering_lock(&names[..plumbing])
        {
            Self::Io(outermost(last_io.map_or(0, |it| it + 1)))
        } else if names[..plumbing].iter().any(is_task_wait) {
            Self::Task(outermost(plumbing))
        } else if is_in(&WAIT_CALLS) {
            Self::Waiting(outermost(plumbing))
        } else {
            Self::Running
        }
    }

    pub fn is_blocked(&self) -> bool {
        !matches!(self, Self::Running)
    }
}

fn is_entering_lock(names: &[Rc<str>]) -> bool {
    names.iter().any(|name| name.contains("Enter"))
}

/// The first method of the program's own, above the runtime's layers.
pub fn caller(runtime: &Runtime, thread: &Thread) -> Option<Rc<str>> {
    let calls = runtime.calls(thread);
    let found = calls
        .iter()
        .find(|it| !starts_with_any(&it.1.name, &PLUMBING));
    found.map(|it| it.1.name.clone())
}
