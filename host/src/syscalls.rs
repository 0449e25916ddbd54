//! This architecture's system calls.

use std::sync::LazyLock;

use crate::arch;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Syscall {
    pub number: u32,
    /// As programs know it: `stat`.
    pub name: &'static str,
    /// As the kernel's tracepoints know it: `newstat`.
    pub event: &'static str,
}

/// By number.
pub fn all() -> &'static [Syscall] {
    static TABLE: LazyLock<Vec<Syscall>> =
        LazyLock::new(|| arch::SYSCALLS.lines().filter_map(parse).collect());
    &TABLE
}

/// Perf's numbers for `raw_syscalls:sys_enter` and `raw_syscalls:sys_exit`.
pub fn common_events() -> Option<[u64; 2]> {
    let tracefs = crate::kernel::tracefs::Tracefs::open().ok()?;
    let id = |end| {
        tracefs
            .read(&format!("events/raw_syscalls/sys_{end}/id"))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    Some([id("enter")?, id("exit")?])
}

fn parse(line: &'static str) -> Option<Syscall> {
    let mut words = line.split(' ');
    let number = words.next()?.parse().ok()?;
    let name = words.next()?;
    Some(Syscall {
        number,
        name,
        event: words.next().unwrap_or(name),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn agrees_with_the_c_library() {
        let number = |name| super::all().iter().find(|s| s.name == name).unwrap().number;
        assert_eq!(i64::from(number("openat")), libc::SYS_openat);
        assert_eq!(i64::from(number("clone3")), libc::SYS_clone3);
        assert!(super::all().is_sorted_by(|a, b| a.number < b.number));
    }
}
