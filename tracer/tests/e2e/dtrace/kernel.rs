//! The fbt, io, tcp, ip and lockstat providers.

use super::*;

#[test]
fn fbt_one_liners() {
    needs!(Kprobes);
    let out = on_errands(
        r#"
        fbt::vfs_write:entry /pid == $target/ { @bytes[probemod, probefunc] = sum(arg2); @callers[func(caller)] = count(); }
        fbt::vfs_write:return /pid == $target/ { @written = sum(arg1); }
        fbt:genunix:ksys_[w]rit?:entry /pid == $target/ { @calls[probefunc] = count(); }
        END {
            printa("bytes %s %s %@d\n", @bytes); printa("written %@d\n", @written);
            printa("caller %a %@d\n", @callers); printa("calls %s %@d\n", @calls);
        }"#,
    );
    expect(&out, "bytes", &["vmlinux vfs_write 1000"]);
    expect(&out, "written", &["1000"]);
    expect(&out, "caller", &["vmlinux`ksys_write 4"]);
    expect(&out, "calls", &["ksys_write 4"]);
}

#[test]
fn fbt_has_typed_arguments() {
    needs!(Fentry);
    let out = on_errands(
        r#"
        fbt::vfs_write:entry /pid == $target/ { @[stringof(args[0]->f_path.dentry->d_name.name)] = sum(arg2); }
        fbt::vfs_write:return /pid == $target/ { @written = sum(args[1]); }
        lockstat:::rw-acquire, lockstat:::rw-release /pid == $target && arg1 == RW_WRITER/ { @locks[probename] = count(); }
        END { printa("file %s %@d\n", @); printa("written %@d\n", @written); printa("lock %s\n", @locks); }"#,
    );
    expect(&out, "file", &["notes 1000"]);
    expect(&out, "written", &["1000"]);
    out.has("lock rw-acquire\n").has("lock rw-release\n");
}

#[test]
fn tcp_and_ip_one_liners() {
    on_every_kernel();
    // Packets are handled in any thread, so the workload is known by its network namespace.
    let text = r#"
        inline int ours = ((struct sk_buff *)args[0]->pkt_addr)->dev->nd_net.net == space;
        inline int our_socket = ((struct sock *)args[3]->tcps_addr)->__sk_common.skc_net.net == space;
        syscall::bind:entry /pid == $target/ { space = curthread->nsproxy->net_ns; }
        tcp:::connect-request /ours/ { began[args[1]->cs_cid] = timestamp; printf("request %s %d\n", args[2]->ip_daddr, args[4]->tcp_dport); }
        tcp:::connect-established /began[args[1]->cs_cid]/ { printf("connected %s %d\n", args[3]->tcps_raddr, args[3]->tcps_rport); }
        tcp:::connect-refused /began[args[1]->cs_cid]/ { printf("refused %d\n", args[4]->tcp_sport); }
        tcp:::accept-established /our_socket/ { @accepted[args[3]->tcps_raddr, args[3]->tcps_lport] = count(); }
        tcp:::accept-refused /ours/ { printf("closed %s %d\n", args[2]->ip_daddr, args[4]->tcp_sport); }
        tcp:::state-change /our_socket && args[3]->tcps_lport == 6002/ {
            printf("state %s %s\n", tcp_state_string[args[5]->tcps_state], tcp_state_string[args[3]->tcps_state]);
        }
        tcp:::send, tcp:::receive /ours && args[2]->ip_daddr == "::1" && args[4]->tcp_dport == 7006/ {
            @bytes[probename] = max(args[2]->ip_plength - args[4]->tcp_offset);
        }
        ip:::send /ours/ { @packets[args[3]->if_name, args[2]->ip_ver, args[2]->ip_saddr] = sum(0); }
        END { printa("accepted %s %d %@d\n", @accepted); printa("bytes %s %@d\n", @bytes); printa("ip %s %d %s\n", @packets); }"#;
    let out = dtrace(text)
        .arg("-q")
        .child(workload("connections").arg("talk"))
        .run();
    expect(
        &out,
        "request",
        &[
            "127.0.0.1 7004",
            "::1 7006",
            "127.0.0.1 7004",
            "127.0.0.1 7009",
        ],
    );
    expect(
        &out,
        "connected",
        &["127.0.0.1 7004", "::1 7006", "127.0.0.1 7004"],
    );
    expect(&out, "refused", &["7009"]);
    expect(&out, "closed", &["127.0.0.1 7009"]);
    expect(&out, "accepted", &["::1 7006 1", "127.0.0.1 7004 2"]);
    out.has("state state-closed state-syn-sent\nrequest ::1 7006\nstate state-syn-sent state-established\n");
    expect(&out, "bytes", &["receive 3072", "send 3072"]);
    expect(&out, "ip", &["lo 4 127.0.0.1", "lo 6 ::1"]);
}

#[test]
fn io_one_liners() {
    needs!(Guest);
    let text = r#"
        io:::start /args[1]->dev_statname == "vda"/ {
            printf("start %s %s %d %d\n", execname, args[0]->b_flags & B_READ ? "R" : "W", args[0]->b_blkno, args[0]->b_bcount);
            start[arg0] = timestamp;
        }
        io:::done /start[arg0]/ { @done[args[2]->fi_pathname] = sum(args[0]->b_bcount); @wait = min(timestamp - start[arg0]); start[arg0] = 0; }
        vminfo:::pgpgin /execname == "dd"/ { @pages = sum(arg0); }
        END { printa("done %s %@d\n", @done); printa("wait %@d\n", @wait); printa("pages %@d\n", @pages); }"#;
    let copies = "sh -ec 'dd if=/dev/zero of=/dev/vda oflag=direct bs=4k seek=10 count=2; dd if=/dev/vda of=/dev/null iflag=direct bs=8k skip=100 count=1'";
    let out = dtrace(text).args(["-q", "-c", copies]).run();
    expect(
        &out,
        "start",
        &["dd W 80 4096", "dd W 88 4096", "dd R 1600 8192"],
    );
    expect(&out, "done", &["<none> 16384"]);
    expect(&out, "pages", &["2"]);
    assert!(number(&out, "wait") > 0, "{out}");
}

#[test]
fn lockstat_times_a_wait_for_a_mutex() {
    needs!(Linux(5, 19));
    let text = r#"lockstat:::adaptive-block /pid == $target/ { @time[execname] = sum(arg1); @[stack()] = count(); }
        END { printa("blocked %s %@d\n", @time); }"#;
    let out = dtrace(text)
        .arg("-q")
        .child(workload("position_lock"))
        .run();
    out.matches(r"^blocked position_lock\S* [1-9]\d*$")
        .has("mutex_lock");
}
