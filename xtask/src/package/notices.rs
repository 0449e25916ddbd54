//! The licences of all that is linked into a binary, from the crates and packages themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Binary;
use super::tree::Tree;
use crate::shell::{Run, repository};

/// libbpf-sys has copies of these, which are not built.
const UNUSED_FOLDERS: [&str; 2] = ["elfutils", "zlib"];
/// Debian keeps one copy of each of these, and packages refer to it.
const LONG_LICENCES: [&str; 6] = [
    "Apache-2.0",
    "GPL-2",
    "GPL-3",
    "LGPL-2.1",
    "LGPL-3",
    "MPL-2.0",
];

const PREFACE: &str = "\
sonde is under the MIT licence or the Apache License 2.0, at your option.

It holds the libraries below, unchanged, each under its own terms. A crate's source is at
https://crates.io/crates/NAME/VERSION, and a C library's is the Debian source package named.

inferno is under the CDDL 1.0, and so is its source there.

libelf, and in the static binary glibc, are under the GNU LGPL. To use another version of either,
build sonde's source with it: docs/installing.md says how.

The texts of these licences are in /usr/share/common-licenses, or in common-licenses beside this
file:
";

/// A library's name and terms, and the texts that come with it.
struct Notice {
    title: String,
    texts: Vec<String>,
}

pub fn of(binary: &Binary) -> Result<String> {
    let own = fs::read_to_string(repository().join("LICENSE-MIT"))?;
    let mut notices = crates(binary, &own)?;
    notices.push(Notice {
        title: "Rust's standard library: MIT OR Apache-2.0".into(),
        texts: vec![mit_for("The Rust Project Contributors", &own)],
    });
    for package in binary.linked_packages()? {
        let file = binary
            .system_of(package)
            .join(format!("usr/share/doc/{package}/copyright"));
        let text = fs::read_to_string(&file).with_context(|| file.display().to_string())?;
        notices.push(Notice {
            title: format!("{package}: from {}", binary.source_of(package)?),
            texts: vec![text],
        });
    }

    let mut page = PREFACE.to_owned();
    for name in LONG_LICENCES {
        writeln!(page, "    /usr/share/common-licenses/{name}")?;
    }
    write!(page, "\n{own}")?;
    // Many crates have the same authors and text.
    let mut by_texts = BTreeMap::<_, Vec<_>>::new();
    for Notice { title, texts } in notices {
        by_texts.entry(texts).or_default().push(title);
    }
    let mut groups = Vec::from_iter(by_texts);
    groups.sort_by(|a, b| a.1.cmp(&b.1));
    let rule = "=".repeat(79);
    for (texts, titles) in groups {
        write!(page, "\n{rule}\n{}\n{rule}\n", titles.join("\n"))?;
        for text in texts {
            writeln!(page, "\n{}", text.trim_matches('\n'))?;
        }
    }
    Ok(page)
}

pub fn add_long_licences(tree: &Tree, folder: &str) -> Result<()> {
    LONG_LICENCES.iter().try_for_each(|name| {
        let source = Path::new("/usr/share/common-licenses").join(name);
        tree.copy(format!("{folder}/{name}"), &source)
    })
}

fn crates(binary: &Binary, own_licence: &str) -> Result<Vec<Notice>> {
    let target = binary.architecture.rust_name();
    let cargo = |words: &str| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(words.split(' ')).args([&target, "--locked"]);
        cargo.current_dir(repository()).read_quietly()
    };
    // The metadata alone would count what only the tests and the macros use.
    let tree = cargo("tree --package=sonde --edges=normal,no-proc-macro --prefix=none --target")?;
    let linked = BTreeSet::from_iter(tree.lines().filter_map(|line| {
        let (name, rest) = line.split_once(" v")?;
        Some((name, rest.split(' ').next()?))
    }));
    let metadata = cargo("metadata --format-version=1 --filter-platform")?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut notices = Vec::new();
    for package in metadata["packages"].as_array().context("no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let (name, version, licence) = (field("name"), field("version"), field("license"));
        if package["source"].is_null() || !linked.contains(&(name, version)) {
            continue;
        }
        let mut texts = Vec::new();
        for file in licence_files(&Path::new(field("manifest_path")).with_file_name(""))? {
            texts.push(shortened(&String::from_utf8_lossy(&fs::read(file)?)));
        }
        if texts.is_empty() {
            ensure!(licence.contains("MIT"), "{name} has no licence's text");
            let authors = package["authors"].as_array().into_iter().flatten();
            let authors = Vec::from_iter(authors.filter_map(Value::as_str)).join(", ");
            let holders = format!("the authors of {name} {authors}");
            texts.push(mit_for(holders.trim_end(), own_licence));
        }
        texts.sort();
        texts.dedup();
        let title = format!("{name} {version}: {licence}");
        notices.push(Notice { title, texts });
    }
    Ok(notices)
}

fn licence_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let starts = [
            "license",
            "licence",
            "unlicense",
            "copying",
            "copyright",
            "notice",
        ];
        if entry.file_type()?.is_dir() {
            if !UNUSED_FOLDERS.contains(&name.as_str()) {
                files.extend(licence_files(&entry.path())?);
            }
        } else if starts.iter().any(|start| name.starts_with(start)) {
            files.push(entry.path());
        }
    }
    Ok(files)
}

/// Puts a reference in place of the terms of a long licence, and keeps what is around them.
fn shortened(text: &str) -> String {
    let text = text.replace('\r', "");
    let long = [
        (
            "Apache License\n",
            "Version 2.0, January 2004",
            "Apache-2.0",
        ),
        (
            "GNU LESSER GENERAL PUBLIC LICENSE\n",
            "Version 2.1",
            "LGPL-2.1",
        ),
    ];
    for (title, version, name) in long {
        if let Some((before, terms)) = text.split_once(title)
            && terms.trim_start().starts_with(version)
        {
            let end = terms.split_once("END OF TERMS AND CONDITIONS");
            let after = end.map_or("", |(_, after)| after);
            // An appendix that was not filled in says nothing of the crate.
            let is_blank_form = ["[yyyy]", "{yyyy}", "<year>"]
                .iter()
                .any(|it| after.contains(it));
            let has_more = after.contains("LLVM") || after.contains("BoringSSL");
            let after = if is_blank_form && !has_more {
                ""
            } else {
                after
            };
            let before = before.trim_end_matches([' ', '\t']);
            return format!("{before}See /usr/share/common-licenses/{name}.{after}");
        }
    }
    text
}

/// For what is under the MIT licence and ships no copy of it.
fn mit_for(holders: &str, own_licence: &str) -> String {
    own_licence.replace("The sonde contributors", holders)
}
