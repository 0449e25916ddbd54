//! Where dotnet-monitor's settings come from. Each source overrides those before it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::section::Section;
use crate::log::reason;

const SHARED_FOLDER: &str = "/etc/dotnet-monitor";
const FILE: &str = "settings.json";
const PREFIX: &str = "DOTNETMONITOR_";
const LARGEST_FILE: u64 = 1 << 20;
/// Variables that start with one of these count without the prefix too.
const SECTIONS: [&str; 9] = [
    "CollectionRuleDefaults",
    "CollectionRules",
    "DefaultProcess",
    "DiagnosticPort",
    "Egress",
    "GlobalCounter",
    "Metrics",
    "Storage",
    "Templates",
];

pub fn read(named_file: Option<&Path>) -> Result<Section> {
    let mut root = Section::default();
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        Some((name.to_str()?.replace("__", ":"), value.into_string().ok()?))
    });
    let variables = Vec::from_iter(variables);
    for (path, value) in &variables {
        let is_in = |section: &&str| {
            path.split_once(':')
                .is_some_and(|it| it.0.eq_ignore_ascii_case(section))
        };
        if SECTIONS.iter().any(is_in) {
            root.set(path, value);
        }
    }

    let folder = |name| {
        std::env::var_os(name)
            .filter(|it| !it.is_empty())
            .map(PathBuf::from)
    };
    let own = folder("XDG_CONFIG_HOME").or(folder("HOME").map(|it| it.join(".config")));
    let folders = own
        .map(|it| it.join("dotnet-monitor"))
        .into_iter()
        .chain([SHARED_FOLDER.into()]);
    for path in folders.map(|it| it.join(FILE)).filter(|it| it.is_file()) {
        add_file(&mut root, &path)?;
    }
    // A ConfigMap's keys, one in each file.
    for entry in fs::read_dir(SHARED_FOLDER).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().replace("__", ":");
        if name != FILE && !name.starts_with('.') && entry.path().is_file() {
            root.set(&name, text_of(&entry.path())?.trim_end());
        }
    }

    for (name, value) in &variables {
        if let Some((prefix, path)) = name.split_at_checked(PREFIX.len())
            && prefix.eq_ignore_ascii_case(PREFIX)
        {
            root.set(path, value);
        }
    }
    if let Some(path) = named_file {
        add_file(&mut root, path)?;
    }
    Ok(root)
}

fn text_of(path: &Path) -> Result<String> {
    use std::io::Read;
    let mut text = String::new();
    let read =
        fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text));
    let size =
        read.map_err(|error| anyhow!("cannot read {}: {}", path.display(), reason(error)))?;
    ensure!(
        size as u64 <= LARGEST_FILE,
        "{} is over 1 MiB",
        path.display()
    );
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn add_file(root: &mut Section, path: &Path) -> Result<()> {
    add_text(root, text_of(path)?).map_err(|error| anyhow!("{} {error:#}", path.display()))
}

/// .NET allows comments, and a comma after the last item. An error is said of the file.
pub fn add_text(root: &mut Section, mut text: String) -> Result<()> {
    const BROKEN: &str = "is not JSON";
    json_strip_comments::strip(&mut text).context(BROKEN)?;
    if !text.trim().is_empty() {
        let mut members: serde_json::Map<_, _> = serde_json::from_str(&text).context(BROKEN)?;
        members.remove("$schema");
        (root.merge(members.into(), true)).map_err(|error| anyhow!("is too large: {error}"))?;
    }
    Ok(())
}
