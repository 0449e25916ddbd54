//! Files that are not whole dumps, and DACs that misbehave.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::*;

#[test]
fn bad_files_and_bad_dacs_get_errors() {
    let dump = Dump::of(&ready(faults(8, &["healthy"])), "Heap");
    let bytes = fs::read(&dump.path).unwrap();
    let other = dump.folder.path().join("other");
    for (contents, message) in [
        (&bytes[..bytes.len() - 1], "the dump is cut off: it has"),
        (&bytes[..200], "cut off within its headers"),
        (&bytes[..20], "cut off within its headers"),
        (b"", "the file is empty"),
        (b"MDMP....", "Windows minidump"),
        (b"some text", "not an ELF core file"),
        (
            &fs::read("/bin/true").unwrap(),
            "it is a program or a library",
        ),
    ] {
        fs::write(&other, contents).unwrap();
        sonde(["dotnet", "diagnose"])
            .arg(other.display())
            .fails(message);
    }

    // As root, which the DAC must not be.
    let with_dac = |dac: String| {
        let analyze = sonde([
            "dotnet",
            "dump",
            "analyze",
            "-c",
            "clrthreads",
            "-c",
            "threads",
        ]);
        analyze.args(["--dac".into(), dac]).arg(dump.path.display())
    };
    with_dac(workload_path("false_dac")).fails("(error 0xdac00000)");
    with_dac(workload_path("false_dac.crash"))
        .fails("crashed (signal: 4")
        .has("*0 0x");
    with_dac(workload_path("plugin")).fails("it is some other library");

    survives_damage(&dump, &bytes);
}

/// Overwrites the types, lengths and references of objects. Damage to the runtime's own records
/// can send the DAC into a loop, which takes a minute to be given up.
fn survives_damage(dump: &Dump, bytes: &[u8]) {
    let [spaces] = dump.answers(["eeheap -gc"]);
    let word = |at: u64| u64::from_le_bytes(*bytes[at as usize..].first_chunk().unwrap());
    let offset_of = |address: u64| {
        let mut headers = (0..word(56) & 0xffff).map(|index| word(32) + index * 56);
        let header = headers.find(|at| address.wrapping_sub(word(at + 16)) < word(at + 32))?;
        Some(word(header + 8) + address - word(header + 16))
    };
    let segments = spaces["segments"].as_array().unwrap().iter();
    let places = segments.flat_map(|segment| {
        let start = offset_of(u64::from_str_radix(text(&segment["start"]), 16).unwrap()).unwrap();
        (start..start + segment["allocated"].as_u64().unwrap()).step_by(8)
    });
    let words = places.map(|place| (word(place), place));
    let pointers: Vec<_> = words.filter(|it| (1..1 << 47).contains(&it.0)).collect();
    let file = File::options().write(true).open(&dump.path).unwrap();
    let commands = [
        "diagnose",
        "dumpheap -stat",
        "clrstack -all -a",
        "dumpasync -t -c -f",
        "gcroot -type String",
        "eeheap",
        "dso | do",
    ];
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..3 {
        for _ in 0..pointers.len() / 100 {
            let [(_, place), (other, _)] =
                [(); 2].map(|()| pointers[random.usize(..pointers.len())]);
            let word = [other, other + 8, 0, u64::MAX, random.u64(..)][random.usize(..5)];
            file.write_all_at(&word.to_le_bytes(), place).unwrap();
        }
        let out = dump.analyze(&commands).arg("--json").try_run();
        assert!(matches!(out.status.code(), Some(0 | 1)), "{out}");
        assert_eq!(out.stderr_lacks("panicked").json().len(), commands.len());
    }
}
