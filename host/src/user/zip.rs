//! Libraries that are mapped straight from a ZIP archive, as Android does.

/// The offset and size of a member, which must be stored as it is.
pub fn find_member(archive: &[u8], name: &str) -> Result<(u64, u64), &'static str> {
    match search(archive, name.as_bytes()) {
        Some((0, offset, size)) => Ok((offset as u64, size as u64)),
        Some(_) => Err("is compressed, so no process runs it from the archive"),
        None => Err("is not in a ZIP archive of that name"),
    }
}

/// The member's method of compression, offset and size. The layouts are those of PKWARE's APPNOTE.
fn search(archive: &[u8], name: &[u8]) -> Option<(usize, usize, usize)> {
    let number = |at: usize, bytes: usize| {
        let digits = archive.get(at..)?.get(..bytes)?.iter().rev();
        Some(digits.fold(0, |number, byte| number << 8 | usize::from(*byte)))
    };
    // The last record may be followed by a comment of up to 64 KiB.
    let mut starts = (0..archive.len()).rev().take(22 + 0xffff);
    let end = starts.find(|at| archive[*at..].starts_with(b"PK\x05\x06"))?;
    let mut entry = number(end + 16, 4)?;
    while archive.get(entry..)?.starts_with(b"PK\x01\x02") {
        let name_length = number(entry + 28, 2)?;
        if archive.get(entry + 46..)?.get(..name_length)? == name {
            let header = number(entry + 42, 4)?;
            let offset = header + 30 + number(header + 26, 2)? + number(header + 28, 2)?;
            return Some((number(entry + 10, 2)?, offset, number(entry + 20, 4)?));
        }
        entry += 46 + name_length + number(entry + 30, 2)? + number(entry + 32, 2)?;
    }
    None
}
