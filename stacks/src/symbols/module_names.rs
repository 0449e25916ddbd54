//! All that names the addresses of one module, each part loaded when it is first needed.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::demangle::demangle;
use super::lines::Lines;
use super::table::{SymbolTable, find_stub};
use super::{Language, Options};
use crate::elf::Elf;
use crate::module::Module;

/// What one address is, to a programmer.
#[derive(Debug, Default)]
pub struct Named {
    /// Where the outermost function starts, as linked.
    pub start: u64,
    /// Innermost first. All but the last were inlined.
    pub functions: Vec<Function>,
}

#[derive(Debug, Default)]
pub struct Function {
    pub name: Option<String>,
    pub language: Language,
    pub source: Option<(String, u32)>,
}

pub struct ModuleNames {
    module: Arc<Module>,
    debug_file: OnceCell<Option<Elf>>,
    symbols: OnceCell<SymbolTable>,
    lines: OnceCell<Option<Lines>>,
    /// By address as linked, and whether sources were asked for.
    named: HashMap<(u64, bool), Rc<Named>>,
    pub last_used: u64,
}

impl ModuleNames {
    pub fn new(module: Arc<Module>) -> Self {
        Self {
            module,
            debug_file: OnceCell::new(),
            symbols: OnceCell::new(),
            lines: OnceCell::new(),
            named: HashMap::default(),
            last_used: 0,
        }
    }

    /// Whether any address space that is still known has the module.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.module) > 1
    }

    /// A rough count of bytes.
    pub fn memory(&self) -> usize {
        const PER_ADDRESS: usize = 256;
        let lines = self
            .lines
            .get()
            .and_then(Option::as_ref)
            .map_or(0, Lines::memory);
        self.symbols.get().map_or(0, SymbolTable::memory) + lines + self.named.len() * PER_ADDRESS
    }

    pub fn name(&mut self, address: u64, with_sources: bool, options: &Options) -> Rc<Named> {
        if let Some(named) = self.named.get(&(address, with_sources)) {
            return named.clone();
        }
        let named = Rc::new(if self.module.is_replaced() {
            Named::default()
        } else {
            let in_go = self.name_in_go(address, with_sources);
            in_go.unwrap_or_else(|| self.name_natively(address, with_sources, options))
        });
        self.named.insert((address, with_sources), named.clone());
        named
    }

    fn name_in_go(&self, address: u64, with_sources: bool) -> Option<Named> {
        let function = self.module.go()?.find(address)?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let named = |name, source| Function {
            name: Some(text(name)),
            language: Language::Go,
            source,
        };
        let functions = if with_sources {
            let calls = function.calls(address).into_iter();
            calls
                .map(|call| {
                    named(
                        call.name,
                        call.source.map(|(file, line)| (text(file), line)),
                    )
                })
                .collect()
        } else {
            vec![named(function.name(), None)]
        };
        Some(Named {
            start: function.address,
            functions,
        })
    }

    fn name_natively(&self, address: u64, with_sources: bool, options: &Options) -> Named {
        let readable = |name: Option<&[u8]>, source| {
            let name = name.map(String::from_utf8_lossy);
            let (name, language) = match name.as_deref().and_then(demangle) {
                Some((demangled, language)) if options.demangle => (Some(demangled), language),
                other => (
                    name.map(String::from),
                    other.map_or(Language::C, |(_, language)| language),
                ),
            };
            Function {
                name,
                language,
                source,
            }
        };
        if let Some((target, start)) = find_stub(&self.module, address) {
            let mut function = readable(target, None);
            function.name = Some(
                function
                    .name
                    .map_or_else(|| "[plt]".into(), |name| name + "@plt"),
            );
            return Named {
                start,
                functions: vec![function],
            };
        }
        let symbol = self.symbols(options).find(address);
        let lines = with_sources.then(|| self.lines(options)).flatten();
        let mut calls = lines.map(|lines| lines.calls(address)).unwrap_or_default();
        let (name, source) = calls
            .pop()
            .map_or((None, None), |call| (call.name, call.source));
        let outermost = readable(symbol.map(|(name, _)| name).or(name.as_deref()), source);
        let inlined = calls
            .into_iter()
            .map(|call| readable(call.name.as_deref(), call.source));
        Named {
            start: symbol.map_or(address, |(_, start)| start),
            functions: inlined.chain([outermost]).collect(),
        }
    }

    fn debug_file(&self, options: &Options) -> Option<&Elf> {
        let Module {
            elf, path, root, ..
        } = &*self.module;
        self.debug_file
            .get_or_init(|| options.search.find(elf, path, root))
            .as_ref()
    }

    fn symbols(&self, options: &Options) -> &SymbolTable {
        self.symbols.get_or_init(|| {
            let elf = &self.module.elf;
            let more = || {
                self.debug_file(options)
                    .cloned()
                    .or_else(|| elf.mini_debug_info())
            };
            let more = (!elf.has_section(".symtab")).then(more).flatten();
            SymbolTable::new([elf.clone()].into_iter().chain(more).collect())
        })
    }

    fn lines(&self, options: &Options) -> Option<&Lines> {
        let load = || {
            let elf = &self.module.elf;
            let debug = if elf.has_section(".debug_info") {
                elf
            } else {
                self.debug_file(options)?
            };
            Lines::new(
                debug,
                options
                    .search
                    .find_supplement(debug, &self.module.root)
                    .as_ref(),
            )
        };
        self.lines.get_or_init(load).as_ref()
    }
}
