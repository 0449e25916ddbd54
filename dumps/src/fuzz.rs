//! Fuzzing targets: core files, and methods' IL.

use std::sync::LazyLock;

use sonde_fuzz::{Target, keep, memory_file, seeds};
use sonde_stacks::assembly::{Assembly, Metadata, Table};

use crate::{Dump, Search};

#[rustfmt::skip]
pub const TARGETS: &[Target] = &[
    Target { name: "core-file", seeds: || vec![core()], run: core_file, rounds: 500 },
    Target { name: "il-code", seeds: methods, run: method, rounds: 300 },
];

/// One thread, and the start of one program. A real dump is too large to mutate.
fn core() -> Vec<u8> {
    use object::elf::{NT_FILE, NT_PRSTATUS, PT_LOAD, PT_NOTE};
    const BASE: u64 = 0x10000;
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
    let note = |kind: u32, body: Vec<u8>| {
        let header = [5, body.len() as u32, kind].map(u32::to_le_bytes);
        [header.as_flattened(), b"CORE\0\0\0\0", &body].concat()
    };
    let files = [
        words(&[1, 4096, BASE, BASE + 8192, 0]),
        b"/nowhere/a\0\0".into(),
    ]
    .concat();
    let notes = [note(NT_PRSTATUS.0, vec![1; 400]), note(NT_FILE.0, files)].concat();
    let image = std::fs::read("/bin/true").unwrap()[..1024].to_vec();
    let mut header = image[..64].to_vec();
    // Its type is a core's, and it has two segments.
    (header[16], header[56]) = (4, 2);
    let (start, length) = (64 + 2 * 56, notes.len() as u64);
    let notes_header = words(&[PT_NOTE.0.into(), start, 0, 0, length, 0, 4]);
    let image_header = words(&[PT_LOAD.0.into(), start + length, BASE, 0, 1024, 1024, 1]);
    [header, notes_header, image_header, notes, image].concat()
}

fn core_file(input: &[u8]) -> bool {
    let Ok(dump) = Dump::new(memory_file(input), Search::default()) else {
        return false;
    };
    keep(dump.runtime().is_ok());
    // Nothing here follows a path, which could name any file of this machine.
    for range in dump.core.mappings.iter().map(|it| &it.addresses).take(16) {
        keep((dump.core.held(range), dump.core.extent(range.start)));
        keep((
            dump.core.read(range.start, &mut [0; 64]),
            dump.image_at(range.start),
        ));
    }
    !dump.images.is_empty()
}

static ASSEMBLY: LazyLock<(Assembly, Metadata)> = LazyLock::new(|| {
    let [file, _] = seeds::assembly("leaks");
    let assembly = Assembly::new(file.into()).unwrap();
    (assembly.clone(), assembly.metadata().unwrap())
});

/// Those with the short form of header.
fn methods() -> Vec<Vec<u8>> {
    let (assembly, metadata) = &*ASSEMBLY;
    let code = |row| {
        let body = assembly.at(metadata.cell(Table::MethodDef, row, 0)?)?;
        (body[0] & 3 == 2).then(|| body[1..][..usize::from(body[0] >> 2)].to_vec())
    };
    (1..=metadata.rows(Table::MethodDef))
        .filter_map(code)
        .collect()
}

fn method(input: &[u8]) -> bool {
    let mut rest = input;
    while crate::commands::il::decode(&mut rest, input.len(), &ASSEMBLY.1).is_some() {}
    rest.is_empty()
}

#[test]
fn targets_survive_damage() {
    sonde_fuzz::check(TARGETS);
}
