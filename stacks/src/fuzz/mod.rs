//! Fuzzing targets: a process's files, the kernel's lists, and the memory of runtimes.

mod assemblies;
pub(crate) mod runtimes;

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use object::{Object, ObjectSection};
use sonde_fuzz::{Target, drain, edited, keep, memory_file, seeds};

use crate::debuginfo::DebugSearch;
use crate::elf::Elf;
use crate::file::Root;
use crate::kallsyms::Kallsyms;
use crate::module::Module;
use crate::process::Report;
use crate::symbols::module_names::ModuleNames;
use crate::symbols::perf_map::PerfMap;
use crate::symbols::{Options, demangle};
use crate::unwind::Rule;

#[rustfmt::skip]
pub const TARGETS: &[Target] = &[
    Target { name: "elf-stacks", seeds: seeds::programs, run: program, rounds: 200 },
    Target { name: "go-table", seeds: seeds::edits, run: go_table, rounds: 30 },
    Target { name: "mangled-name", seeds: mangled_names, run: mangled_name, rounds: 500 },
    Target { name: "kernel-lists", seeds: kernel_lists, run: kernel_list, rounds: 1000 },
    Target { name: "perf-map", seeds: perf_maps, run: perf_map, rounds: 300 },
    Target { name: "ecma-metadata", seeds: assemblies::seeds, run: assemblies::read, rounds: 100 },
    Target { name: "portable-pdb", seeds: assemblies::pdbs, run: assemblies::pdb, rounds: 200 },
    Target { name: "memory-python", seeds: seeds::edits, run: |it| runtimes::unwind("python-3.14", it), rounds: 20 },
    Target { name: "memory-ruby", seeds: seeds::edits, run: |it| runtimes::unwind("ruby-4.0-yjit", it), rounds: 20 },
    Target { name: "memory-php", seeds: seeds::edits, run: |it| runtimes::unwind("php-8.5", it), rounds: 20 },
    Target { name: "memory-java", seeds: seeds::edits, run: |it| runtimes::unwind("java-25", it), rounds: 10 },
    Target { name: "memory-node", seeds: seeds::edits, run: |it| runtimes::unwind("node-24", it), rounds: 10 },
    Target { name: "memory-dotnet", seeds: seeds::edits, run: |it| runtimes::unwind("dotnet-10", it), rounds: 10 },
];

fn module(bytes: Vec<u8>) -> Option<Arc<Module>> {
    let elf = Elf::from_bytes(bytes.into()).ok()?;
    Some(Arc::new(Module::new(
        elf,
        Root::default(),
        "/nowhere/out".into(),
    )))
}

fn symbol_options() -> Options {
    Options {
        demangle: true,
        search: DebugSearch::default(),
    }
}

/// Unwinds and names addresses, and says whether any had a name.
fn examine(module: Arc<Module>, addresses: impl IntoIterator<Item = u64>) -> bool {
    let (mut names, options) = (ModuleNames::new(module.clone()), symbol_options());
    let named = addresses.into_iter().filter(|&address| {
        keep(Rule::find(&module, address, address % 2 == 0));
        keep(module.frame_tables().function(address));
        let named = names.name(address, true, &options);
        named.functions.iter().any(|it| it.name.is_some())
    });
    named.count() > 0
}

fn program(input: &[u8]) -> bool {
    let Some(module) = module(input.into()) else {
        return false;
    };
    keep((module.elf.symbol("main"), module.link_delta(0, 4096)));
    let code = [".plt", ".text"].map(|name| module.elf.section(name));
    let addresses = code.into_iter().flatten().flat_map(|code| {
        let step = move |step| {
            code.address
                .wrapping_add(code.bytes.len() as u64 * step / 12)
        };
        (0..12).map(step)
    });
    examine(module, addresses)
}

/// The edits go to the start of each part of the table, which describes the first functions.
fn go_table(input: &[u8]) -> bool {
    type Parts = Vec<Range<usize>>;
    static SOUND: LazyLock<(Vec<u8>, Parts, Vec<u64>)> = LazyLock::new(|| {
        let file = seeds::made_by("go build -ldflags=-s -o out $W/chain_go.go");
        let object = object::File::parse(&*file).unwrap();
        let start = |name| {
            object
                .section_by_name(name)
                .unwrap()
                .file_range()
                .unwrap()
                .0 as usize
        };
        let word = |at: usize| u64::from_le_bytes(*file[at..].first_chunk().unwrap()) as usize;
        let table = start(".gopclntab");
        let offsets = Vec::from_iter((4..9).map(|index| table + word(table + 8 * index)));
        let records = offsets[4] + (word(offsets[4]) >> 32);
        let mut parts = vec![table..table + 72, records..records + 2048];
        parts.extend(offsets.iter().map(|&at| at..at + 512));
        let module = module(file.clone()).unwrap();
        let functions = module.go().unwrap().functions().take(24);
        let addresses = functions.map(|it| it.address + it.size / 2).collect();
        (file, parts, addresses)
    });
    let (file, parts, addresses) = &*SOUND;
    module(edited(file, parts, input)).is_some_and(|module| {
        let functions = module.go().into_iter().flat_map(|it| it.functions());
        drain(functions.take(64).map(|function| function.name()));
        examine(module, addresses.iter().copied())
    })
}

fn mangled_names() -> Vec<Vec<u8>> {
    seeds::texts(&[
        "_ZNKSt6vectorIN6shapes3BoxIdEESaIS2_EE4sizeEv",
        "_ZN1a1fIJiPFvRKcEEEEDTcl1gspfp_EEDpT_.cold",
        "_ZN3app3run17h0123456789abcdefE",
        "_RINvNtCs1234_3app4jobs3runRShEB4_",
    ])
}

fn mangled_name(input: &[u8]) -> bool {
    demangle(&String::from_utf8_lossy(input)).is_some()
}

fn kernel_lists() -> Vec<Vec<u8>> {
    let mut lists = seeds::texts(&[
        "ffffffff81000000 T _text\nffffffff81000010 t __pfx_f\nffffffffc0001000 t g\t[bpf]\n",
        "7f00-7f80 r-xp 00026000 fe:01 42      /a b/c.so (deleted)\n1-2 rw-p 00000000 00:00 0 \n",
    ]);
    lists.push([&[10; 64][..], b"/bin/sh\0", &[1; 16]].concat());
    lists
}

/// As kallsyms, as a process's mappings, and as a record of perf.
fn kernel_list(input: &[u8]) -> bool {
    let symbols = Kallsyms::parse(input).unwrap_or_default();
    keep((symbols.address_of("g"), symbols.find(u64::MAX)));
    let report = (input.first()).and_then(|&kind| Report::parse(kind.into(), 1 << 13, input, 0));
    symbols.find(0xffff_ffff_8100_0004).is_some()
        | !crate::maps::parse(input).is_empty()
        | report.is_some()
}

fn perf_maps() -> Vec<Vec<u8>> {
    seeds::texts(&["1000 100 old name\r\n0x2000 0x10 other\n1080 10 new\n"])
}

fn perf_map(input: &[u8]) -> bool {
    let mut map = PerfMap::new(memory_file(input).into());
    map.catch_up();
    keep((map.find(0), map.find(u64::MAX), map.memory()));
    map.find(0x1084).is_some()
}

#[test]
fn targets_survive_damage() {
    sonde_fuzz::check(TARGETS);
}
