//! A thread's `stat` and `schedstat` files.

use std::fs;

use crate::{read, text};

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
    /// Clock ticks from boot to its start.
    pub started: u64,
}

impl Stat {
    pub fn read(tid: u32) -> Option<Self> {
        Self::parse(&read(tid, "stat")?)
    }

    /// With the sums of all its threads, the dead ones too.
    pub fn of_process(pid: u32) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        const FORKED_WITHOUT_EXEC: u64 = 0x40;
        // The name can hold any bytes.
        let start = line.iter().position(|&byte| byte == b'(')?;
        let end = line.iter().rposition(|&byte| byte == b')')?;
        let fields = Vec::from_iter(str::from_utf8(&line[end + 1..]).ok()?.split_whitespace());
        // By the numbers in proc(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
        let time = |user| {
            field(user)?
                .checked_add(field(user + 1)?)?
                .checked_mul(tick)
        };
        Some(Self {
            name: line.get(start + 1..end)?.into(),
            state: fields.first()?.chars().next()?,
            parent: field(4)? as u32,
            has_called_exec: field(9)? & FORKED_WITHOUT_EXEC == 0,
            cpu_time: time(14)?,
            children_cpu_time: time(16)?,
            layout: [field(26)?, field(27)?, field(28)?],
            cpu: field(39)? as u32,
            started: field(22)?,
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
