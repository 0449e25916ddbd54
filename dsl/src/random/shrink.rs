//! Makes a failing script small.

use std::ops::Range;

/// Bounds the time that a failure adds to a run.
const MOST_TRIES: u32 = 400;

/// A short script for which `fails` still holds. A try that does not compile is not a failure.
pub fn shrink(script: &str, mut fails: impl FnMut(&str) -> bool) -> String {
    let mut script = script.to_owned();
    let mut tries = 0..MOST_TRIES;
    let mut fails = |text: &str| tries.next().is_some() && fails(text);
    loop {
        let length = script.len();
        for edits in [statement_edits, group_edits] {
            // Edits at or after this byte have been tried, and those before it are still in place.
            let mut tried = script.len();
            while let Some((start, candidates)) = edits(&script, tried) {
                tried = start;
                let edited = |(range, text): (Range<usize>, String)| {
                    format!("{}{text}{}", &script[..range.start], &script[range.end..])
                };
                let shorter = candidates
                    .into_iter()
                    .map(edited)
                    .filter(|text| text.len() < script.len());
                if let Some(smaller) = shorter.into_iter().find(|text| fails(text)) {
                    script = smaller;
                }
            }
        }
        if script.len() == length {
            return script;
        }
    }
}

/// Where they start, and each range with what is to replace it.
type Edits = Option<(usize, Vec<(Range<usize>, String)>)>;

/// For the last line that starts before `before`: drop it with its block, or keep only the block.
fn statement_edits(script: &str, before: usize) -> Edits {
    let start = script[..before.checked_sub(1)?]
        .rfind('\n')
        .map_or(0, |at| at + 1);
    let line = script[start..].split_inclusive('\n').next()?;
    let line_end = start + line.len();
    let edits = match line.trim() {
        "}" => Vec::new(),
        head if head.ends_with('{') => {
            let end = closer(script, script[..line_end].rfind('{')?)?;
            let whole = start..script.len().min(end + 2);
            let body = script[line_end..end].trim_end_matches(' ');
            vec![(whole.clone(), String::new()), (whole, body.into())]
        }
        _ => vec![(start..line_end, String::new())],
    };
    Some((start, edits))
}

/// For the last parenthesis that opens before `before`: something plain, or a group inside it.
fn group_edits(script: &str, before: usize) -> Edits {
    let open = script[..before].rfind('(')?;
    let close = closer(script, open)?;
    let start = script[..open]
        .trim_end_matches(|c: char| c.is_alphanumeric() || c == '_')
        .len();
    let line = script[..open].rsplit('\n').next()?.trim_start();
    // A loop must keep its bounds, or it may never end.
    if ["while", "for"]
        .iter()
        .any(|keyword| line.starts_with(keyword))
    {
        return Some((start, Vec::new()));
    }
    let mut texts: Vec<String> = ["1", "$r", "\"a\"", "comm"].map(String::from).into();
    let mut rest = open + 1;
    while let Some(inner) = script[rest..close].find('(') {
        let end = closer(script, rest + inner)? + 1;
        texts.push(script[rest + inner..end].into());
        rest = end;
    }
    Some((
        start,
        texts
            .into_iter()
            .map(|text| (start..close + 1, text))
            .collect(),
    ))
}

/// The bracket that closes the one at `open`. These scripts have none inside strings.
fn closer(script: &str, open: usize) -> Option<usize> {
    let mut depth = 0;
    let length = script[open..].bytes().position(|byte| {
        depth += i32::from(b"({".contains(&byte)) - i32::from(b")}".contains(&byte));
        depth == 0
    })?;
    Some(open + length)
}
