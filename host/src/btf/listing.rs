//! `-l 'struct file'`.

use std::collections::{BTreeMap, BTreeSet};

use libbpf_rs::libbpf_sys as sys;

use super::convert::full_name;
use super::{KernelTypes, Module};
use crate::wildcard;

pub fn is_type_query(query: &str) -> bool {
    matches!(
        query.split_once(' '),
        Some(("struct" | "union" | "enum", _))
    )
}

impl KernelTypes {
    /// The structs, unions and enums that `pattern` matches, with their keywords.
    pub fn names(&self, pattern: &str) -> Vec<String> {
        let names = self.all().flat_map(|module| module.matching(pattern));
        let names: BTreeSet<_> = names.map(|(name, _)| name).collect();
        names.into_iter().collect()
    }

    /// Each one's definition in C, after the name of its module.
    pub fn definitions(&self, pattern: &str) -> Vec<String> {
        let mut found = BTreeMap::<String, Vec<&Module>>::new();
        for module in self.all() {
            for definition in module.definitions(pattern) {
                let modules = found.entry(definition).or_default();
                if modules.first().is_none_or(|first| first.position != 0) {
                    modules.push(module);
                }
            }
        }
        let lines = found.iter().flat_map(|(definition, modules)| {
            modules
                .iter()
                .map(move |module| format!("{}: {definition}\n", module.name))
        });
        lines.collect()
    }
}

impl Module {
    fn matching(&self, pattern: &str) -> impl Iterator<Item = (String, u32)> {
        let defined = self
            .btf
            .entries()
            .filter(|entry| entry.kind != sys::BTF_KIND_FWD);
        let named = defined.map(|entry| (full_name(&entry), entry.id));
        named.filter(move |(name, _)| !name.is_empty() && wildcard::matches(pattern, name))
    }

    fn definitions(&self, pattern: &str) -> Vec<String> {
        let mut wanted = self.matching(pattern).peekable();
        let Some(mut printer) = wanted.peek().and_then(|_| self.btf.printer()) else {
            return Vec::new();
        };
        let text: String = wanted.map(|(_, id)| printer.definitions(id)).collect();
        let is_wanted = |definition: &&str| {
            let heading = definition.split_once(" {\n");
            heading.is_some_and(|(name, _)| wildcard::matches(pattern, name))
        };
        text.split("\n\n")
            .filter(is_wanted)
            .map(Into::into)
            .collect()
    }
}
