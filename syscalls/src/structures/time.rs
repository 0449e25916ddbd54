//! Times and timers.

use super::{custom, fields, nested, word};
use crate::line::field;
use crate::signature::Word::Long;
use crate::signature::{Form, Structure};

pub const TIMESPEC: Structure = fields(
    16,
    &[word("tv_sec", 0, 8, Long), word("tv_nsec", 8, 8, Long)],
);
pub const TIMEVAL: Structure = fields(
    16,
    &[word("tv_sec", 0, 8, Long), word("tv_usec", 8, 8, Long)],
);
pub const ITIMERSPEC: Structure = fields(
    32,
    &[
        nested("it_interval", 0, &TIMESPEC),
        nested("it_value", 16, &TIMESPEC),
    ],
);
pub const ITIMERVAL: Structure = fields(
    32,
    &[
        nested("it_interval", 0, &TIMEVAL),
        nested("it_value", 16, &TIMEVAL),
    ],
);

pub const TIMES: Structure = fields(
    32,
    &[
        word("tms_utime", 0, 8, Long),
        word("tms_stime", 8, 8, Long),
        word("tms_cutime", 16, 8, Long),
        word("tms_cstime", 24, 8, Long),
    ],
);

const FILE_TIME: Structure = custom(16, |line, bytes| match field(bytes, 8, 8) as i64 {
    libc::UTIME_NOW => line.push("UTIME_NOW"),
    libc::UTIME_OMIT => line.push("UTIME_OMIT"),
    _ => line.structure(&TIMESPEC, bytes),
});

pub const FILE_TIMES: Structure = Structure {
    size: 32,
    form: Form::Repeated(&FILE_TIME),
};
pub const OLD_FILE_TIMES: Structure = Structure {
    size: 32,
    form: Form::Repeated(&TIMEVAL),
};
