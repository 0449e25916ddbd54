//! Sound inputs, made from the project's own scripts, manual and workloads.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use xtask::shell::{Run, repository};

pub fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().into()).collect()
}

/// For a target that reads [`crate::edits`]: lists that end in the middle of one, so that the first
/// are harmless and any that grow are not.
pub fn edits() -> Vec<Vec<u8>> {
    let list = |seed: u64| {
        let mut bytes = vec![0; 11 + 12 * (seed as usize / 3)];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    };
    (0..8).map(list).collect()
}

/// The files of a folder of the repository that have this extension, by name.
pub fn files(folder: &str, extension: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(repository().join(folder)).expect(folder);
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == extension));
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

/// The manual's examples in one language.
pub fn examples(language: &str) -> Vec<Vec<u8>> {
    let pages = String::from_utf8(files("docs", "md").concat()).unwrap();
    let fence = format!("```{language}\n");
    let examples = pages.split(&fence).skip(1);
    Vec::from_iter(examples.filter_map(|rest| Some(rest.split_once("```")?.0.into())))
}

fn workloads() -> PathBuf {
    repository().join("tracer/tests/workloads")
}

/// The file `out` that a shell command makes in an empty folder. `$W` is the workloads' folder.
pub fn made_by(command: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-ec", command]).env("W", workloads());
    shell.current_dir(&folder).read_quietly().unwrap();
    fs::read(folder.path().join("out")).unwrap()
}

/// Small programs, with USDT notes, C++, two versions of DWARF and each kind of compression.
pub fn programs() -> Vec<Vec<u8>> {
    const CC: &str = "cc -O2 -Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=4096 -o out";
    let commands = [
        "-g $W/functions.c",
        "-gdwarf-4 -fno-asynchronous-unwind-tables -O0 $W/functions.c",
        "-g $W/markers.c",
        "-g $W/chain_cpp.cpp -lstdc++",
        "-g -gz $W/markers.c",
        "-g $W/markers.c; objcopy --compress-debug-sections=zstd out",
        "$W/markers.c; objcopy --only-keep-debug out d; xz -0k d
         objcopy -S --add-gnu-debuglink d --add-section .gnu_debugdata=d.xz out",
    ];
    Vec::from_iter(commands.map(|rest| made_by(&format!("{CC} {rest}"))))
}

/// The assembly of a C# workload, and its PDB.
pub fn assembly(name: &str) -> [Vec<u8>; 2] {
    let dll = xtask::dotnet::compile(&workloads().join(format!("{name}.cs"))).unwrap();
    [dll.with_extension("dll"), dll.with_extension("pdb")].map(|path| fs::read(path).unwrap())
}

/// A file that comes with a .NET runtime.
pub fn of_dotnet(version: u32, name: &str) -> Vec<u8> {
    fs::read(xtask::dotnet::runtime_folder(version).unwrap().join(name)).unwrap()
}

/// What the runtime records of a short run of the workload `chain`, with these providers.
pub fn nettrace(providers: &str) -> Vec<u8> {
    let dotnet = xtask::runtimes::Runtime::named("dotnet-10").unwrap();
    let chain = xtask::shell::join(dotnet.command("chain").unwrap());
    // With counters running, the runtime sometimes crashes as it exits.
    made_by(&format!(
        "TMPDIR=. DOTNET_EventPipeOutputStreaming=1 \
         DOTNET_EnableEventPipe=1 DOTNET_EventPipeRundown=0 DOTNET_EventPipeOutputPath=out \
         DOTNET_EventPipeConfig={providers} {chain} 0.1 1 || test -s out"
    ))
}
