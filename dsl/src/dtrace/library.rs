//! The macros behind D's variables, functions and translators: the files of `probes/dtrace`.
//!
//! `v_NAME` is the variable `NAME`, `table_NAME` the array, and `d_NAME` the function. A member of
//! a translated type is `TYPE__MEMBER`. A file is parsed only if the program needs it.

use super::Result;
use crate::host::Host;
use crate::script::Script;
use crate::source::{Source, Sources};
use crate::syntax::Parsed;
use crate::syntax::ast::Item;

pub const TYPES: &str = include_str!("../../../probes/dtrace/types.h");

macro_rules! files {
    ($($name:literal: $providers:literal,)*) => {
        [$(File {
            name: concat!("dtrace/", $name),
            providers: $providers,
            text: include_str!(concat!("../../../probes/dtrace/", $name)),
        },)*]
    };
}

struct File {
    name: &'static str,
    /// Those whose tables use it.
    providers: &'static str,
    text: &'static str,
}

const FILES: [File; 8] = files! {
    "variables.bt": "",
    "functions.bt": "",
    "tasks.bt": "proc sched sysinfo",
    "vtimestamp.bt": "",
    "files.bt": "io",
    "io.bt": "io vminfo",
    "network.bt": "ip tcp udp",
    "locks.bt": "lockstat",
};

/// Which files a program needs.
#[derive(Default)]
pub struct Needs([bool; FILES.len()]);

fn position(name: &str) -> Option<usize> {
    let header = format!("\nmacro {name}(");
    FILES.iter().position(|file| file.text.contains(&header))
}

/// The names and parameter lists of the macros that start with `prefix`, without it.
pub fn macros(prefix: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = FILES.iter().flat_map(|file| file.text.lines());
    lines.filter_map(move |line| {
        let (name, rest) = line
            .strip_prefix("macro ")?
            .strip_prefix(prefix)?
            .split_once('(')?;
        Some((name, rest.split_once(')')?.0))
    })
}

/// Whether a macro's parameter is a map or variable that it keeps, rather than an argument in D.
pub fn is_state(parameter: &str) -> bool {
    parameter.starts_with(['@', '$'])
}

pub fn has_macro(name: &str) -> bool {
    position(name).is_some()
}

impl Needs {
    pub fn note_macro(&mut self, name: &str) {
        if let Some(index) = position(name) {
            self.0[index] = true;
        }
    }

    pub fn note_provider(&mut self, provider: &str) {
        for (is_needed, file) in self.0.iter_mut().zip(&FILES) {
            *is_needed |= file.providers.split(' ').any(|own| own == provider);
        }
    }

    /// The files' own probes run ahead of the program's.
    pub fn add_to(
        &self,
        script: &mut Script,
        sources: &mut Sources,
        host: &dyn Host,
    ) -> Result<()> {
        let mut probes = Vec::new();
        for (_, file) in self
            .0
            .iter()
            .zip(&FILES)
            .filter(|(is_needed, _)| **is_needed)
        {
            let id = sources.add(Source::new(file.name, file.text));
            let is_type = |name: &str| crate::check::is_type(name, &script.c, host);
            for item in Parsed::new(id, file.text)?.items(&is_type)? {
                match item {
                    Item::Macro(definition) => script.macros.add(definition)?,
                    Item::Probe(probe) => probes.push(probe),
                    Item::MapDeclaration(declaration) => script.map_declarations.push(declaration),
                    Item::Config(..) | Item::Import(_) => {}
                }
            }
        }
        script.probes.splice(..0, probes);
        Ok(())
    }
}
