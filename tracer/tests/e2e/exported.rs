//! `--emit-elf`: other loaders take the object.

use aya::programs::Program;
use libbpf_rs::{MapCore, MapFlags};

use crate::harness::*;

const SCRIPTS: [&str; 5] = [
    "t:syscalls:sys_enter_getppid /pid == 1/ { @calls = count(); }",
    r#"t:syscalls:sys_enter_openat /pid == 1/ {
        @start[tid] = nsecs; @paths[comm, str(args.filename)] = count(); @[ustack, kstack] = count();
        for ($i : 0..args.flags) { printf("%d %d\n", $i, curtask->real_parent->tgid); } }
    interval:s:1 { print(@paths); clear(@paths); }"#,
    "t:syscalls:sys_enter_* /pid == 1/ { @start[tid] = nsecs; }
    t:syscalls:sys_exit_* /@start[tid]/ { @ns[probe] = hist(nsecs - @start[tid]); delete(@start, tid); }",
    r#"begin { printf("start\n"); } profile:hz:99 /pid == 1/ { @[comm] = count(); } end { clear(@); }"#,
    "uprobe:libc:malloc /pid == 1/ { @size = max(arg0); } uretprobe:libc:malloc /pid == 1/ { @last = retval; }
    rawtracepoint:sched_switch /pid == 1/ { @switches++; }",
];

fn each_object(check: impl Fn(&str)) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("script.o").display().to_string();
    for text in SCRIPTS {
        script(text).args(["--emit-elf", &path]).run();
        check(&path);
    }
}

#[test]
fn libbpf_loads_it() {
    each_object(|path| {
        let opened = libbpf_rs::ObjectBuilder::default().open_file(path);
        assert_ne!(opened.unwrap().load().unwrap().progs().count(), 0);
    });
}

#[test]
fn bpftool_loads_it_and_shows_the_lines_of_the_script() {
    // Its own mount, so that what it pins goes when it does.
    let commands = "mount -t bpf bpf /sys/fs/bpf && bpftool prog loadall $0 /sys/fs/bpf/all &&
        for pin in /sys/fs/bpf/all/*; do bpftool prog dump xlated pinned $pin linum; done";
    each_object(|path| {
        let bpftool = program("unshare").args(["-m", "sh", "-c", commands, path]);
        bpftool
            .run()
            .matches(r"^; .*/pid == 1/.* \[file:stdin line_num:1 ");
    });
}

#[test]
fn aya_loads_it() {
    each_object(|path| {
        let mut object = aya::Ebpf::load_file(path).unwrap();
        assert_ne!(object.programs().count(), 0);
        for (name, program) in object.programs_mut() {
            let loaded = match program {
                Program::TracePoint(it) => it.load(),
                Program::RawTracePoint(it) => it.load(),
                Program::PerfEvent(it) => it.load(),
                Program::UProbe(it) => it.load(),
                other => panic!("{name} is a {:?}", other.prog_type()),
            };
            loaded.unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    });
}

#[test]
fn its_probes_run_under_another_loader() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("script.o");
    let target = workload("getppid").args([1, 1]).spawn_held();
    // libbpf attaches this kind even where tracefs is not mounted.
    let text = "rawtracepoint:kmem_cache_free /pid == $1/ { @mark = 0x0123456789abcdef; }";
    script(text)
        .arg("--emit-elf")
        .arg(path.display())
        .arg(target.pid())
        .run();
    let opened = libbpf_rs::ObjectBuilder::default().open_file(&path);
    let object = opened.unwrap().load().unwrap();
    let _links = Vec::from_iter(object.progs_mut().map(|it| it.attach().unwrap()));
    let has_mark = || {
        let values = object
            .maps()
            .filter_map(|map| map.lookup(&[0; 4], MapFlags::ANY).ok()?);
        let mark = 0x0123_4567_89ab_cdef_u64.to_ne_bytes();
        Vec::from_iter(values)
            .concat()
            .windows(8)
            .any(|word| word == mark)
    };
    assert!(!has_mark());
    target.resume();
    target.finish();
    assert!(has_mark());
}
