//! C in scripts, with the running kernel's types and no kernel headers.

use crate::harness::*;

#[test]
fn kernel_headers_are_answered_from_btf() {
    on_every_kernel();
    let text = "#include <linux/blk_types.h>
        #include <net/sock.h>
        #include <net/tcp_states.h>
        #include <sys/syscall.h>
        struct entry { u8 tag; struct list_head link; atomic_t users; char name[TASK_COMM_LEN]; }
        begin {
            printf(\"%d %d %d %d \", AF_INET6, IPPROTO_UDP, TCP_LISTEN, SOCK_DGRAM);
            printf(\"%d %d %d \", REQ_SYNC, MAJOR(MKDEV(8, 1)), sizeof(((struct sock *)0)->sk_family));
            printf(\"%d %d %d\\n\", __NR_getppid, offsetof(struct entry, name), sizeof(struct entry));
        }";
    script(text)
        .run()
        .is(&format!("10 17 10 2 2048 8 2 {} 28 48", libc::SYS_getppid));
}

#[test]
fn own_structs_read_memory() {
    let text = r#"#define FIELDS(type) type low : 4, high : 12
        #if LINUX_VERSION_CODE >= KERNEL_VERSION(5, 10, 0) && defined(BPFTRACE_HAVE_BTF)
        typedef struct { char tag; FIELDS(unsigned short); union { int whole; char part[4]; }; } __packed item_t;
        #endif
        begin {
            $item = (item_t *)"A!Cabcd";
            printf("%c %x %x %x %d\n", $item->tag, $item->low, $item->high, $item->whole, sizeof(item_t));
        }"#;
    script(text).run().is("A 1 432 64636261 7");
}

#[test]
fn headers_beside_the_script_and_on_the_system() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(directory.path().join(name), text).unwrap();
    write(
        "own.h",
        "#include <netdb.h>\r\nstruct own { struct addrinfo hint; };\r\nint f(void);",
    );
    write(
        "main.bt",
        "#include \"own.h\"\nbegin { print((sizeof(struct own), EAI_AGAIN)); }",
    );
    sonde([directory.path().join("main.bt").display()])
        .run()
        .is("(48, -3)");
    write(
        "own.h",
        "// Old.\r#define EAI_AGAIN 1\rstruct own { char c; };\r",
    );
    sonde([directory.path().join("main.bt").display()])
        .run()
        .is("(1, 1)");
    script("#include <no/such.h>\nbegin {}").fails("'no/such.h' file not found");
}

#[test]
fn floating_point_fields_print_as_numbers_and_keep_their_bits() {
    // The bytes of 12.078431 as a float, and of 2261634.5098039214 as a double.
    let text = r#"struct reading { float low; int unused; double high; }
        begin {
            $reading = (struct reading *)"AAAAAAAAAAAAAAAA";
            print(*$reading);
            printf("%.2f %.1f %x %x\n", $reading->low, $reading->high * 2, $reading->low[0], (uint32)$reading->low);
        }"#;
    script(text).run().is(
        "{ .low = 12.078431, .unused = 1094795585, .high = 2261634.5098039214 }\n\
         12.08 4523269.0 41414141 41414141",
    );
}
