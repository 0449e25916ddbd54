//! `#include`: where a header comes from.
//!
//! The user's own directories come first. Then a kernel or common libc header is answered with no
//! file at all: its types are in BTF and its constants in [`crate::c::builtin`]. The system's
//! directories are the last resort, except for the system's own headers, which need each other.

use super::Preprocessor;
use crate::c::builtin::{self, Header};
use crate::c::macros::Macro;
use crate::c::token::{Kind, Token, spell};
use crate::c::{Definitions, Result};
use crate::host::NameTable;
use crate::source::{Source, Span};

const MOST_NESTED: usize = 64;

enum Found {
    Own(Source),
    Builtin(Header),
    System(Source),
}

impl Preprocessor<'_> {
    pub fn include(
        &mut self,
        directive: &Token,
        rest: &[Token],
        out: &mut Vec<Token>,
    ) -> Result<()> {
        let (name, found) = self.find(directive, rest)?;
        let span = directive.span.to(rest.last().unwrap_or(directive).span);
        let place = &Token {
            span,
            ..directive.clone()
        };
        match found {
            None => {
                let hint = "Name its directory with -I, or define what the script needs from it";
                Err(place
                    .error(format!("'{name}' file not found"))
                    .with_hint(hint.to_string()))
            }
            Some(Found::Own(source)) => self.read(source, false, place, out),
            Some(Found::System(source)) => self.read(source, true, place, out),
            Some(Found::Builtin(header)) => {
                if !self.definitions.included_once.insert(format!("<{name}>")) {
                    return Ok(());
                }
                self.definitions.has_constants |= header.has_constants;
                if header.has_syscalls {
                    self.define_syscalls();
                }
                if let Some(public) = builtin::public_kernel_header(&name) {
                    self.borrow_macros(public, place);
                }
                self.read(
                    Source::new(format!("built-in {name}"), header.text),
                    true,
                    place,
                    out,
                )
            }
        }
    }

    pub fn has_header(&self, question: &Token, operand: &[Token]) -> Result<bool> {
        Ok(self.find(question, operand)?.1.is_some())
    }

    fn find(&self, directive: &Token, operand: &[Token]) -> Result<(String, Option<Found>)> {
        self.definitions.budget.spend(100, directive)?;
        let text = match operand.first() {
            Some(first) if first.kind == Kind::Name => spell(&self.expand(operand.to_vec())?),
            _ => spell(operand),
        };
        let between = |open, close| Some(text.strip_prefix(open)?.split_once(close)?.0);
        let file = directive.span.file;
        let (name, from) = match (between('"', '"'), between('<', '>')) {
            (Some(name), _) => {
                let directory = self.sources.get(file).directory.as_deref();
                (name, Some(directory.unwrap_or(".".as_ref())))
            }
            (_, Some(name)) => (name, None),
            _ => return Err(directive.error("Expected a header's name, as <name> or \"name\"")),
        };
        let in_system = self.definitions.system_files.contains(&file);
        let system = || self.host.system_header(name).map(Found::System);
        let builtin = builtin::header(name);
        let found = if directive.is("include_next") && in_system {
            // What comes next is the compiler's own.
            Some(Found::Builtin(builtin.unwrap_or_default()))
        } else if let Some(source) = self.host.header(name, from) {
            Some(if in_system {
                Found::System(source)
            } else {
                Found::Own(source)
            })
        } else if in_system || builtin.is_none_or(|header| header.is_stand_in) {
            system().or(builtin.map(Found::Builtin))
        } else {
            builtin.map(Found::Builtin)
        };
        Ok((name.into(), found))
    }

    fn read(
        &mut self,
        source: Source,
        system: bool,
        place: &Token,
        out: &mut Vec<Token>,
    ) -> Result<()> {
        if source.text.is_empty() || self.definitions.included_once.contains(&source.name) {
            return Ok(());
        }
        if self.depth == MOST_NESTED {
            return Err(place.error(format!("Headers are nested more than {MOST_NESTED} deep")));
        }
        let length = source.text.len();
        self.definitions.budget.spend(length / 16, place)?;
        let file = self.sources.add(source);
        if system {
            self.definitions.system_files.insert(file);
        }
        self.depth += 1;
        let result = self.run(Span::new(file, 0, length), out);
        self.depth -= 1;
        result.map_err(|mut error| {
            error.spans.truncate(1);
            error.spans.push(place.span);
            error
        })
    }

    fn define_syscalls(&mut self) {
        for (number, name) in self.host.names(NameTable::Syscalls).into_iter().enumerate() {
            if let Some((name, value)) = name.zip(Macro::from_text(&number.to_string())) {
                let borrowed = &mut self.definitions.borrowed;
                borrowed.insert(format!("__NR_{name}").into(), value.clone());
                borrowed.insert(format!("SYS_{name}").into(), value);
            }
        }
    }

    /// Where the system has the public part of a kernel header, that adds to the constants.
    /// Its types are left out: BTF has those of the running kernel.
    fn borrow_macros(&mut self, name: &str, place: &Token) {
        let Some(source) = self.host.system_header(name) else {
            return;
        };
        let mut apart = Definitions::default();
        let mut preprocessor = Preprocessor {
            definitions: &mut apart,
            sources: &mut Default::default(),
            host: self.host,
            depth: 0,
        };
        if preprocessor
            .read(source, true, place, &mut Vec::new())
            .is_ok()
        {
            let defined = apart
                .macros
                .into_iter()
                .filter_map(|(name, body)| Some((name, body?)));
            let constants = defined.filter(|(name, _)| builtin::can_borrow(name));
            self.definitions.borrowed.extend(constants);
        }
    }
}
