//! `/tmp/perf-PID.map`: the names of code that a runtime compiled, one `START SIZE NAME` a line.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// The rest of a longer file is ignored, and so is what would take more memory.
const LONGEST_FILE: u64 = 256 << 20;
const MOST_BYTES: usize = 256 << 20;
const BYTES_PER_FUNCTION: usize = 96;
const CHUNK: usize = 64 << 10;

pub struct PerfMap {
    file: Arc<File>,
    /// How much of the file has been read. Runtimes only append.
    read: u64,
    /// The end and the name of each function, by its start.
    functions: BTreeMap<u64, (u64, Box<str>)>,
    bytes: usize,
}

impl PerfMap {
    pub fn new(file: Arc<File>) -> Self {
        Self {
            file,
            read: 0,
            functions: BTreeMap::new(),
            bytes: 0,
        }
    }

    /// The name and the start of the function that was last put at an address.
    pub fn find(&self, address: u64) -> Option<(&str, u64)> {
        let (start, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some((name, *start))
    }

    pub fn memory(&self) -> usize {
        self.bytes
    }

    /// Reads what has been added, and says whether anything was.
    pub fn catch_up(&mut self) -> bool {
        let before = self.read;
        let length = self
            .file
            .metadata()
            .map_or(0, |file| file.len().min(LONGEST_FILE));
        while self.read < length && self.bytes < MOST_BYTES {
            let mut chunk = vec![0; CHUNK];
            let filled = self.file.read_at(&mut chunk, self.read).unwrap_or(0);
            // No runtime writes zeros, and a hole is made of them.
            if chunk.starts_with(&[0; 8]) {
                break;
            }
            // A line is not read until it is finished, but one that fills the chunk is skipped.
            let last = memchr::memrchr(b'\n', &chunk[..filled]);
            let Some(last) = last.or((filled == CHUNK).then_some(CHUNK - 1)) else {
                break;
            };
            for line in String::from_utf8_lossy(&chunk[..last]).lines() {
                self.add(line);
            }
            self.read += last as u64 + 1;
        }
        self.read > before
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        let (start, rest) = line.split_once(' ')?;
        let (size, name) = rest.split_once(' ')?;
        let start = number(start)?;
        let end = start.checked_add(number(size).filter(|&size| size > 0)?)?;
        while let Some((&old, &(old_end, _))) = self.functions.range(..end).next_back()
            && old_end > start
        {
            let (_, old_name) = self.functions.remove(&old)?;
            self.bytes -= BYTES_PER_FUNCTION + old_name.len();
        }
        let name = name.trim();
        self.bytes += BYTES_PER_FUNCTION + name.len();
        self.functions.insert(start, (end, name.into()));
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn follows_a_growing_file_in_which_later_lines_win() {
        let file = Arc::new(tempfile::tempfile().unwrap());
        let mut map = PerfMap::new(file.clone());
        (&*file)
            .write_all(b"1000 100 old name\r\njunk\n0x2000 0x10 other\n1080 10 ne")
            .unwrap();
        assert!(map.catch_up());
        assert_eq!(map.find(0x1084), Some(("old name", 0x1000)));
        (&*file).write_all(b"w\n").unwrap();
        assert!(map.catch_up());
        assert_eq!(map.find(0x1084), Some(("new", 0x1080)));
        assert_eq!(map.find(0x200f), Some(("other", 0x2000)));
        assert_eq!(map.find(0x2010), None);
    }
}
