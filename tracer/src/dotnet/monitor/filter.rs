//! Which processes a rule is for, and which is the default one.

use anyhow::Result;

use super::section::Section;
use crate::dotnet::ps::Process;

#[derive(Debug, Clone, Copy)]
pub enum Key {
    Pid,
    Uid,
    Name,
    CommandLine,
    Assembly,
}

const KEYS: [(&str, Key); 4] = [
    ("ProcessId", Key::Pid),
    ("ProcessName", Key::Name),
    ("CommandLine", Key::CommandLine),
    ("ManagedEntryPointAssemblyName", Key::Assembly),
];

/// Case is ignored.
#[derive(Debug, Clone)]
pub struct Filter {
    key: Key,
    value: String,
    is_exact: bool,
}

impl Filter {
    pub fn exact(key: Key, value: &str) -> Self {
        Self {
            key,
            value: value.to_lowercase(),
            is_exact: true,
        }
    }

    /// Either `Key` and `Value`, or the key with its value.
    pub fn read(section: &Section) -> Result<Self> {
        let short = KEYS
            .iter()
            .find_map(|&(name, key)| Some((key, section.text(name)?)));
        let (key, value) = match short {
            Some(pair) => pair,
            None => (
                section.needed_choice("Key", &KEYS)?,
                section.needed("Value")?,
            ),
        };
        let is_exact = section.choice("MatchType", &[("Exact", true), ("Contains", false)])?;
        Ok(Self {
            is_exact: is_exact.unwrap_or(true) || matches!(key, Key::Pid),
            ..Self::exact(key, value)
        })
    }

    fn admits(&self, process: &Process) -> bool {
        let fits = |text: &str| match self.is_exact {
            true => text.to_lowercase() == self.value,
            false => text.to_lowercase().contains(&self.value),
        };
        match self.key {
            Key::Pid => fits(&process.runtime.id().to_string()),
            Key::Uid => fits(&process.uid()),
            Key::Name => fits(&process.name) || fits(&process.info.assembly),
            Key::CommandLine => fits(&process.info.command_line),
            Key::Assembly => fits(&process.info.assembly),
        }
    }
}

pub fn admit(filters: &[Filter], process: &Process) -> bool {
    filters.iter().all(|filter| filter.admits(process))
}
