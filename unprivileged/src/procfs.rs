//! What /proc tells a process's owner about its threads.

use std::fs::{self, File};
use std::io::Read;

use sonde_stacks::unwind::Registers;

/// One of a thread's files. `/proc/TID/stat` would give the sums of its process.
pub fn read(tid: u32, file: &str) -> Option<Vec<u8>> {
    // One call reads any of them whole, and `fs::read` makes three more.
    let mut file = File::open(format!("/proc/{tid}/task/{tid}/{file}")).ok()?;
    let mut bytes = vec![0; 4096];
    let length = file.read(&mut bytes).ok()?;
    bytes.truncate(length);
    if length == 4096 {
        file.read_to_end(&mut bytes).ok()?;
    }
    Some(bytes)
}

pub fn text(tid: u32, file: &str) -> Option<String> {
    read(tid, file).map(|bytes| String::from_utf8_lossy(&bytes).into())
}

/// The first number on a line of the `status` file.
pub fn status_number(tid: u32, key: &str) -> Option<u32> {
    let status = text(tid, "status")?;
    let mut lines = status.lines();
    let line = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    line.split_whitespace().next()?.parse().ok()
}

pub fn threads(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"));
    let entries = entries.into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// Whether it runs a program, and the kernel counts us as its owner.
pub fn is_open_to_us(pid: u32) -> bool {
    let is_open = |tid| fs::read_link(format!("/proc/{tid}/exe")).is_ok();
    is_open(pid) || threads(pid).into_iter().take(2).any(is_open)
}

/// The kernel function that a thread sleeps in, or nothing.
pub fn wait_channel(tid: u32) -> String {
    text(tid, "wchan")
        .filter(|name| name != "0")
        .unwrap_or_default()
}

/// It changes whenever a thread or a process is made.
pub fn newest_id() -> Option<u32> {
    let text = fs::read_to_string("/proc/loadavg").ok()?;
    text.split_whitespace().last()?.parse().ok()
}

#[derive(Debug, Clone, Default)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub name: Vec<u8>,
    pub process_name: Vec<u8>,
}

impl Thread {
    pub fn read(pid: u32, tid: u32) -> Self {
        let name = |tid| {
            let mut name = read(tid, "comm").unwrap_or_default();
            name.pop();
            name
        };
        Self {
            pid,
            tid,
            name: name(tid),
            process_name: name(pid),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stat {
    pub name: Vec<u8>,
    /// `R`, `S`, `D` and so on.
    pub state: char,
    pub parent: u32,
    pub has_called_exec: bool,
    /// Nanoseconds, counted in clock ticks.
    pub cpu_time: u64,
    /// The same, of the children that it has waited for.
    pub children_cpu_time: u64,
    /// Where the program's code and first stack are, which exec changes.
    pub layout: [u64; 3],
    pub cpu: u32,
}

impl Stat {
    pub fn read(tid: u32) -> Option<Self> {
        Self::parse(&read(tid, "stat")?)
    }

    /// With the sums of all its threads, the dead ones too.
    pub fn of_process(pid: u32) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(line: &[u8]) -> Option<Self> {
        const FORKED_WITHOUT_EXEC: u64 = 0x40;
        // The name can hold any bytes.
        let start = line.iter().position(|&byte| byte == b'(')?;
        let end = line.iter().rposition(|&byte| byte == b')')?;
        let fields = Vec::from_iter(str::from_utf8(&line[end + 1..]).ok()?.split_whitespace());
        // By the numbers in proc(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
        Some(Self {
            name: line.get(start + 1..end)?.into(),
            state: fields.first()?.chars().next()?,
            parent: field(4)? as u32,
            has_called_exec: field(9)? & FORKED_WITHOUT_EXEC == 0,
            cpu_time: (field(14)? + field(15)?) * tick,
            children_cpu_time: (field(16)? + field(17)?) * tick,
            layout: [field(26)?, field(27)?, field(28)?],
            cpu: field(39)? as u32,
        })
    }

    pub fn has_exited(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }
}

/// The scheduler's account of a thread.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// Nanoseconds on a CPU.
    pub running: u64,
    /// Nanoseconds in a queue for one.
    pub queued: u64,
    /// How often it has been put on one. 0 if the kernel does not count.
    pub turns: u64,
}

impl Usage {
    pub fn read(tid: u32) -> Option<Self> {
        let exact = || {
            let text = text(tid, "schedstat")?;
            let mut numbers = text.split_whitespace().map(|word| word.parse().ok());
            Some(Self {
                running: numbers.next()??,
                queued: numbers.next()??,
                turns: numbers.next()?.filter(|&turns| turns > 0)?,
            })
        };
        exact().or_else(|| {
            Some(Self {
                running: Stat::read(tid)?.cpu_time,
                ..Self::default()
            })
        })
    }
}

/// Where a thread that is not runnable entered the kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Blocked {
    /// The system call's number and arguments, unless it was a fault or an interrupt.
    pub call: Option<(i64, [u64; 6])>,
    pub sp: u64,
    pub ip: u64,
}

impl Blocked {
    pub fn read(tid: u32) -> Option<Self> {
        let text = text(tid, "syscall")?;
        let (number, rest) = text.split_once(' ')?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let words: Vec<_> = rest.split_whitespace().map(hex).collect::<Option<_>>()?;
        let (arguments, &[sp, ip]) = words.split_last_chunk()?;
        let call = number.parse().ok().zip(arguments.try_into().ok());
        Some(Self { call, sp, ip })
    }

    pub fn registers(&self, frame_pointer: Option<u64>) -> Registers {
        Registers::new(self.ip, self.sp, frame_pointer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_can_look_like_the_fields_after_it() {
        let numbers = Vec::from_iter((4..53).map(|field| field.to_string())).join(" ");
        let stat = Stat::parse(format!("7 (a) Z 1 (\n) S {numbers}\n").as_bytes()).unwrap();
        assert_eq!(stat.name, b"a) Z 1 (\n");
        assert_eq!((stat.state, stat.parent, stat.cpu), ('S', 4, 39));
        assert_eq!(Stat::parse(b") 7 ("), None);
    }
}
