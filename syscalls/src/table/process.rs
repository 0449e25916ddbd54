//! Calls on processes, their signals and their credentials.

use super::short::*;
use crate::arch::CHILD_TID_AT;
use crate::constants::{files, process as c, signals};
use crate::structures::signals::{ACTION, INFO, SAVED_MASK, SET, STACK};
use crate::structures::time::TIMESPEC;
use crate::structures::{self, process as s};

const ID: Argument = Out(&structures::INT);
const CHILD_TID: u64 = (libc::CLONE_CHILD_SETTID | libc::CLONE_CHILD_CLEARTID) as u64;

pub const LIFE: &[Signature] = calls! {
    execve(Path, Strings, Environment).gives(Outcome::Leaves);
    execveat(DIR, Path, Strings, Environment, flags(&files::AT)).gives(Outcome::Leaves);
    fork().gives(Outcome::Forked);
    vfork().gives(Outcome::Forked);
    clone(
        Named("child_stack", &At(1, &PTR)),
        Named("flags", &At(0, &custom(s::clone_flags))),
        If(0, libc::CLONE_PARENT_SETTID as u64, &Named("parent_tid", &ID)),
        If(0, libc::CLONE_SETTLS as u64, &Named("tls", &At(7 - CHILD_TID_AT, &PTR))),
        If(0, CHILD_TID, &Named("child_tidptr", &At(CHILD_TID_AT, &PTR)))
    ).gives(Outcome::Forked);
    clone3(In(&s::CLONE_ARGUMENTS), SIZE).gives(Outcome::Forked);
    exit(INT).gives(Outcome::Leaves);
    exit_group(INT).gives(Outcome::Leaves);
    wait4(INT, Out(&s::STATUS), flags(&c::WAIT), Out(&s::USAGE));
    waitid(choice(c::WAIT_FOR), INT, Out(&INFO), flags(&c::WAIT), Out(&s::USAGE));
};

pub const SENDING: &[Signature] = calls! {
    kill(INT, SIGNAL);
    tkill(INT, SIGNAL);
    tgkill(INT, INT, SIGNAL);
    pidfd_send_signal(FD, SIGNAL, In(&INFO), HEX);
    rt_sigqueueinfo(INT, SIGNAL, In(&INFO));
    rt_tgsigqueueinfo(INT, INT, SIGNAL, In(&INFO));
};

pub const SIGNALS: &[Signature] = calls! {
    rt_sigaction(SIGNAL, In(&ACTION), Out(&ACTION), SIZE);
    rt_sigprocmask(choice(signals::MASK_CHANGE), In(&SET), Out(&SET), SIZE);
    rt_sigpending(Out(&SET), SIZE);
    rt_sigsuspend(In(&SET), SIZE);
    rt_sigtimedwait(In(&SET), Out(&INFO), In(&TIMESPEC), SIZE);
    // It has no arguments. A tracer gives the address of the mask in the signal's frame as one.
    rt_sigreturn(In(&SAVED_MASK)).gives(Outcome::Leaves);
    sigaltstack(In(&STACK), Out(&STACK));
    signalfd(FD, In(&SET), SIZE).gives(NEW_FD);
    signalfd4(FD, In(&SET), SIZE, flags(&signals::SIGNALFD)).gives(NEW_FD);
    pause();
};

pub const CREDENTIALS: &[Signature] = calls! {
    getuid();
    geteuid();
    getgid();
    getegid();
    setuid(INT);
    setgid(INT);
    setreuid(INT, INT);
    setregid(INT, INT);
    setresuid(INT, INT, INT);
    setresgid(INT, INT, INT);
    getresuid(ID, ID, ID);
    getresgid(ID, ID, ID);
    setfsuid(INT);
    setfsgid(INT);
    getgroups(INT, Array(&structures::INT, Count::Result));
    setgroups(INT, Array(&structures::INT, Count::Argument(0)));
    capget(PTR, PTR);
    capset(PTR, PTR);
    prctl(choice(c::CONTROL), HEX, HEX, HEX, HEX).by_command(&super::commands::PRCTL);
};
