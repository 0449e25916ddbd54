//! Shared libraries by their short names.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sonde_stacks::file::Bytes;

use crate::arch;

/// Where libraries are on a system that keeps no cache.
pub const DIRECTORIES: [&str; 6] = [
    "/lib/*-linux-gnu",
    "/usr/lib/*-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
];

/// `libc` names `libc.so.6` and `libc-2.31.so`, but not `libcap.so.2`.
pub fn is_named(path: &Path, name: &str) -> bool {
    let rest = path
        .file_name()
        .and_then(|file| file.as_bytes().strip_prefix(name.as_bytes()));
    match rest {
        Some([] | [b'.', b's', b'o', ..] | [b'-', b'0'..=b'9', ..]) => true,
        Some([b'.', ..]) => name.contains(".so"),
        _ => false,
    }
}

/// The libraries of this name in glibc's `ld.so.cache`, in the order that its loader prefers.
pub fn in_cache(cache: &File, name: &str) -> Vec<PathBuf> {
    Bytes::map(cache)
        .ok()
        .and_then(|cache| entries(&cache, name))
        .unwrap_or_default()
}

fn entries(cache: &Bytes, name: &str) -> Option<Vec<PathBuf>> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    const HEADER: usize = 48;
    const ENTRY: usize = 24;
    let word = |bytes: &[u8], at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    // Before glibc 2.32, a table in an older format comes first.
    let start = match cache.starts_with(MAGIC) {
        true => 0,
        false => (16 + 12 * word(cache, 12)? as usize).next_multiple_of(8),
    };
    let table = cache
        .get(start..)
        .filter(|table| table.starts_with(MAGIC))?;
    let count = word(table, MAGIC.len())? as usize;
    let path = |entry: &[u8]| {
        let text = |at| {
            Some(Path::new(OsStr::from_bytes(
                cache.text_at(start + word(entry, at)? as usize)?,
            )))
        };
        (word(entry, 0)? == arch::LIBRARY_FLAGS && is_named(text(4)?, name))
            .then(|| text(8).map(Into::into))?
    };
    Some(
        table
            .get(HEADER..)?
            .chunks_exact(ENTRY)
            .take(count)
            .filter_map(path)
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_covers_only_versions() {
        let named = |file: &str, name| is_named(&Path::new("/lib").join(file), name);
        assert!(
            named("libc.so.6", "libc")
                && named("libc-2.31.so", "libc")
                && named("libz.so.1.2", "libz.so.1")
        );
        assert!(
            !named("libcap.so.2", "libc")
                && !named("libc-client.so", "libc")
                && !named("libc.a", "libc")
        );
        assert!(!named("libssl.so.30", "libssl.so.3"));
    }
}
