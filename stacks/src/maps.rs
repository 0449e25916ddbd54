//! The mappings of a process, as /proc lists them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MapsEntry {
    pub start: u64,
    pub end: u64,
    pub readable: bool,
    pub executable: bool,
    pub file_offset: u64,
    /// Major and minor.
    pub device: (u32, u32),
    /// 0 unless a file is mapped.
    pub inode: u64,
    /// A path, a name such as `[vdso]`, or nothing.
    pub path: PathBuf,
    pub deleted: bool,
}

pub fn read(pid: u32) -> io::Result<Vec<MapsEntry>> {
    let mut text = fs::read(format!("/proc/{pid}/maps"))?;
    if text.is_empty() {
        // The first thread may have exited and left the others running.
        let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
        let mut texts = threads.filter_map(|thread| fs::read(thread.path().join("maps")).ok());
        text = texts.find(|text| !text.is_empty()).unwrap_or_default();
    }
    Ok(parse(&text))
}

pub fn read_own() -> io::Result<Vec<MapsEntry>> {
    Ok(parse(&fs::read("/proc/self/maps")?))
}

pub(crate) fn parse(text: &[u8]) -> Vec<MapsEntry> {
    text.split(|&byte| byte == b'\n')
        .filter_map(parse_line)
        .collect()
}

fn parse_line(line: &[u8]) -> Option<MapsEntry> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let permissions = field()?;
    let file_offset = hex(field()?)?;
    let (major, minor) = field()?.split_once(':')?;
    let inode = field()?.parse().ok()?;
    let (path, deleted) = parse_path(fields.next().unwrap_or_default().trim_ascii_start());
    Some(MapsEntry {
        start: hex(start)?,
        end: hex(end)?,
        readable: permissions.contains('r'),
        executable: permissions.contains('x'),
        file_offset,
        device: (hex(major)? as u32, hex(minor)? as u32),
        inode,
        path,
        deleted,
    })
}

/// A mapping's name from the kernel, and whether it was marked as deleted.
pub(crate) fn parse_path(name: &[u8]) -> (PathBuf, bool) {
    let kept = name.strip_suffix(b" (deleted)");
    (
        OsStr::from_bytes(kept.unwrap_or(name)).into(),
        kept.is_some(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_names_with_spaces_and_without() {
        let line = b"7f00-7f80 r-xp 00026000 fe:01 42      /a b/c.so (deleted)";
        let entry = parse_line(line).unwrap();
        assert_eq!(
            (entry.start, entry.end, entry.file_offset),
            (0x7f00, 0x7f80, 0x26000)
        );
        assert_eq!((entry.device, entry.inode), ((0xfe, 1), 42));
        assert!(entry.executable && entry.deleted);
        assert_eq!(entry.path, PathBuf::from("/a b/c.so"));
        assert_eq!(
            parse_line(b"1-2 rw-p 00000000 00:00 0 ").unwrap().path,
            PathBuf::new()
        );
    }
}
