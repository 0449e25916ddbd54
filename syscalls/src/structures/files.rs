//! Files, descriptors and terminals.

use super::{INT, OTHERS, custom, fields, nested, word};
use crate::arch;
use crate::constants::files as c;
use crate::line::{Line, field};
use crate::signature::Word::{Choice, Custom, Flags, Int, Long, Permissions, Size, Uint};
use crate::signature::{Form, Structure};

pub const STAT: Structure = custom(arch::STAT.0, |line, bytes| {
    let mode = field(bytes, arch::STAT.1, 4);
    line.push("{st_mode=");
    file_mode(line, mode);
    if matches!(mode as u32 & libc::S_IFMT, libc::S_IFCHR | libc::S_IFBLK) {
        line.push(", st_rdev=");
        device(line, field(bytes, arch::STAT.2, 8));
    } else {
        write!(line, ", st_size={}", field(bytes, 48, 8));
    }
    line.push(", ...}");
});

pub const STATX: Structure = fields(
    48,
    &[
        word("stx_mask", 0, 4, Flags(&c::STATX)),
        word("stx_attributes", 8, 8, Flags(&c::STATX_ATTRIBUTES)),
        word("stx_mode", 28, 2, Custom(file_mode)),
        word("stx_size", 40, 8, Size),
        OTHERS,
    ],
);

const FILE_SYSTEM_ID: Structure = custom(8, |line, bytes| {
    line.push("{val=[");
    line.hex(field(bytes, 0, 4));
    line.push(", ");
    line.hex(field(bytes, 4, 4));
    line.push("]}");
});

pub const STATFS: Structure = fields(
    88,
    &[
        word("f_type", 0, 8, Choice(c::FILE_SYSTEMS)),
        word("f_bsize", 8, 8, Size),
        word("f_blocks", 16, 8, Size),
        word("f_bfree", 24, 8, Size),
        word("f_bavail", 32, 8, Size),
        word("f_files", 40, 8, Size),
        word("f_ffree", 48, 8, Size),
        nested("f_fsid", 56, &FILE_SYSTEM_ID),
        word("f_namelen", 64, 8, Size),
        word("f_frsize", 72, 8, Size),
        word("f_flags", 80, 8, Flags(&c::MOUNTED)),
    ],
);

pub const OPEN_HOW: Structure = fields(
    24,
    &[
        word("flags", 0, 8, Flags(&c::OPEN)),
        word("mode", 8, 8, Permissions),
        word("resolve", 16, 8, Flags(&c::RESOLVE)),
    ],
);

pub const LOCK: Structure = fields(
    24,
    &[
        word("l_type", 0, 2, Choice(c::LOCK_TYPE)),
        word("l_whence", 2, 2, Choice(c::WHENCE)),
        word("l_start", 8, 8, Long),
        word("l_len", 16, 8, Long),
    ],
);

pub const DESCRIPTOR_PAIR: Structure = Structure {
    size: 8,
    form: Form::Repeated(&INT),
};

pub const POLL: Structure = custom(8, |line, bytes| {
    let descriptor = field(bytes, 0, 4) as i32;
    write!(line, "{{fd={descriptor}");
    if descriptor >= 0 {
        line.push(", events=");
        line.flags(&c::POLL, field(bytes, 4, 2));
    }
    line.push("}");
});

pub const EPOLL_EVENT: Structure = fields(
    arch::EPOLL_EVENT,
    &[
        word("events", 0, 4, Flags(&c::EPOLL)),
        word(
            "data",
            arch::EPOLL_EVENT - 8,
            8,
            crate::signature::Word::Hex,
        ),
    ],
);

pub const WINDOW_SIZE: Structure = fields(
    8,
    &[
        word("ws_row", 0, 2, Uint),
        word("ws_col", 2, 2, Uint),
        word("ws_xpixel", 4, 2, Int),
        word("ws_ypixel", 6, 2, Int),
    ],
);

pub const TERMINAL: Structure = fields(
    16,
    &[
        word("c_iflag", 0, 4, Flags(&c::TERMINAL_INPUT)),
        word("c_oflag", 4, 4, Custom(terminal_output)),
        word("c_cflag", 8, 4, Flags(&c::TERMINAL_CONTROL)),
        word("c_lflag", 12, 4, Flags(&c::TERMINAL_LOCAL)),
        OTHERS,
    ],
);

/// Each delay is a choice of its own, in these bits.
fn terminal_output(line: &mut Line, flags: u64) {
    const DELAYS: [(&str, u64); 6] = [
        ("NL", 0x100),
        ("CR", 0x600),
        ("TAB", 0x1800),
        ("BS", 0x2000),
        ("VT", 0x4000),
        ("FF", 0x8000),
    ];
    for (name, mask) in DELAYS {
        write!(line, "{name}{}|", (flags & mask) >> mask.trailing_zeros());
    }
    line.flags(&c::TERMINAL_OUTPUT, flags & !0xff00);
}

pub fn file_mode(line: &mut Line, mode: u64) {
    if mode & 0o177_000 != 0 {
        line.flags(&c::FILE_TYPE, mode & 0o177_000);
        line.push("|");
    }
    line.word(Permissions, mode & 0o777);
}

pub fn device(line: &mut Line, device: u64) {
    line.push("makedev(");
    line.hex(libc::major(device).into());
    line.push(", ");
    line.hex(libc::minor(device).into());
    line.push(")");
}
