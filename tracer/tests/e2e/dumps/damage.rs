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

/// Overwrites words that point into the heap or at types, of which the runtime's records are made.
fn survives_damage(dump: &Dump, bytes: &[u8]) {
    let [found] = dump.answers(["dumpheap -type ^System.String$ | first"]);
    let parse = |name| u64::from_str_radix(text(&found["objects"][0][name]), 16).unwrap();
    let regions = [parse("address") >> 26, parse("mt") >> 26];
    let words = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| u64::from_le_bytes(word));
    let pointers: Vec<_> = words
        .zip(0u64..)
        .filter(|it| regions.contains(&(it.0 >> 26)))
        .collect();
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
        for _ in 0..pointers.len() / 200 {
            let [(_, place), (other, _)] =
                [(); 2].map(|()| pointers[random.usize(..pointers.len())]);
            let word = [other, other + 8, 0, u64::MAX, random.u64(..)][random.usize(..5)];
            file.write_all_at(&word.to_le_bytes(), place * 8).unwrap();
        }
        let out = dump.analyze(&commands).arg("--json").try_run();
        assert!(matches!(out.status.code(), Some(0 | 1)), "{out}");
        assert_eq!(out.stderr_lacks("panicked").json().len(), commands.len());
    }
}
