//! Output that is held back.

use super::path_of;
use crate::harness::*;

#[test]
fn only_failed_requests_are_printed_and_each_is_whole() {
    on_every_kernel();
    let twists = path_of("twists");
    let out = trace(
        format!(
            r#"uprobe:{twists}:handle /pid == $1/ {{ speculate(); printf("request %d:", arg0); }}
            t:syscalls:sys_enter_write /pid == $1/ {{ speculate(); printf(" %d", args.count); @writes = count(); }}
            uretprobe:{twists}:handle /pid == $1/ {{
              {{ speculate(); printf("\n"); }}
              if ((int32)retval < 0) {{ commit(); }} else {{ discard(); }}
            }}"#
        ),
        workload("twists").arg("requests"),
    );
    let mut lines = out.lines();
    lines.sort();
    let failed = [13, 17, 3, 7].map(|request| format!("request {request}: 1 2 3"));
    assert_eq!(lines[0], "@writes: 60");
    assert_eq!(lines[1..], failed);
}
