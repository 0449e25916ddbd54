//! Damaged and crafted files give what names they can, and nothing worse.

use std::process::Command;
use std::sync::Arc;

use object::{Object, ObjectSection};

use super::module_names::ModuleNames;
use super::*;
use crate::elf::Elf;
use crate::file::Root;
use crate::module::Module;
use crate::unwind::Rule;

/// Runs a compiler that reads `source` and writes `out`.
fn build(name: &str, source: &str, command: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), source).unwrap();
    let status = Command::new("sh")
        .args(["-c", command])
        .current_dir(&folder)
        .status();
    assert!(status.unwrap().success(), "{command}");
    std::fs::read(folder.path().join("out")).unwrap()
}

/// Unwinds and names addresses all through the code, and gives the names.
fn examine(bytes: Vec<u8>, addresses: &[u64]) -> Vec<String> {
    let Ok(elf) = Elf::from_bytes(bytes.into()) else {
        return Vec::new();
    };
    let module = Arc::new(Module::new(elf, Root::default(), "/nowhere/out".into()));
    let options = Options {
        demangle: true,
        search: DebugSearch::default(),
    };
    let mut names = ModuleNames::new(module.clone());
    let mut found = Vec::new();
    for &address in addresses {
        Rule::find(&module, address, false);
        let named = names.name(address, true, &options);
        found.extend(
            named
                .functions
                .iter()
                .filter_map(|function| function.name.clone()),
        );
    }
    found
}

fn code_addresses(bytes: &[u8]) -> Vec<u64> {
    let object = object::File::parse(bytes).unwrap();
    let sections = [".plt", ".text"]
        .into_iter()
        .filter_map(|name| object.section_by_name(name));
    sections
        .flat_map(|code| (0..64).map(move |step| code.address() + code.size() * step / 64))
        .collect()
}

fn survives_damage(sound: &[u8], expected: &str, rounds: u64) {
    let addresses = code_addresses(sound);
    assert!(
        examine(sound.to_vec(), &addresses)
            .iter()
            .any(|name| name.contains(expected))
    );
    let object = object::File::parse(sound).unwrap();
    let sections = object.sections().filter_map(|section| section.file_range());
    let headers = [(0, 1024), (sound.len() as u64 - 2048, 2048)];
    let parts: Vec<_> = sections
        .filter(|&(_, size)| size > 0)
        .chain(headers)
        .collect();
    for seed in 0..rounds {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), sound.to_vec());
        for _ in 0..random.u32(1..20) {
            let (start, size) = parts[random.usize(..parts.len())];
            let reach = if random.bool() { size } else { size.min(96) };
            let place = bytes[(start + random.u64(..reach)) as usize..].iter_mut();
            let fill = [0, 0xff, 0x7f, random.u8(..)][random.usize(..4)];
            place
                .take(1 << random.u32(..4))
                .for_each(|byte| *byte = fill);
        }
        examine(bytes, &addresses);
    }
}

#[test]
fn a_damaged_cpp_program() {
    let source = "#include <cstdio>\nnamespace n { inline void a(int i) { printf(\"%d\", i); }
        void b(int i) { while (i--) a(i); } }\nint main(int c, char **) { n::b(c); }";
    survives_damage(
        &build("a.cpp", source, "c++ -O2 -g a.cpp -o out"),
        "n::a(int)",
        1500,
    );
}

#[test]
fn a_damaged_go_program() {
    let bytes = build(
        "a.go",
        "package main\nfunc main() {}",
        "go build -ldflags=-s -o out a.go",
    );
    survives_damage(&bytes, "runtime.", 300);
}

#[test]
fn inlined_calls_nested_a_million_deep() {
    let source = r#"
        .text; .globl f; .type f, @function; f: .fill 16, 1, 0x90; .size f, 16
        .section .debug_abbrev
        .byte 1, 0x11, 1, 0x11, 1, 0x12, 7, 0, 0  # A unit with an address and a length.
        .byte 2, 0x2e, 1, 0x11, 1, 0x12, 7, 0, 0  # A function, likewise.
        .byte 3, 0x1d, 1, 0, 0, 0                 # An inlined call with children.
        .section .debug_info
        .long 2f - 1f
        1: .short 4; .long 0; .byte 8
        .byte 1; .quad f, 16
        .byte 2; .quad f, 16
        .fill 1000000, 1, 3
        .fill 1000002, 1, 0
        2:
    "#;
    let bytes = build("a.s", source, "cc -shared -nostdlib a.s -o out");
    let addresses = code_addresses(&bytes);
    assert_eq!(examine(bytes, &addresses[..1]), ["f"]);
}

fn elf_of(source: &str, then: &str) -> std::io::Result<Elf> {
    let command = format!("cc -shared -nostdlib a.s -o out; {then}");
    Elf::from_bytes(build("a.s", source, &command).into())
}

#[test]
fn compressed_sections_may_not_dwarf_their_file() {
    let sizes = |each: usize, format: &str| {
        let source =
            format!(".section .debug_info\n.zero {each}\n.section .debug_line\n.zero {each}\n");
        let compress = format!("objcopy --compress-debug-sections={format} out");
        let elf = elf_of(&source, &compress).unwrap();
        elf.section(".debug_info").map(|it| it.bytes.len())
    };
    for format in ["zlib", "zstd"] {
        assert_eq!(sizes(900_000, format), Some(900_000));
        assert_eq!(sizes(1_100_000, format), None);
    }
}

#[test]
fn endless_names_and_tables_are_cut() {
    let name = "n".repeat(100_000);
    let elf = elf_of(&format!(".globl {name}, f\n{name}: f: nop\n"), "").unwrap();
    assert!(elf.export("f").is_some() && elf.export(&name).is_some() && elf.export("g").is_none());
    let object = elf.object().unwrap();
    let long = || {
        object
            .symbols()
            .find(|it| object::ObjectSymbol::name(it) == Ok(&name))
    };
    let count = elf.named(std::iter::from_fn(long).take(1000)).count();
    assert_eq!(count as u64, elf.bytes().most_expanded() / 100_000);
    assert!(count < 100);

    let mut bytes = elf.bytes().to_vec();
    // The count of sections, whose headers come last.
    bytes[60..62].copy_from_slice(&9000u16.to_le_bytes());
    bytes.resize(bytes.len() + 9000 * 64, 0);
    assert!(object::File::parse(&*bytes).is_ok() && Elf::from_bytes(bytes.into()).is_err());
}
