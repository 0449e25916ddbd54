//! `#include`: the user's headers, the built-in ones and the system's.

use crate::harness::*;

#[test]
fn an_unknown_header_is_an_error() {
    refuses(
        "#include <lol/no.h>",
        "stdin:1:2-20: ERROR: 'lol/no.h' file not found",
    );
}

#[test]
fn own_headers_come_first_and_may_be_guarded() {
    let machine = Machine::with_headers(&[
        ("errno.h", "#define EPERM 77"),
        (
            "guarded.h",
            "#ifndef G\n#define G\nstruct g { char c; };\n#endif",
        ),
        (
            "once.h",
            "#pragma once\n#include \"guarded.h\"\nstruct o { struct g g[3]; };",
        ),
        ("broken.h", "\nstruct b { foo x; };"),
    ]);
    assert_eq!(machine.value("#include <errno.h>", "EPERM"), 77);
    let text = "#include \"once.h\"\n#include \"once.h\"\n#include <guarded.h>";
    assert_eq!(machine.value(text, "sizeof(struct o)"), 3);
    machine.refuses(
        "#include \"broken.h\"",
        "broken.h:2:12-15: ERROR: Unknown type name 'foo'",
    );
}

#[test]
fn constants_need_an_include_but_no_file() {
    assert_eq!(
        Machine::default()
            .accepts("#include <stdint.h>")
            .define("AF_INET"),
        None
    );
    let text = "#include <net/sock.h>";
    assert_eq!(
        Machine::default()
            .accepts(text)
            .define("AF_INET6")
            .unwrap()
            .body,
        "10"
    );
    assert_eq!(value(text, "MAJOR(MKDEV(8, 1)) + TASK_COMM_LEN"), 24);
    assert_eq!(value(text, "REQ_SYNC"), 1 << 11);
    assert_eq!(value("#include <sys/syscall.h>", "__NR_open + SYS_open"), 4);
}

#[test]
fn the_script_may_reuse_a_constant_s_name() {
    let text =
        "#include <linux/fs.h>\nenum { WRITE = 5, READ, NEXT = READ + EPERM };\n#define AF_INET 9";
    assert_eq!(value(text, "NEXT * 100 + WRITE * 10 + AF_INET"), 759);
    assert_eq!(Machine::default().accepts(text).define("READ"), None);
}

/// Those that only the kernel has are left out by `#ifdef`.
#[test]
fn constants_match_the_system_s() {
    let tables = [
        include_str!("../../src/c/builtin/common.txt"),
        include_str!("../../src/c/builtin/network.txt"),
        include_str!("../../src/c/builtin/kernel.txt"),
        "O_DIRECT= O_DIRECTORY= O_NOFOLLOW= O_TMPFILE=",
    ];
    let entries = tables.iter().flat_map(|table| table.split_whitespace());
    let names: Vec<_> = entries
        .filter_map(|entry| Some(entry.split_once('=')?.0))
        .collect();
    let names = names
        .iter()
        .filter(|name| !name.contains('(') && !name.starts_with("REQ_"));
    let headers = "errno fcntl limits poll sched signal stdio stdlib time unistd sys/epoll sys/file sys/mman \
        sys/resource sys/socket sys/stat sys/wait sys/xattr net/if netinet/icmp6 netinet/ip netinet/ip_icmp \
        netinet/tcp linux/capability linux/futex linux/if_ether linux/if_packet linux/magic linux/netfilter";
    let includes: String = headers
        .split_whitespace()
        .map(|name| format!("#include <{name}.h>\n"))
        .collect();
    let print = |name| {
        format!("#ifdef {name}\nprintf(\"{name} %llu\\n\", (unsigned long long){name});\n#endif\n")
    };
    let theirs = run_c(
        &format!("#define _GNU_SOURCE\n{includes}"),
        &names.clone().map(print).collect::<String>(),
    );
    let enums: String = names
        .map(|name| format!("enum {{ our_{name} = {name} }};"))
        .collect();
    let ours = Machine::default().accepts(&format!("#include <errno.h>\n{enums}"));
    assert!(theirs.len() > 500, "{}", theirs.len());
    for line in theirs {
        let (name, value) = line.split_once(' ').unwrap();
        assert_eq!(
            (variant(&ours, &format!("our_{name}")) as u64).to_string(),
            value,
            "{name}"
        );
    }
}

#[test]
fn system_headers_give_the_layouts_that_cc_does() {
    let headers = "sys/types sys/socket stdio stdlib signal time dirent netdb pthread pwd elf link termios \
        ucontext setjmp regex sys/epoll sys/resource sys/statvfs sys/utsname net/if netinet/ip netinet/tcp";
    let text: String = headers
        .split_whitespace()
        .map(|name| format!("#include <{name}.h>\n"))
        .collect();
    let names = "FILE,div_t,siginfo_t,struct sigaction,struct tm,struct timespec,struct dirent,struct addrinfo,\
        pthread_mutex_t,pthread_cond_t,struct passwd,Elf64_Ehdr,struct link_map,struct termios,ucontext_t,\
        jmp_buf,regex_t,struct epoll_event,struct rusage,struct statvfs,struct utsname,struct ifreq,struct iphdr,\
        struct tcphdr,struct sockaddr_in6,register_t,dev_t,fd_set";
    let names: Vec<_> = names.split(',').map(String::from).collect();
    same_layouts(
        &text,
        &Machine::with_system_headers().accepts(&text),
        &names,
    );
}

#[test]
fn a_public_kernel_header_adds_constants_but_no_types() {
    let machine = Machine::with_system_headers();
    let text = "#include <linux/fiemap.h>\n#include <linux/version.h>\n#include <linux/param.h>";
    assert_eq!(machine.value(text, "FIEMAP_FLAG_XATTR"), 2);
    assert_eq!(machine.value(text, "LINUX_VERSION_CODE"), 0x050aff);
    assert_eq!(machine.accepts(text).find_type("struct fiemap"), None);
    assert_eq!(machine.accepts(text).define("HZ"), None);
}
