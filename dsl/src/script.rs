//! A whole script: its text and everything that it imports, parsed, with its settings applied.

use std::path::PathBuf;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use crate::c::Definitions;
use crate::compile::Options;
use crate::config::{Config, Refusal};
use crate::diagnostic::{Diagnostic, Severity, did_you_mean};
use crate::host::Host;
use crate::source::{Source, Sources, Span};
use crate::syntax::Parsed;
use crate::syntax::ast::{Item, Macro, MapDeclaration, Name, Probe, Setting};

const MOST_IMPORTS: usize = 256;

#[derive(Default)]
pub struct Script {
    /// Imported probes come first.
    pub probes: Vec<Rc<Probe>>,
    pub macros: Macros,
    pub map_declarations: Vec<MapDeclaration>,
    pub config: Config,
    pub c: Definitions,
    /// Points by a probe's name, where another front end has already found them.
    pub found: HashMap<Rc<str>, Vec<crate::probe::ProbePoint>>,
}

/// Macros by name, with their overloads.
#[derive(Default)]
pub struct Macros(HashMap<Rc<str>, Vec<Rc<Macro>>>);

impl Macros {
    pub fn add(&mut self, definition: Rc<Macro>) -> Result<(), Diagnostic> {
        let name = &definition.name;
        let mut seen = HashSet::default();
        if let Some(twice) = definition
            .parameters
            .iter()
            .find(|each| !seen.insert(&each.text))
        {
            let message = format!(
                "Macro {} has two parameters named {}",
                name.text, twice.text
            );
            return Err(Diagnostic::error(twice.span, message));
        }
        let sigils = |definition: &Macro| -> Vec<_> {
            let sigil = |name: &Name| name.sigil().filter(|_| definition.signature.is_none());
            definition.parameters.iter().map(sigil).collect()
        };
        let overloads = self.0.entry(name.text.clone()).or_default();
        if overloads
            .iter()
            .any(|other| sigils(other) == sigils(&definition))
        {
            return Err(Diagnostic::error(
                name.span,
                format!("Redefinition of macro: {}", name.text),
            ));
        }
        overloads.push(definition);
        Ok(())
    }

    pub fn named(&self, name: &str) -> &[Rc<Macro>] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(|name| &**name)
    }
}

struct Loader<'a> {
    script: Script,
    sources: &'a mut Sources,
    host: &'a dyn Host,
    imported: HashSet<(Option<PathBuf>, String)>,
    has_config: bool,
}

impl Script {
    pub fn load(
        root: Source,
        options: &Options,
        sources: &mut Sources,
        host: &dyn Host,
    ) -> Result<Script, Diagnostic> {
        let mut loader = Loader {
            script: Script::default(),
            sources,
            host,
            imported: HashSet::default(),
            has_config: false,
        };
        for header in &options.includes {
            let directive = Source::new("--include", &format!("#include \"{header}\"\n"));
            loader.header(directive.in_directory("."))?;
        }
        loader.file(root, true)?;
        let mut script = loader.script;
        for (name, value) in options
            .environment
            .iter()
            .filter(|(name, _)| name.starts_with("BPFTRACE_"))
        {
            if let Err(Refusal::BadValue(message)) = script.config.set(name, value) {
                return Err(Diagnostic::new(
                    Severity::Error,
                    Vec::new(),
                    format!("{name}: {message}"),
                ));
            }
        }
        Ok(script)
    }
}

impl Loader<'_> {
    fn header(&mut self, header: Source) -> Result<(), Diagnostic> {
        let length = header.text.len();
        let span = Span::new(self.sources.add(header), 0, length);
        self.script.c.read(span, self.sources, self.host)
    }

    fn file(&mut self, source: Source, is_root: bool) -> Result<(), Diagnostic> {
        let file = self.sources.add(source.clone());
        let parsed = Parsed::new(file, &source.text)?;
        for span in parsed.c_text() {
            self.script.c.read(span, self.sources, self.host)?;
        }
        let items = parsed.items(&|name| crate::check::is_type(name, &self.script.c, self.host))?;
        for item in &items {
            if let Item::Import(path) = item {
                self.import(path, &source)?;
            }
        }
        for item in items {
            match item {
                Item::Import(_) => {}
                Item::Config(span, _) if !is_root || self.has_config => {
                    return Err(Diagnostic::error(
                        span,
                        "Only one config block is allowed, in the root script",
                    ));
                }
                Item::Config(_, settings) => {
                    self.has_config = true;
                    settings
                        .iter()
                        .try_for_each(|setting| self.apply(setting))?;
                }
                Item::MapDeclaration(declaration) => self.script.map_declarations.push(declaration),
                Item::Macro(definition) => self.script.macros.add(definition)?,
                Item::Probe(probe) => self.script.probes.push(probe),
            }
        }
        Ok(())
    }

    fn import(&mut self, path: &Name, from: &Source) -> Result<(), Diagnostic> {
        let refuse = |message: String| Diagnostic::error(path.span, message);
        for source in self
            .host
            .import(&path.text, from.directory.as_deref())
            .map_err(refuse)?
        {
            if !self
                .imported
                .insert((source.directory.clone(), file_name(&source).to_owned()))
            {
                continue;
            }
            if self.imported.len() > MOST_IMPORTS {
                return Err(refuse(format!(
                    "A script can import at most {MOST_IMPORTS} files"
                )));
            }
            if source.name.ends_with(".h") {
                self.header(source)?;
            } else {
                self.file(source, false)?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, setting: &Setting) -> Result<(), Diagnostic> {
        let Setting { name, value, span } = setting;
        let config = &mut self.script.config;
        config.set(name, value).map_err(|refusal| match refusal {
            Refusal::BadValue(message) => Diagnostic::error(*span, message),
            Refusal::UnknownName => {
                let known = config.readings().into_iter().map(|(name, _)| name);
                Diagnostic::error(*span, format!("{name}: not a known configuration option"))
                    .with_hint(did_you_mean(&name.to_ascii_lowercase(), known))
            }
        })
    }
}

fn file_name(source: &Source) -> &str {
    source.name.rsplit('/').next().unwrap_or_default()
}

/// A probe's name with `$1` and the like filled in.
pub fn fill_pattern(pattern: &Name, positional: &[String]) -> Result<String, Diagnostic> {
    let mut pieces = pattern.text.split('$');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
        match piece[..piece.len() - rest.len()].parse::<usize>() {
            Ok(number) => match number
                .checked_sub(1)
                .and_then(|index| positional.get(index))
            {
                Some(value) => filled += value,
                None => {
                    let message = format!("Positional parameter ${number} is not provided");
                    return Err(Diagnostic::error(pattern.span, message));
                }
            },
            Err(_) => filled.push('$'),
        }
        filled += rest;
    }
    Ok(filled)
}
