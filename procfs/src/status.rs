//! A thread's `status` file.

pub struct Status(String);

impl Status {
    pub fn read(tid: u32) -> Option<Self> {
        crate::text(tid, "status").map(Self)
    }

    /// The kernel escapes a name's line breaks, so no name can pass for a line.
    pub fn field(&self, key: &str) -> Option<&str> {
        let mut lines = self.0.lines();
        lines.find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
    }

    pub fn numbers(&self, key: &str) -> impl DoubleEndedIterator<Item = u32> {
        let words = self.field(key).unwrap_or_default().split_whitespace();
        words.flat_map(str::parse)
    }

    pub fn process(&self) -> Option<u32> {
        self.numbers("Tgid").next()
    }

    /// Its id in its own pid namespace.
    pub fn inner_id(&self) -> Option<u32> {
        (self.numbers("NSpid").next_back()).or_else(|| self.numbers("Pid").next())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_can_be_any_bytes() {
        let named = std::thread::spawn(|| {
            rustix::thread::set_name(c"\xff\nTgid:\t1").unwrap();
            Status::read(rustix::thread::gettid().as_raw_nonzero().get() as u32)
        });
        let status = named.join().unwrap().unwrap();
        assert_eq!(status.process(), Some(std::process::id()));
    }
}
