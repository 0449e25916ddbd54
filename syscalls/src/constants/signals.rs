//! Signals.

use std::borrow::Cow;

use crate::line::name_in;
use crate::signature::{Flags, Names};

const SIGNALS: Names = names![
    SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGKILL, SIGUSR1, SIGSEGV, SIGUSR2, SIGPIPE, SIGALRM,
    SIGTERM, SIGSTKFLT, SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGXCPU, SIGXFSZ, SIGVTALRM, SIGPROF,
    SIGWINCH, SIGIO, SIGPWR, SIGSYS, SIGRTMIN = 32,
];
pub const ACTION: Flags = flags![SA_RESTORER = 0x400_0000, SA_ONSTACK, SA_RESTART, SA_INTERRUPT = 0x2000_0000, SA_NODEFER, SA_RESETHAND, SA_SIGINFO, SA_NOCLDSTOP, SA_NOCLDWAIT];
pub const MASK_CHANGE: Names = names![SIG_BLOCK, SIG_UNBLOCK, SIG_SETMASK];
pub const STACK: Flags = flags![SS_ONSTACK, SS_DISABLE, SS_AUTODISARM = 1 << 31];
pub const SIGNALFD: Flags = flags![SFD_CLOEXEC, SFD_NONBLOCK];
pub const SENDERS: Names = names![SI_USER, SI_KERNEL, SI_QUEUE, SI_TIMER, SI_MESGQ, SI_ASYNCIO, SI_SIGIO, SI_TKILL];

/// The codes that mean something only for one signal.
pub const CAUSES: [(i32, Names); 6] = [
    (libc::SIGCHLD, names![CLD_EXITED, CLD_KILLED, CLD_DUMPED, CLD_TRAPPED, CLD_STOPPED, CLD_CONTINUED]),
    (libc::SIGSEGV, names![SEGV_MAPERR = 1, SEGV_ACCERR = 2, SEGV_BNDERR = 3, SEGV_PKUERR = 4]),
    (libc::SIGBUS, names![BUS_ADRALN, BUS_ADRERR, BUS_OBJERR]),
    (libc::SIGFPE, names![FPE_INTDIV = 1, FPE_INTOVF = 2, FPE_FLTDIV = 3, FPE_FLTOVF = 4, FPE_FLTINV = 7]),
    (libc::SIGILL, names![ILL_ILLOPC = 1, ILL_ILLOPN = 2, ILL_PRVOPC = 5]),
    (libc::SIGTRAP, names![TRAP_BRKPT, TRAP_TRACE]),
];

pub fn signal_name(signal: u32) -> Option<Cow<'static, str>> {
    match signal {
        33..=64 => Some(format!("SIGRT_{}", signal - 32).into()),
        _ => name_in(SIGNALS, signal.into()).map(Cow::from),
    }
}
