//! `--info`: this build, and what this kernel offers. The headings and names are bpftrace's,
//! since scripts search for them.

use std::fmt::Write;
use std::path::Path;

use sonde_ebpf::Feature;

use crate::script::BPFTRACE_VERSION;

pub fn report() -> String {
    let system = rustix::system::uname();
    let [name, release, version, machine] = [
        system.sysname(),
        system.release(),
        system.version(),
        system.machine(),
    ]
    .map(|text| text.to_string_lossy());
    let mut text = format!(
        "System\n  OS: {name} {release} {version}\n  Arch: {machine}\n\n\
         Build\n  version: {BPFTRACE_VERSION}\n  sonde: v{}\n  LLVM: none\n",
        env!("CARGO_PKG_VERSION")
    );
    text += "  libdw (DWARF support): yes\n  libsystemd (systemd notify support): yes\n";
    text += "  dwunwind (DWARF stack unwinding): yes\n";

    let exists = |path| Path::new(path).exists();
    let has_btf = exists("/sys/kernel/btf/vmlinux");
    let has_kprobes = exists("/sys/bus/event_source/devices/kprobe");
    let has_uprobes = exists("/sys/bus/event_source/devices/uprobe");
    let kernel_symbols = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    let has_fprobes = has_kprobes && kernel_symbols.contains(" register_fprobe_ips\n");
    let btf_files = std::fs::read_dir("/sys/kernel/btf").map_or(0, Iterator::count);
    let helpers = [
        ("dpath", has_btf),
        ("get_tai_ns", Feature::TaiTime.is_present()),
        ("get_func_ip", Feature::AttachCookie.is_present()),
        ("lookup_percpu_elem", Feature::LookupPerCpu.is_present()),
        ("loop", Feature::Loop.is_present()),
    ];
    let features = [("btf", has_btf), ("module btf", btf_files > 1)];
    let probes = [
        ("kprobe", has_kprobes),
        (
            "kprobe_multi",
            has_fprobes && Feature::KprobeBatches.is_present(),
        ),
        ("kprobe_session", false),
        ("uprobe", has_uprobes),
        (
            "uprobe_multi",
            has_uprobes && Feature::UprobeBatches.is_present(),
        ),
        ("iter", has_btf),
    ];
    let sections: [(_, &[_]); 3] = [
        ("Kernel helpers", &helpers),
        ("Kernel features", &features),
        ("Probe types", &probes),
    ];
    for (heading, entries) in sections {
        let _ = writeln!(text, "\n{heading}");
        for &(name, present) in entries {
            let _ = writeln!(text, "  {name}: {}", if present { "yes" } else { "no" });
        }
    }
    text
}
