//! `-l` and `-lv`.

use std::path::Path;

use crate::name::{Name, Result};
use crate::providers::{Group, Provider};
use crate::{Machine, btf, wildcard};

impl Machine {
    /// The full name of each type of probe.
    pub fn probe_types() -> impl Iterator<Item = &'static str> {
        let all = Provider::matching("*", &[Group::Kernel, Group::User, Group::None]);
        all.into_iter().map(|provider| provider.name)
    }

    /// The functions in the kernel's BTF, which any user can read. Not all can be traced.
    pub fn kernel_functions(&self) -> impl Iterator<Item = &str> {
        let functions = self.types.all().flat_map(|module| module.functions());
        functions.map(|(name, _)| name)
    }

    /// The full name for any spelling of a type of probe.
    pub fn probe_type(name: &str) -> Option<&'static str> {
        Some(Provider::named(name).ok()?.name)
    }

    /// The lines that `-l QUERY` prints. A query is types (`struct file`) and probe names, with
    /// commas between them; an empty one lists every probe. Empty when nothing matches.
    pub fn list(&self, query: &str, verbose: bool) -> Result<Vec<String>> {
        let mut quoted = false;
        let is_separator = |character| {
            quoted ^= character == '"';
            character == ',' && !quoted
        };
        let query = if query.trim().is_empty() { "*" } else { query };
        let mut lines = Vec::new();
        for item in query
            .split(is_separator)
            .map(str::trim)
            .filter(|item| !item.is_empty())
        {
            lines.extend(match (btf::is_type_query(item), verbose) {
                (true, true) => self.types.definitions(item),
                (true, false) => self.types.names(item),
                (false, _) => self.list_probes(Name::parse(item), verbose)?,
            });
        }
        Ok(lines)
    }

    fn list_probes(&self, mut name: Name, verbose: bool) -> Result<Vec<String>> {
        let has_file = name
            .parts
            .first()
            .is_some_and(|part| Path::new(part).is_file());
        let groups: &[Group] = match has_file || self.settings.pid.is_some() {
            true => &[Group::Kernel, Group::User],
            false => &[Group::Kernel],
        };
        let named = Provider::named(&name.provider);
        let mut providers = match named {
            Ok(provider) => vec![provider],
            Err(_) if wildcard::is_pattern(&name.provider) => {
                Provider::matching(&name.provider, groups)
            }
            Err(error) if !name.parts.is_empty() => return Err(error),
            Err(_) => Vec::new(),
        };
        if name.parts.is_empty() {
            // One word that is no probe type is looked for in them all.
            name.parts.push(if providers.is_empty() {
                name.provider.clone()
            } else {
                "*".into()
            });
            if providers.is_empty() {
                providers = Provider::matching("*", groups);
            }
        }
        let mut lines = Vec::new();
        for provider in &providers {
            let mut found = match (provider.list)(&provider.request(self, &name, verbose)) {
                Ok(found) => found,
                Err(_) if providers.len() > 1 => continue,
                Err(error) => return Err(error),
            };
            found.sort();
            found.dedup_by(|a, b| a.name == b.name);
            for probe in found {
                lines.push(format!("{}:{}", provider.name, probe.name));
                lines.extend(
                    probe
                        .arguments
                        .iter()
                        .map(|argument| format!("    {argument}")),
                );
            }
        }
        // Names come from files that others wrote.
        for line in lines
            .iter_mut()
            .filter(|line| line.contains(char::is_control))
        {
            *line = line.replace(char::is_control, "?");
        }
        Ok(lines)
    }
}
