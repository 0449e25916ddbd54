//! From addresses to the names of functions.

mod demangle;
mod kernel;
pub mod limited;
mod lines;
pub(crate) mod module_names;
pub(crate) mod perf_map;
mod table;
#[cfg(test)]
mod tests;

use foldhash::HashMap;

use crate::debuginfo::DebugSearch;
use crate::process::{Code, Place, Processes, SpaceId};
use crate::trace::Location;
pub use demangle::demangle;
pub use kernel::DescribeAddress;
use kernel::KernelSymbols;
use module_names::{ModuleNames, Named};
use perf_map::PerfMap;

/// Past roughly this many bytes of tables, those of the modules used least recently are dropped.
const MEMORY_BUDGET: usize = 256 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub enum Language {
    /// Native code whose names are not mangled.
    #[default]
    C,
    Cpp,
    Rust,
    Go,
    /// Compiled at run time.
    Jit,
    Python,
    Ruby,
    Php,
    Java,
    JavaScript,
    DotNet,
    Kernel,
}

/// One function at one address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Frame<'a> {
    pub address: u64,
    pub function: Option<&'a str>,
    /// Bytes from the start of the function; 0 if it was inlined.
    pub offset: u64,
    /// The path of the program or library, or the name of the kernel module.
    pub module: Option<&'a str>,
    /// The file and the line.
    pub source: Option<(&'a str, u32)>,
    /// It was inlined into the function of the next frame.
    pub inlined: bool,
    pub language: Language,
    /// The module's build id, and the address as an offset into its file.
    pub build_id: Option<(&'a [u8], u64)>,
}

/// How much to find out. Each level costs more, and includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd)]
pub enum Detail {
    Module,
    Function,
    /// Lines and inlined calls.
    Source,
}

#[derive(Debug, Clone)]
pub struct Options {
    pub demangle: bool,
    pub search: DebugSearch,
}

/// Reads nothing until it is asked for a name.
pub struct Symbolizer {
    processes: Processes,
    options: Options,
    modules: HashMap<u64, ModuleNames>,
    perf_maps: HashMap<SpaceId, Option<PerfMap>>,
    kernel: KernelSymbols,
    lookups: u64,
}

impl Symbolizer {
    pub fn new(processes: Processes, options: Options, describe_kernel: DescribeAddress) -> Self {
        Self {
            processes,
            options,
            modules: HashMap::default(),
            perf_maps: HashMap::default(),
            kernel: KernelSymbols::new(describe_kernel),
            lookups: 0,
        }
    }

    /// Visits at least one frame for a location, innermost first. `space` is `None` for the kernel.
    pub fn frames(
        &mut self,
        space: Option<SpaceId>,
        location: Location,
        detail: Detail,
        visit: &mut dyn FnMut(&Frame<'_>),
    ) {
        if let Some(frame) = self.processes.source_frame(location) {
            return visit(&frame.as_frame());
        }
        let unnamed = Frame {
            address: location.address,
            ..Frame::default()
        };
        let Some(space) = space else {
            return visit(&self.kernel_frame(location.address, detail));
        };
        let code = self.processes.tracker().code(space, location.instruction());
        match code {
            Some(code @ Code { place: Some(_), .. }) => {
                self.frames_in_file(&code, location, detail, visit)
            }
            Some(code) => {
                let frame = Frame {
                    module: code.file.as_ref().map(|file| file.name.as_str()),
                    ..unnamed
                };
                let compiled = (detail > Detail::Module)
                    .then(|| self.compiled(space, location))
                    .flatten();
                visit(&compiled.map_or(frame, |(name, start)| Frame {
                    function: Some(name),
                    offset: location.address - start,
                    language: Language::Jit,
                    ..frame
                }));
            }
            None => match (detail > Detail::Module)
                .then(|| self.variable(space, location.address))
                .flatten()
            {
                Some(code) => self.frames_in_file(&code, location, Detail::Function, visit),
                None => visit(&unnamed),
            },
        }
    }

    fn kernel_frame(&mut self, address: u64, detail: Detail) -> Frame<'_> {
        let frame = Frame {
            address,
            language: Language::Kernel,
            ..Frame::default()
        };
        if detail == Detail::Module {
            return frame;
        }
        self.kernel.find(address).map_or(frame, |symbol| Frame {
            function: Some(symbol.name),
            offset: address - symbol.address,
            module: symbol.module,
            ..frame
        })
    }

    fn frames_in_file(
        &mut self,
        code: &Code,
        location: Location,
        detail: Detail,
        visit: &mut dyn FnMut(&Frame<'_>),
    ) {
        let Some(place) = &code.place else { return };
        let past_call = u64::from(location.is_return);
        let build_id = place.module.build_id.as_deref();
        let frame = Frame {
            address: location.address,
            module: code.file.as_ref().map(|file| file.name.as_str()),
            build_id: build_id.map(|id| (id, code.file_offset.wrapping_add(past_call))),
            ..Frame::default()
        };
        let named = (detail > Detail::Module).then(|| self.name(place, detail == Detail::Source));
        let Some(named) = named.filter(|named| !named.functions.is_empty()) else {
            return visit(&frame);
        };
        for (index, function) in named.functions.iter().enumerate() {
            let inlined = index + 1 < named.functions.len();
            visit(&Frame {
                function: function.name.as_deref(),
                offset: if inlined {
                    0
                } else {
                    place.address - named.start + past_call
                },
                source: function
                    .source
                    .as_ref()
                    .map(|(file, line)| (file.as_str(), *line)),
                inlined,
                language: function.language,
                ..frame
            });
        }
    }

    fn name(&mut self, place: &Place, with_sources: bool) -> std::rc::Rc<Named> {
        const LOOKUPS_BETWEEN_TRIMS: u64 = 4096;
        self.lookups += 1;
        if self.lookups.is_multiple_of(LOOKUPS_BETWEEN_TRIMS) {
            self.trim();
        }
        let names = self
            .modules
            .entry(place.module.id)
            .or_insert_with(|| ModuleNames::new(place.module.clone()));
        names.last_used = self.lookups;
        names.name(place.address, with_sources, &self.options)
    }

    /// Modules in current use are spared whatever their size: to load them over and over would be
    /// far worse.
    fn trim(&mut self) {
        const RECENT_LOOKUPS: u64 = 1 << 16;
        let knows = |space: &SpaceId| self.processes.tracker().knows(*space);
        (self.perf_maps).retain(|space, map| map.is_some() && knows(space));
        self.modules.retain(|_, names| names.is_in_use());
        let mut total: usize = self.modules.values().map(ModuleNames::memory).sum();
        while total > MEMORY_BUDGET
            && let Some((&id, oldest)) =
                self.modules.iter().min_by_key(|(_, names)| names.last_used)
            && oldest.last_used + RECENT_LOOKUPS < self.lookups
        {
            total -= oldest.memory();
            self.modules.remove(&id);
        }
    }

    fn compiled(&mut self, space: SpaceId, location: Location) -> Option<(&str, u64)> {
        let map = self.perf_maps.entry(space).or_default();
        if map.is_none() {
            *map = self
                .processes
                .tracker()
                .perf_map_now(space)
                .map(PerfMap::new);
        }
        if map.as_mut()?.catch_up() {
            let maps = self.perf_maps.values().flatten();
            if maps.map(PerfMap::memory).sum::<usize>() > 2 * MEMORY_BUDGET {
                self.perf_maps.retain(|&other, _| other == space);
            }
        }
        self.perf_maps[&space]
            .as_ref()?
            .find(location.instruction())
    }

    /// The file in which a global variable has this address.
    fn variable(&mut self, space: SpaceId, address: u64) -> Option<Code> {
        let candidates = self.processes.tracker().data(space, address);
        candidates.into_iter().find(|code| {
            let named = code.place.as_ref().map(|place| self.name(place, false));
            named.is_some_and(|named| {
                named
                    .functions
                    .iter()
                    .any(|function| function.name.is_some())
            })
        })
    }
}
