//! The calls in which one argument decides what the others are.

use super::short::*;
use crate::constants::{files as c, memory, process};
use crate::line::{Line, name_in};
use crate::signature::Commands;
use crate::structures::time::TIMESPEC;
use crate::structures::{self, files as s};

const COMMAND: Argument = custom(|line, command| name_command(line, &FCNTL, command));

pub static FCNTL: Commands = Commands {
    argument: 1,
    mask: u32::MAX,
    cases: commands! {
        F_DUPFD(FD, COMMAND, INT).gives(NEW_FD);
        F_DUPFD_CLOEXEC(FD, COMMAND, INT).gives(NEW_FD);
        F_GETFD(FD, COMMAND).gives(Outcome::Flags(&c::DESCRIPTOR));
        F_SETFD(FD, COMMAND, flags(&c::DESCRIPTOR));
        F_GETFL(FD, COMMAND).gives(Outcome::Flags(&c::OPEN));
        F_SETFL(FD, COMMAND, flags(&c::OPEN));
        F_GETLK(FD, COMMAND, Out(&s::LOCK));
        F_SETLK(FD, COMMAND, In(&s::LOCK));
        F_SETLKW(FD, COMMAND, In(&s::LOCK));
        F_OFD_GETLK(FD, COMMAND, Out(&s::LOCK));
        F_OFD_SETLK(FD, COMMAND, In(&s::LOCK));
        F_OFD_SETLKW(FD, COMMAND, In(&s::LOCK));
        F_GETOWN(FD, COMMAND);
        F_SETOWN(FD, COMMAND, INT);
        F_GETPIPE_SZ(FD, COMMAND);
        F_SETPIPE_SZ(FD, COMMAND, INT);
        F_ADD_SEALS(FD, COMMAND, flags(&c::SEALS));
        F_GET_SEALS(FD, COMMAND).gives(Outcome::Flags(&c::SEALS));
    },
};

const REQUEST: Argument = custom(|line, request| name_command(line, &IOCTL, request));

pub static IOCTL: Commands = Commands {
    argument: 1,
    mask: u32::MAX,
    cases: commands! {
        TCGETS(FD, REQUEST, Out(&s::TERMINAL));
        TCSETS(FD, REQUEST, In(&s::TERMINAL));
        TCSETSW(FD, REQUEST, In(&s::TERMINAL));
        TCSETSF(FD, REQUEST, In(&s::TERMINAL));
        TCGETS2(FD, REQUEST, Out(&s::TERMINAL));
        TCSETS2(FD, REQUEST, In(&s::TERMINAL));
        TCSETSW2(FD, REQUEST, In(&s::TERMINAL));
        TCFLSH(FD, REQUEST, choice(c::FLUSH));
        TIOCGWINSZ(FD, REQUEST, Out(&s::WINDOW_SIZE));
        TIOCSWINSZ(FD, REQUEST, In(&s::WINDOW_SIZE));
        TIOCGPGRP(FD, REQUEST, Out(&structures::INT));
        TIOCSPGRP(FD, REQUEST, In(&structures::INT));
        TIOCSCTTY(FD, REQUEST, INT);
        TIOCNOTTY(FD, REQUEST);
        TIOCOUTQ(FD, REQUEST, Out(&structures::INT));
        TIOCGPTN(FD, REQUEST, Out(&structures::INT));
        TIOCSPTLCK(FD, REQUEST, In(&structures::INT));
        TIOCGPTPEER(FD, REQUEST, HEX).gives(NEW_FD);
        FIONREAD(FD, REQUEST, Out(&structures::INT));
        FIONBIO(FD, REQUEST, In(&structures::INT));
        FIOASYNC(FD, REQUEST, In(&structures::INT));
        FIOCLEX(FD, REQUEST);
        FIONCLEX(FD, REQUEST);
        FICLONE = 0x4004_9409(FD, REQUEST, FD);
        FS_IOC_GETFLAGS(FD, REQUEST, Out(&structures::INT));
        FS_IOC_FIEMAP = 0xc020_660b(FD, REQUEST, PTR);
        BLKGETSIZE64 = 0x8008_1272(FD, REQUEST, Out(&structures::LONG));
        BLKSSZGET(FD, REQUEST, Out(&structures::INT));
        SIOCGIFNAME(FD, REQUEST, PTR);
        SIOCGIFCONF(FD, REQUEST, PTR);
        SIOCGIFFLAGS(FD, REQUEST, PTR);
        SIOCGIFINDEX(FD, REQUEST, PTR);
        SIOCETHTOOL(FD, REQUEST, PTR);
    },
};

const OPERATION: Argument = custom(futex_operation);
const TIMEOUT: Argument = In(&TIMESPEC);
const BITSET: Argument = flags(&memory::FUTEX_BITSET);

pub static FUTEX: Commands = Commands {
    argument: 1,
    mask: 0x7f,
    cases: commands! {
        FUTEX_WAIT(PTR, OPERATION, UINT, TIMEOUT);
        FUTEX_WAKE(PTR, OPERATION, UINT);
        FUTEX_REQUEUE(PTR, OPERATION, UINT, UINT, PTR);
        FUTEX_CMP_REQUEUE(PTR, OPERATION, UINT, UINT, PTR, UINT);
        FUTEX_WAKE_OP(PTR, OPERATION, UINT, UINT, PTR, HEX);
        FUTEX_LOCK_PI(PTR, OPERATION, Hidden, TIMEOUT);
        FUTEX_LOCK_PI2(PTR, OPERATION, Hidden, TIMEOUT);
        FUTEX_UNLOCK_PI(PTR, OPERATION);
        FUTEX_TRYLOCK_PI(PTR, OPERATION);
        FUTEX_WAIT_BITSET(PTR, OPERATION, UINT, TIMEOUT, Hidden, BITSET);
        FUTEX_WAKE_BITSET(PTR, OPERATION, UINT, Hidden, Hidden, BITSET);
        FUTEX_WAIT_REQUEUE_PI(PTR, OPERATION, UINT, TIMEOUT, PTR);
        FUTEX_CMP_REQUEUE_PI(PTR, OPERATION, UINT, UINT, PTR, UINT);
    },
};

const OPTION: Argument = choice(process::CONTROL);

pub static PRCTL: Commands = Commands {
    argument: 0,
    mask: u32::MAX,
    cases: commands! {
        PR_SET_NAME(OPTION, Text);
        PR_GET_NAME(OPTION, FilledPath);
        PR_SET_PDEATHSIG(OPTION, SIGNAL);
        PR_GET_DUMPABLE(OPTION);
        PR_SET_DUMPABLE(OPTION, INT);
        PR_CAPBSET_READ(OPTION, INT);
        PR_SET_TIMERSLACK(OPTION, SIZE);
        PR_SET_CHILD_SUBREAPER(OPTION, INT);
        PR_SET_NO_NEW_PRIVS(OPTION, INT, HEX, HEX, HEX);
    },
};

fn name_command(line: &mut Line, commands: &Commands, command: u64) {
    let case = commands
        .cases
        .iter()
        .find(|(value, _)| *value == command as u32);
    line.push(case.map_or("", |(_, form)| form.name));
}

/// A request with no name, by its parts.
pub fn ioctl_request(line: &mut Line, request: u64) {
    let direction = [
        "_IOC_NONE",
        "_IOC_WRITE",
        "_IOC_READ",
        "_IOC_READ|_IOC_WRITE",
    ][(request >> 30 & 3) as usize];
    write!(line, "_IOC({direction}");
    for part in [request >> 8 & 0xff, request & 0xff, request >> 16 & 0x3fff] {
        line.push(", ");
        line.hex(part);
    }
    line.push(")");
}

pub fn futex_operation(line: &mut Line, operation: u64) {
    let Some(name) = name_in(memory::FUTEX_OPERATION, operation & 0x7f) else {
        return line.hex(operation);
    };
    line.push(name);
    for (bit, suffix) in [
        (libc::FUTEX_PRIVATE_FLAG, "_PRIVATE"),
        (libc::FUTEX_CLOCK_REALTIME, "|FUTEX_CLOCK_REALTIME"),
    ] {
        if operation as i32 & bit != 0 {
            line.push(suffix);
        }
    }
}
