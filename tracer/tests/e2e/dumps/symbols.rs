//! A dump whose runtime is not here, and a symbol server on loopback that has it.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::*;

/// Serves files by their keys, to those who give the password `secret`.
fn serve(files: HashMap<String, PathBuf>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/symbols", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let key = request[0]
                .split(' ')
                .nth(1)
                .unwrap()
                .trim_start_matches("/symbols/");
            let is_known = request
                .iter()
                .any(|it| it == "Authorization: Basic OnNlY3JldA==");
            let (status, body) = match files.get(key) {
                _ if !is_known => (401, Vec::new()),
                Some(path) => (200, fs::read(path).unwrap()),
                None => (404, Vec::new()),
            };
            let head = format!(
                "HTTP/1.0 {status} -\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    url
}

/// The keys of Microsoft's conventions, worked out apart from sonde's own code.
fn catalogue(runtime: &Path, program: &Path) -> HashMap<String, PathBuf> {
    let notes = super::program("readelf")
        .arg("-n")
        .arg(runtime.join("libcoreclr.so").display())
        .run();
    let build_id = notes.stdout.split_once("Build ID: ").unwrap().1[..40].to_owned();
    let dll = fs::read(program).unwrap();
    let number = |at: usize| u32::from_le_bytes(dll[at..at + 4].try_into().unwrap());
    let header = number(0x3c) as usize;
    let guid = dll.windows(4).position(|it| it == b"RSDS").unwrap() + 4;
    let order = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15];
    let guid = order.map(|at| format!("{:02x}", dll[guid + at])).concat();
    let files = [
        (
            runtime.join("libcoreclr.so"),
            format!("elf-buildid-{build_id}"),
        ),
        (
            runtime.join("libmscordaccore.so"),
            format!("elf-buildid-coreclr-{build_id}"),
        ),
        (
            program.into(),
            format!("{:08X}{:x}", number(header + 8), number(header + 80)),
        ),
        (program.with_extension("pdb"), format!("{guid}FFFFFFFF")),
    ];
    let entry = |(path, id): (PathBuf, String)| {
        let name = path.file_name().unwrap().display().to_string();
        (format!("{name}/{id}/{name}"), path)
    };
    files.map(entry).into()
}

#[test]
fn fetches_what_a_dump_needs() {
    let dump = Dump::of(&ready(faults(9, &["healthy"])), "Mini");
    let runtime = xtask::dotnet::runtime_folder(9).unwrap();
    let dll = xtask::dotnet::compile(&repository("tracer/tests/workloads/faults.cs")).unwrap();
    let url = serve(catalogue(&runtime, &dll));
    let hide = format!(
        "mount -t tmpfs none {} && mount -t tmpfs none {} && exec setpriv --reuid={USER} --regid={USER} --clear-groups \"$@\"",
        runtime.display(),
        dll.parent().unwrap().display()
    );
    let binary = xtask::cache::public_copy(SONDE.as_ref()).unwrap();
    let elsewhere = |words: &[&str]| {
        (program(binary.display())
            .arg("dotnet")
            .args(words)
            .arg(dump.path.display()))
        .env("HOME", dump.folder.path().display())
        .env("no_proxy", "127.0.0.1")
        .under(["unshare", "-m", "sh", "-c", &hide, "sh"])
    };
    let stack = || elsewhere(&["dump", "analyze", "-c", "clrstack"]);
    stack()
        .fails("no matching DAC")
        .stderr_has("sonde dotnet symbol");

    // The DAC of another runtime is not taken for this one's.
    let wrong = xtask::dotnet::runtime_folder(8)
        .unwrap()
        .display()
        .to_string();
    stack()
        .args(["--files", &wrong])
        .fails("is of another build");

    elsewhere(&["symbol", "--server-path", &url]).fails("the server answered 401");
    let empty = serve(HashMap::new());
    let fetch = |url| elsewhere(&["symbol", "--authenticated-server-path", "secret", url]);
    fetch(&empty)
        .arg("--debugging")
        .fails("no server has this runtime's DAC");
    fetch(&url)
        .run()
        .has("libmscordaccore.so")
        .has("faults.pdb")
        .stderr_has("Found 4 of");
    let line = format!("faults.cs @ {}]", line_of("Console.In.ReadToEnd"));
    stack().run().has(&line);

    // The cache alone is enough too.
    for name in [
        "libmscordaccore.so",
        "libcoreclr.so",
        "faults.dll",
        "faults.pdb",
    ] {
        fs::remove_file(dump.folder.path().join(name)).unwrap();
    }
    stack().run().has(&line);
}
