//! Thread-local variables, and what a return probe knows of its entry.

use std::fs;

use libbpf_rs::{MapCore, MapHandle};

use super::path_of;
use crate::harness::*;

#[test]
fn each_return_meets_its_own_entry() {
    on_every_kernel();
    let twists = path_of("twists");
    let out = trace(
        format!(
            r#"uretprobe:{twists}:twist_* /pid == $1/ {{ printf("%s %d %d\n", func, arg0, retval); }}
            uretprobe:{twists}:twist_down /pid == $1/ {{
              @long_enough = sum(latency >= args.depth * 1ms);
              @grows = sum(latency > self.inner);
              self.inner = latency;
              @labels[entry(str(args.label))] = count();
            }}"#
        ),
        workload("twists").arg("calls"),
    );
    let calls = out
        .lines()
        .into_iter()
        .filter_map(|line| line.strip_prefix("twist_"));
    assert_eq!(
        calls.collect::<Vec<_>>().join(", "),
        "down 1 1, down 2 2, down 3 3, down 4 4, jump 13 13, yield 20 20, yield 21 21, last 31 30, tail 30 30"
    );
    for map in ["@long_enough", "@grows", "@labels[stairs]"] {
        assert_eq!(out.value(map), 4);
    }
    out.stderr_has("Attached 6 probes");
}

#[test]
fn goroutines_keep_their_calls_as_their_stacks_move() {
    let out = trace(
        format!(
            "uretprobe:{}:main.descend /pid == $1/ {{ @right = sum(retval == arg0 * arg1 && latency > 0); }}",
            path_of("growing")
        ),
        workload("growing"),
    );
    assert_eq!(out.value("@right"), 2000);
}

#[test]
fn a_syscall_has_its_arguments_at_its_exit() {
    on_every_kernel();
    let out = trace(
        r#"t:syscalls:sys_exit_openat /pid == $1 && args.ret == -2/ { @missing[str(args.filename)] = count(); }
        t:syscalls:sys_exit_recvfrom, t:syscalls:sys_exit_lseek /pid == $1/ { @timed = sum(latency > 0); }
        t:syscalls:sys_exit_recvfrom /pid == $1/ { @sizes[args.size, args.ret] = count(); }
        t:raw_syscalls:sys_exit /pid == $1 && syscall_name(args.id) == "clock_nanosleep"/ { @slept = latency >= 12ms ? 1 : 0; }"#,
        workload("chores"),
    );
    assert_eq!(out.value("@missing[/no/such/chore]"), 1);
    assert_eq!(out.value("@timed"), 302);
    assert_eq!(out.value("@sizes[1000, 77]"), 300);
    assert_eq!(out.value("@slept"), 1);
}

#[test]
fn kernel_functions_nest() {
    needs!(Kprobes);
    let out = trace(
        "kretprobe:vfs_read, kretprobe:ksys_read /pid == $1 && arg2 == 100/ {
          @reads[func, retval] = sum(latency > self.inner);
          self.inner = func == \"vfs_read\" ? latency : 0;
        }",
        workload("chores"),
    );
    assert_eq!(out.value("@reads[vfs_read, 100]"), 50);
    assert_eq!(out.value("@reads[ksys_read, 100]"), 50);
}

#[test]
fn fexit_has_latency() {
    needs!(Fentry);
    let out = trace(
        "fexit:vfs_read /pid == $1 && args.count == 100/ { @reads = sum(latency > 0 && entry(nsecs) <= nsecs); }",
        workload("chores"),
    );
    assert_eq!(out.value("@reads"), 50);
}

/// The keys in the kernel's tables that a process has for the compiler's maps.
fn hidden_keys(pid: u32) -> Vec<usize> {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let keys = |file: std::io::Result<fs::DirEntry>| {
        let about = fs::read_to_string(file.ok()?.path()).ok()?;
        let id = about
            .lines()
            .find_map(|line| line.strip_prefix("map_id:"))?;
        let map = MapHandle::from_map_id(id.trim().parse().ok()?).ok()?;
        let name = map.name().to_string_lossy();
        let is_hidden = ["self", "calls", "tops", "specul"]
            .iter()
            .any(|own| name.contains(own));
        is_hidden.then(|| map.keys().count())
    };
    files.filter_map(keys).collect()
}

#[test]
fn nothing_outlives_its_thread() {
    on_every_kernel();
    let (twists, target) = (
        path_of("twists"),
        workload("twists").arg("threads").spawn_held(),
    );
    // A limit keeps every key in a table of the kernel's, where it can be seen from here.
    let mut sonde = script(format!(
        r#"config = {{ max_map_keys = 5000 }}
        uprobe:{twists}:perish /pid == $1/ {{ @depths[self.depth++] = count(); self.name = comm; speculate(); print(1); }}
        uretprobe:{twists}:perish /pid == $1/ {{ @returned = sum(latency); }}"#
    ))
    .arg(target.pid())
    .attach();
    target.resume();
    target.finish();
    let pid = sonde.pid();
    assert!(hidden_keys(pid).len() >= 5);
    sonde.wait_until("the maps to be empty", |_, _| {
        hidden_keys(pid).iter().all(|&keys| keys == 0)
    });
    sonde
        .interrupt()
        .is("@depths[0]: 300\n@depths[1]: 300\n@depths[2]: 300");
}
