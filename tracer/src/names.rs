//! Names for the stacks and symbols in a script's output.

use std::path::PathBuf;

use sonde_dsl::config::Config;
use sonde_ebpf::KernelNames;
use sonde_report::names::{Detail, Frame, Language, StackEnd, Symbols};
use sonde_stacks::debuginfo::DebugSearch;
use sonde_stacks::symbols::Options;
use sonde_stacks::{self as stacks, End, Location, Processes, Symbolizer, Trace};

pub struct MachineSymbols {
    processes: Processes,
    symbolizer: Symbolizer,
}

impl MachineSymbols {
    /// `processes` is the handle that the engine was given.
    pub fn new(processes: Processes, config: &Config, debug_directories: Vec<PathBuf>) -> Self {
        let options = Options {
            demangle: config.cpp_demangle,
            search: DebugSearch::new(debug_directories),
        };
        let mut names = None;
        let describe_kernel = Box::new(move |address| {
            names
                .get_or_insert_with(KernelNames::new)
                .as_mut()?
                .describe(address)
        });
        Self {
            symbolizer: Symbolizer::new(processes.clone(), options, describe_kernel),
            processes,
        }
    }
}

impl Symbols for MachineSymbols {
    fn stack(
        &mut self,
        user: bool,
        leaf: &[u8],
        detail: Detail,
        visit: &mut dyn FnMut(&Frame<'_>),
    ) -> StackEnd {
        let detail = match detail {
            Detail::Address => None,
            Detail::BuildId => Some(stacks::Detail::Module),
            Detail::Function => Some(stacks::Detail::Function),
            Detail::Source => Some(stacks::Detail::Source),
        };
        let Trace {
            space,
            locations,
            end,
        } = Trace::decode(leaf, user);
        for location in locations {
            // A runtime's frame has nothing to show but its name.
            match detail.or(location.source().map(|_| stacks::Detail::Function)) {
                Some(detail) => self
                    .symbolizer
                    .frames(space, location, detail, &mut |frame| visit(&convert(frame))),
                None => visit(&Frame {
                    address: location.address,
                    ..Frame::default()
                }),
            }
        }
        match end {
            End::Whole => StackEnd::Whole,
            End::Cut => StackEnd::Cut,
            End::Lost => StackEnd::Lost,
        }
    }

    fn frame(
        &mut self,
        address_space: Option<u64>,
        address: u64,
        visit: &mut dyn FnMut(&Frame<'_>),
    ) {
        self.symbolizer.frames(
            address_space.map(|token| self.processes.space_of_token(token)),
            Location::at(address),
            stacks::Detail::Function,
            &mut |frame| visit(&convert(frame)),
        );
    }
}

fn convert<'a>(frame: &stacks::Frame<'a>) -> Frame<'a> {
    Frame {
        address: frame.address,
        function: frame.function,
        offset: frame.offset,
        module: frame.module,
        source: frame.source,
        inlined: frame.inlined,
        build_id: frame.build_id,
        language: match frame.language {
            stacks::Language::C | stacks::Language::Kernel => Language::C,
            stacks::Language::Cpp => Language::Cpp,
            stacks::Language::Rust => Language::Rust,
            stacks::Language::Go => Language::Go,
            stacks::Language::Jit => Language::Jit,
            stacks::Language::Python
            | stacks::Language::Ruby
            | stacks::Language::Php
            | stacks::Language::Java
            | stacks::Language::JavaScript
            | stacks::Language::DotNet => Language::Managed,
        },
    }
}
