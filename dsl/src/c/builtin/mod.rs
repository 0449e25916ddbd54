//! What a C compiler and the usual headers would have provided.
//!
//! The tables are text that is searched when a name is wanted, so they cost nothing at start-up.
//! An entry is `NAME=body` or `NAME(parameters)=body`, with no spaces in it. Constants that the
//! kernel has as enums, such as TCP states and most of `IPPROTO_*`, come from BTF instead.

mod types;

use std::sync::Arc;

use super::macros::Macro;
pub use types::{arithmetic_type, is_type_word, typedef};

const COMPILER: &str = include_str!("compiler.txt");
const COMMON: &str = include_str!("common.txt");
const NETWORK: &str = include_str!("network.txt");
const KERNEL: &str = include_str!("kernel.txt");

/// Predefined macros, then constants, that differ between architectures.
const ARCHITECTURE: (&str, &str) = if cfg!(target_arch = "aarch64") {
    (
        " __aarch64__=1 __TARGET_ARCH_arm64=1 ",
        " O_DIRECTORY=0x4000 O_NOFOLLOW=0x8000 O_DIRECT=0x10000 O_TMPFILE=0x404000 CONFIG_ARM64=1 ",
    )
} else {
    (
        " __x86_64__=1 __x86_64=1 __amd64__=1 __TARGET_ARCH_x86=1 ",
        " O_DIRECT=0x4000 O_DIRECTORY=0x10000 O_NOFOLLOW=0x20000 O_TMPFILE=0x410000 MAP_32BIT=0x40 \
         PAGE_SHIFT=12 PAGE_SIZE=4096 PAGE_MASK=(~4095) CONFIG_X86=1 CONFIG_X86_64=1 ",
    )
};

pub const CONSTANTS: [&str; 4] = [COMMON, NETWORK, KERNEL, ARCHITECTURE.1];

/// A macro that needs no header.
pub fn predefined(name: &str, kernel: (u32, u32, u32)) -> Option<Arc<Macro>> {
    match name {
        "LINUX_VERSION_CODE" => {
            let code = (kernel.0 << 16) + (kernel.1 << 8) + kernel.2.min(255);
            Macro::from_text(&code.to_string())
        }
        "BPFTRACE_HAVE_BTF" => Macro::from_text("1"),
        "KERNEL_VERSION" => Macro::from_text("(a,b,c) (((a)<<16)+((b)<<8)+((c)>255?255:(c)))"),
        _ if name.starts_with('_') => search(name, &[COMPILER, ARCHITECTURE.0]),
        _ => None,
    }
}

pub fn constant(name: &str) -> Option<Arc<Macro>> {
    can_borrow(name).then(|| search(name, &CONSTANTS))?
}

fn search(name: &str, tables: &[&str]) -> Option<Arc<Macro>> {
    let finder = memchr::memmem::Finder::new(name);
    tables.iter().find_map(|table| {
        finder.find_iter(table.as_bytes()).find_map(|at| {
            let rest = table[at + name.len()..].split_whitespace().next()?;
            let (parameters, body) = rest.split_once('=')?;
            let whole = table[..at].ends_with([' ', '\n'])
                && table[at + name.len()..].starts_with(['=', '(']);
            whole.then(|| Macro::from_text(&format!("{parameters} {body}")))?
        })
    })
}

/// Whether a macro of a header that the script did not quite ask for may be shown to it. One in
/// lower case could hide a field or a function, and `HZ` in user space is not the kernel's.
pub fn can_borrow(name: &str) -> bool {
    name.bytes().any(|byte| byte.is_ascii_uppercase()) && name != "HZ"
}

/// A header that needs no file.
#[derive(Debug, Clone, Copy, Default)]
pub struct Header {
    pub text: &'static str,
    /// It makes the common constants visible.
    pub has_constants: bool,
    pub has_syscalls: bool,
    /// It has types that are not the kernel's, so the system's own file is better.
    pub is_stand_in: bool,
}

const KERNEL_DIRECTORIES: &str = "acpi asm asm-generic crypto drm generated kvm linux media net \
    rdma scsi sound trace uapi xen";

/// In a directory that the kernel has too.
const LIBC_NETWORK: &str = "net/if.h net/ethernet.h net/if_arp.h net/if_packet.h";

const LIBC: &str = "arpa/inet.h errno.h fcntl.h netinet/in.h string.h sys/errno.h sys/fcntl.h \
    sys/mman.h sys/socket.h sys/stat.h sys/types.h sys/uio.h sys/un.h vmlinux.h";

const LIBC_STAND_INS: &str = "limits.h netinet/ip.h netinet/tcp.h netinet/udp.h poll.h sched.h \
    signal.h stdio.h stdlib.h sys/epoll.h sys/ioctl.h sys/param.h sys/resource.h sys/time.h \
    sys/wait.h sys/xattr.h time.h";

const COMPILER_HEADERS: &str = "float.h inttypes.h stdalign.h stdarg.h stdbool.h stddef.h stdint.h";

pub fn header(name: &str) -> Option<Header> {
    let among = |list: &str, name| list.split(' ').any(|listed| listed == name);
    let (directory, file) = name.rsplit_once('/').unwrap_or(("", name));
    let top = directory.split('/').next().unwrap_or_default();
    let is_stand_in = among(LIBC_STAND_INS, name) || among(LIBC_NETWORK, name);
    let is_kernel = among(KERNEL_DIRECTORIES, top) && name.ends_with(".h");
    let has_syscalls = matches!(file, "syscall.h" | "unistd.h" | "unistd_64.h")
        && (is_kernel || matches!(directory, "" | "sys"));
    let has_constants = is_kernel || is_stand_in || has_syscalls || among(LIBC, name);
    let text = match name {
        "stddef.h" | "stdarg.h" | "stdalign.h" | "stdbool.h" => include_str!("stddef.h"),
        "stdint.h" | "inttypes.h" => include_str!("stdint.h"),
        "sys/types.h" | "sys/stat.h" | "sys/socket.h" | "netinet/in.h" | "arpa/inet.h"
        | "time.h" | "sys/time.h" => include_str!("libc.h"),
        "net/sock.h" | "net/inet_sock.h" | "net/tcp.h" | "linux/tcp.h" | "linux/in6.h" => {
            include_str!("sock.h")
        }
        _ => "",
    };
    (has_constants || among(COMPILER_HEADERS, name)).then_some(Header {
        text,
        has_constants,
        has_syscalls,
        is_stand_in,
    })
}

/// The name under which the system may have the public part of this kernel header.
pub fn public_kernel_header(name: &str) -> Option<&str> {
    let name = name.strip_prefix("uapi/").unwrap_or(name);
    let public = ["linux/", "asm/", "asm-generic/"]
        .iter()
        .any(|top| name.starts_with(top));
    // That one describes the kernel that the headers came from.
    (public && name != "linux/version.h").then_some(name)
}
