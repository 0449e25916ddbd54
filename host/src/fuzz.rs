//! Fuzzing targets: programs as probes see them, BTF, tracepoints' formats and probes' names.

use std::os::fd::AsRawFd;

use sonde_dsl::host::Host;
use sonde_dsl::types::Type;
use sonde_fuzz::{Target, drain, keep, memory_file, seeds};

use crate::arch::operand;
use crate::btf::{Btf, KernelTypes, Module};
use crate::kernel::format;
use crate::name::{self, Name};
use crate::user::{libraries, sites, zip};
use crate::{Machine, wildcard};

#[rustfmt::skip]
pub const TARGETS: &[Target] = &[
    Target { name: "elf-probes", seeds: seeds::programs, run: program, rounds: 100 },
    Target { name: "btf", seeds: btf_files, run: btf, rounds: 500 },
    Target { name: "tracepoint-format", seeds: formats, run: tracepoint_format, rounds: 500 },
    Target { name: "usdt-operand", seeds: operands, run: usdt_operand, rounds: 2000 },
    Target { name: "probe-name", seeds: probe_names, run: probe_name, rounds: 2000 },
    Target { name: "library-lists", seeds: library_lists, run: library_list, rounds: 500 },
];

/// Asks what the checker would ask of a type.
fn look_into(ty: &Type, host: &Machine) {
    keep((ty.size(), ty.to_string()));
    if let Type::Pointer(pointer) = ty
        && let Type::Forward(forward) = &**pointer
    {
        keep(host.complete(forward).map(|whole| whole.size()));
    }
}

fn program(input: &[u8]) -> bool {
    let (file, machine) = (memory_file(input), Machine::default());
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let Some((_, binary)) = machine
        .binaries("uprobe", &path)
        .ok()
        .and_then(|mut it| it.pop())
    else {
        return false;
    };
    for point in machine.expand(&format!("usdt:{path}:*:*")).iter().flatten() {
        keep(machine.signature(point));
    }
    for function in binary.all_functions().iter().take(32) {
        keep((
            sites::at_entry(&binary, function),
            sites::at_return(&machine, &binary, function),
        ));
        keep(binary.implementations(function));
        let Some(info) = binary.debug_info() else {
            continue;
        };
        keep(info.declarations(function.address));
        for parameter in info.parameters(function.address).iter().flatten() {
            look_into(&parameter.ty, &machine);
        }
    }
    if let Some(info) = binary.debug_info() {
        keep((
            info.find_type("size_t"),
            info.statements("functions.c", 30, None),
        ));
    }
    keep((
        binary.symbol("main"),
        crate::user::needed::Needs::of(path.as_ref()),
    ));
    true
}

fn btf_files() -> Vec<Vec<u8>> {
    let of = |name| format!("cc -gbtf -c $W/{name}; objcopy --dump-section .BTF=out *.o");
    Vec::from_iter(["functions.c", "markers.c"].map(|name| seeds::made_by(&of(name))))
}

fn btf(input: &[u8]) -> bool {
    let Some(btf) = Btf::of_bytes(input) else {
        return false;
    };
    let module = Module::new("input", btf.into(), 0);
    keep((module.function("main"), module.btf.find_enumerator("A")));
    for entry in module.btf.entries().take(256) {
        let ty = module.convert(entry.id);
        keep((ty.size(), ty.to_string()));
        keep(
            module
                .prototype(entry.id)
                .map(|it| module.in_slots(it.parameters)),
        );
    }
    true
}

fn formats() -> Vec<Vec<u8>> {
    seeds::texts(&[
        "name: x\nformat:\n\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:char comm[TASK_COMM_LEN];\toffset:8;\tsize:16;\tsigned:0;
\tfield:__data_loc char[] name;\toffset:24;\tsize:4;\tsigned:0;
\tfield:__u8 saddr[4][sizeof(struct sockaddr_in6)];\toffset:28;\tsize:28;\tsigned:0;
\tfield:const struct file *const * files;\toffset:56;\tsize:8;\tsigned:0;\n\nprint fmt: \"a:b;\"",
    ])
}

fn tracepoint_format(input: &[u8]) -> bool {
    let (text, types) = (String::from_utf8_lossy(input), KernelTypes::none());
    let fields = format::fields(&text);
    fields
        .map(|field| keep(field.stored_type(&types).size()))
        .count()
        > 0
}

fn operands() -> Vec<Vec<u8>> {
    let x86_64 = [
        "%eax",
        "$-5",
        "-8(%rbp)",
        "16(%rax,%rdx,8)",
        "counter+4(%rip)",
    ];
    let arm64 = ["x0", "5", "[sp, 12]", "[x1, x2]"];
    seeds::texts(if cfg!(target_arch = "x86_64") {
        &x86_64
    } else {
        &arm64
    })
}

fn usdt_operand(input: &[u8]) -> bool {
    let site = crate::arch::Site {
        address: 0x1000,
        symbol: &|name| Some(u64::MAX >> (name.len() % 64)),
    };
    operand::locate(&String::from_utf8_lossy(input), &site).is_some()
}

fn probe_names() -> Vec<Vec<u8>> {
    seeds::texts(&[
        "kprobe:ext4:vfs_*+0x10",
        "a=u:\"/my app\":cpp:\"n::f\"",
        "i:ms:1e3",
        "t:*:*_a*b",
    ])
}

/// Only the syntax: to expand a name would search this machine.
fn probe_name(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let name = Name::parse(&text);
    keep((name.module_and_function(), name.no_matches(None)));
    for part in name.parts() {
        keep((
            name::split_offset(part),
            name::number(part),
            wildcard::matches(part, &text),
        ));
    }
    !name.parts.is_empty()
}

fn library_lists() -> Vec<Vec<u8>> {
    let cache =
        "mkdir -p r/lib r/etc; cc -shared -Wl,-soname,liba.so.1 -o r/lib/liba.so.1 -xc /dev/null
        /sbin/ldconfig -r r; mv r/etc/ld.so.cache out";
    let archive = "python3 -c 'import zipfile\nwith zipfile.ZipFile(\"out\", \"w\") as z:
        z.writestr(\"first\", \"1\"); z.writestr(\"liba\", \"2\")'";
    vec![seeds::made_by(cache), seeds::made_by(archive)]
}

/// As the loader's cache, and as a ZIP archive.
fn library_list(input: &[u8]) -> bool {
    let cached = libraries::in_cache(&memory_file(input), "liba");
    drain(&cached);
    !cached.is_empty() | zip::find_member(input, "liba").is_ok()
}

#[test]
fn targets_survive_damage() {
    sonde_fuzz::check(TARGETS);
}

#[test]
fn btf_with_a_huge_parameter_and_an_endless_type() {
    use libbpf_rs::libbpf_sys::{BTF_KIND_ARRAY, BTF_KIND_FUNC_PROTO, BTF_KIND_INT, BTF_KIND_PTR};
    let mut types = vec![0, BTF_KIND_INT << 24, 8, 64];
    types.extend([0, BTF_KIND_ARRAY << 24, 0, 1, 1, u32::MAX / 8]);
    types.extend([0, BTF_KIND_FUNC_PROTO << 24 | 1, 0, 0, 2]);
    types.extend((5..100_000).flat_map(|next| [0, BTF_KIND_PTR << 24, next]));
    let length = 4 * types.len() as u32;
    let words = [0x1_eb9f, 24, 0, length, length, 0]
        .into_iter()
        .chain(types);
    let bytes = Vec::from_iter(words.flat_map(u32::to_ne_bytes));
    let module = Module::new("input", Btf::of_bytes(&bytes).unwrap().into(), 0);
    let parameters = module.in_slots(module.prototype(3).unwrap().parameters);
    assert!(matches!(
        parameters[0].location,
        sonde_dsl::probe::Location::Unavailable(_)
    ));
    assert_eq!(module.convert(4).size(), 8);
}
