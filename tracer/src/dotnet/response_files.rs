//! `@FILE` on a command line stands for the words in that file.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use crate::log::reason;

const MOST_BYTES: u64 = 1 << 20;
const MOST_FILES: usize = 64;

/// What follows `--` belongs to another command, and is left alone.
pub fn expand(words: &[OsString]) -> Result<Vec<OsString>> {
    let mut words = words.to_vec();
    let (mut index, mut files) = (1, 0);
    while let Some(word) = words.get(index).filter(|word| *word != "--") {
        let Some(path @ [_, ..]) = word.as_bytes().strip_prefix(b"@") else {
            index += 1;
            continue;
        };
        let path = Path::new(OsStr::from_bytes(path));
        files += 1;
        ensure!(
            files <= MOST_FILES,
            "there are over {MOST_FILES} response files: does {} name itself?",
            path.display()
        );
        let inner = read(path).with_context(|| format!("response file {}", path.display()))?;
        words.splice(index..=index, inner);
    }
    Ok(words)
}

fn read(path: &Path) -> Result<Vec<OsString>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| anyhow!(reason(error)))?;
    ensure!(bytes.len() as u64 <= MOST_BYTES, "it is larger than 1 MiB");
    // Windows PowerShell's `>` writes UTF-16.
    let text = match bytes.strip_prefix(&[0xff, 0xfe]) {
        Some(wide) => sonde_dotnet::nettrace::Text::Utf16(wide.as_chunks().0).into(),
        None => String::from_utf8(bytes).context("it is not UTF-8")?,
    };
    split(&sonde_dsl::source::Source::of_file("", &text).text)
}

/// White space ends a word, except between double quotes. `\"` is a quote itself.
pub(crate) fn split(text: &str) -> Result<Vec<OsString>> {
    let mut words = Vec::new();
    let lines = (1..).zip(text.lines().map(str::trim));
    for (number, line) in lines.filter(|(_, line)| !line.starts_with('#')) {
        let (mut word, mut is_quoted) = (None::<String>, false);
        let mut characters = line.chars().peekable();
        while let Some(next) = characters.next() {
            match next {
                '\\' if characters.next_if_eq(&'"').is_some() => {
                    word.get_or_insert_default().push('"');
                }
                '"' => {
                    is_quoted = !is_quoted;
                    word.get_or_insert_default();
                }
                _ if next.is_whitespace() && !is_quoted => words.extend(word.take()),
                _ => word.get_or_insert_default().push(next),
            }
        }
        ensure!(!is_quoted, "line {number} has a quote that is never closed");
        words.extend(word);
    }
    Ok(words.into_iter().map(OsString::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_lines_into_words() {
        let text = "# why\r\n--providers\tA:1:4:k=\\\"v\\\"\r\n\r\n-o \"a b\".nettrace \"\"";
        let expected = ["--providers", "A:1:4:k=\"v\"", "-o", "a b.nettrace", ""];
        assert_eq!(split(text).unwrap(), expected);
        assert!(split("a\n\"b").unwrap_err().to_string().contains("line 2"));
    }
}
