//! The function reference, made from the builtins' definitions and the library's comments.

use std::fmt::Write;

use super::{GROUPS, Group, macro_name};

const INTRODUCTION: &str = "\
# Functions

<!-- Generated from dsl/src/builtins and probes/stdlib. To update: SONDE_BLESS=1 cargo test -p sonde-dsl reference -->

A function that needs no arguments can be written without parentheses: `pid` is `pid()`. Brackets
mark optional arguments. *Literal* means known at compile time, so it may come from a parameter or
a macro. *Asynchronous* functions act in user space, a moment after the probe. *Unsafe* ones need
`--unsafe`.
";

/// The text of `docs/functions.md`.
pub fn reference() -> String {
    let mut page = INTRODUCTION.to_owned();
    page += "\n| Topic | Functions |\n|---|---|\n";
    for group in &GROUPS {
        let link = |(name, _): (&str, String)| format!("[{name}](#{})", name.to_lowercase());
        let links: Vec<_> = entries(group).into_iter().map(link).collect();
        let _ = writeln!(page, "| {} | {} |", group.title, links.join(", "));
    }
    for group in &GROUPS {
        let _ = write!(page, "\n## {}\n", group.title);
        for (name, doc) in entries(group) {
            let _ = write!(page, "\n### {name}\n\n{}", entry(&doc));
        }
    }
    page
}

/// Each function's name, and its entry in Markdown.
pub(crate) fn documented() -> Vec<(&'static str, String)> {
    let all = GROUPS.iter().flat_map(entries);
    all.map(|(name, doc)| (name, entry(&doc))).collect()
}

/// The entry of a function, by any of its names.
pub(crate) fn documentation(name: &str) -> Option<String> {
    let name = super::find(name).map_or(name, |builtin| builtin.names[0]);
    Some(documented().into_iter().find(|(own, _)| *own == name)?.1)
}

pub(super) fn forms(doc: &str) -> impl Iterator<Item = &str> {
    doc.trim_start()
        .lines()
        .map(str::trim)
        .take_while(|line| !line.is_empty())
}

/// Each documented function's name and text, by name.
fn entries(group: &Group) -> Vec<(&'static str, String)> {
    let builtins = group
        .builtins
        .iter()
        .map(|builtin| (builtin.names[0], builtin.doc.to_owned()));
    let mut entries: Vec<_> = builtins.collect();
    let mut comment = String::new();
    for line in group.library.iter().flat_map(|(_, text)| text.lines()) {
        if let Some(text) = line.strip_prefix("///") {
            let _ = writeln!(comment, "{text}");
        } else if let Some(name) = macro_name(line) {
            entries.push((name, std::mem::take(&mut comment)));
        }
    }
    entries.retain(|(_, doc)| !doc.is_empty());
    entries.sort();
    entries
}

fn entry(doc: &str) -> String {
    let mut text: String = forms(doc).map(|form| format!("- `{form}`\n")).collect();
    let (mut example, mut output) = (String::new(), String::new());
    for line in doc.trim().lines().map(str::trim).skip(forms(doc).count()) {
        let (part, line) = match (line.strip_prefix("> "), line.strip_prefix("< ")) {
            (Some(line), _) => (&mut example, line),
            (_, Some(line)) => (&mut output, line),
            _ => (&mut text, line),
        };
        let _ = writeln!(part, "{line}");
    }
    for (language, block) in [("bt", example), ("text", output)] {
        if !block.is_empty() {
            text = format!("{}\n\n```{language}\n{block}```\n", text.trim_end());
        }
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_page_is_up_to_date() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/functions.md");
        if std::env::var_os("SONDE_BLESS").is_some() {
            std::fs::write(path, super::reference()).unwrap();
        }
        let page = std::fs::read_to_string(path).unwrap();
        assert!(
            page == super::reference(),
            "{path} is out of date; its first lines say how to update it"
        );
    }
}
