//! Calls on sockets.

use super::short::*;
use crate::constants::network as c;
use crate::structures::files::DESCRIPTOR_PAIR;
use crate::structures::time::TIMESPEC;
use crate::structures::{self, network as s};

const LENGTH: Argument = InOut(&structures::INT);
const HOW: Argument = flags(&c::MESSAGE);

pub const CALLS: &[Signature] = calls! {
    socket(choice(c::FAMILY), flags(&c::TYPE), custom(s::protocol)).gives(NEW_FD);
    socketpair(choice(c::FAMILY), flags(&c::TYPE), custom(s::protocol), Out(&DESCRIPTOR_PAIR));
    bind(FD, Address(2), INT);
    connect(FD, Address(2), INT);
    listen(FD, INT);
    accept(FD, FilledAddress(2), LENGTH).gives(NEW_FD);
    accept4(FD, FilledAddress(2), LENGTH, flags(&c::TYPE)).gives(NEW_FD);
    getsockname(FD, FilledAddress(2), LENGTH);
    getpeername(FD, FilledAddress(2), LENGTH);
    sendto(FD, Bytes(2), SIZE, HOW, Address(5), INT);
    recvfrom(FD, FilledBytes, SIZE, HOW, FilledAddress(5), LENGTH);
    sendmsg(FD, Message(false), HOW);
    recvmsg(FD, Message(true), HOW);
    sendmmsg(FD, PTR, UINT, HOW);
    recvmmsg(FD, PTR, UINT, HOW, Before(&TIMESPEC));
    shutdown(FD, choice(c::SHUTDOWN));
    setsockopt(FD, choice(c::LEVEL), custom(s::option_name), Option(4), INT);
    getsockopt(FD, choice(c::LEVEL), custom(s::option_name), FilledOption(4), LENGTH);
};
