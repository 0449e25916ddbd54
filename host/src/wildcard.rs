//! Patterns in which `*` stands for any text.

pub fn is_pattern(text: &str) -> bool {
    text.contains('*')
}

pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((first, after)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, last) = after.rsplit_once('*').unwrap_or(("", after));
    let inner = text.strip_prefix(first).and_then(|t| t.strip_suffix(last));
    let find = |rest: &'_ str, piece: &str| rest.find(piece).map(|at| at + piece.len());
    inner.is_some_and(|inner| {
        let mut pieces = middle.split('*');
        let end = pieces.try_fold(0, |at, piece| Some(at + find(&inner[at..], piece)?));
        end.is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn stars_match_any_text() {
        for pattern in [
            "vfs_read",
            "*",
            "vfs_*",
            "*read",
            "v*_*d",
            "vfs_read*",
            "**",
        ] {
            assert!(matches(pattern, "vfs_read"), "{pattern}");
        }
        for pattern in ["vfs", "", "*rea", "vfs_r*read", "*d*d*", "*r*f*"] {
            assert!(!matches(pattern, "vfs_read"), "{pattern}");
        }
    }
}
