//! DTrace's flags.

use std::fs;
use std::os::unix::fs::symlink;

use super::*;

#[test]
fn a_script_runs_through_a_link_named_dtrace() {
    let folder = tempfile::tempdir().unwrap();
    let [link, script, log] = ["dtrace", "greet.d", "log"].map(|name| folder.path().join(name));
    symlink(SONDE, &link).unwrap();
    let body = "#pragma D option quiet\r\n/* #pragma D option nonsense */\r\nBEGIN\r\n{\r\n\tprintf(\"%s %d %s %d\\n\", $$1, $2 + 1, $$2, EXTRA);\r\n\texit(0);\r\n}";
    fs::write(&script, format!("#!{} -s\n{body}", link.display())).unwrap();
    let out = program(link.display())
        .args(["-s"])
        .arg(script.display())
        .args(["-DEXTRA=7", "you", "-5"])
        .run();
    out.is("you -4 -5 7").stderr_lacks("matched");

    fs::write(&log, "before\n").unwrap();
    let quiet = sonde(["dtrace", "-DEXTRA", "-o"])
        .arg(log.display())
        .arg("-s")
        .arg(script.display());
    quiet.clone().args(["a", "1"]).run().is("");
    assert_eq!(fs::read_to_string(&log).unwrap(), "before\na 2 1 1\n\n");
    quiet.clone().fails("$1 is not defined");
    quiet
        .args(["a", "1", "spare"])
        .fails("extraneous argument 'spare'");
}

#[test]
fn listing_takes_each_kind_of_description() {
    let out = sonde([
        "dtrace",
        "-lv",
        "-f",
        "syscall::read",
        "-P",
        "io",
        "-n",
        "BEGIN",
        "-m",
        "tcp:",
    ])
    .run();
    out.has("   ID   PROVIDER            MODULE                          FUNCTION NAME\n");
    out.matches(r"^ *\d+    syscall +read entry\n\t\targs\[0\]: uint32 fd$");
    out.matches(r"^ *\d+ +io +vmlinux +done\n\t\targs\[0\]: bufinfo_t \*$");
    out.matches(r"^    1     dtrace +BEGIN$")
        .has(" accept-established\n");

    let all = sonde(["dtrace", "-l", "-n", "syscall:::entry,profile:::,proc:::"]).run();
    all.matches(" stat entry$")
        .matches(" profile-997$")
        .matches(" exec-success$");
    let own = sonde(["dtrace", "-ln", "pid$target:a.out:*er:entry,demo$target:::"]).arg("-Z");
    own.child(workload("errands"))
        .run()
        .matches(r"^ *\d+ +pid\d+ +errands\S* +outer entry$");
}

#[test]
fn a_clause_with_no_action_prints_its_probes() {
    let folder = tempfile::tempdir().unwrap();
    let errands = || workload("errands").arg(folder.path().display());
    let calls = "pid$target::outer:,pid$target::inner:";
    let out = dtrace(calls).child(errands()).run();
    out.matches(r"\ACPU +ID +FUNCTION:NAME\n( +\d+ +\d+ +(outer|inner):entry \n){2}( +\d+ +\d+ +(inner|outer):return \n){2}\n\z");
    out.stderr_has("matched 4 probes\n")
        .stderr_has(" has exited\n");

    let out = dtrace(calls).arg("-F").child(errands()).run();
    let flow: Vec<_> = out.lines().iter().map(|line| &line[3..]).collect();
    assert_eq!(
        flow,
        [
            " FUNCTION",
            "  -> outer",
            "    -> inner",
            "    <- inner",
            "  <- outer"
        ]
    );
}

#[test]
fn it_runs_until_interrupted_and_then_prints() {
    let mut tracer = dtrace("BEGIN { @[\"begun\"] = count(); } END { trace(\"ended\"); }").spawn();
    tracer.wait_until("the probes", |_, stderr| stderr.contains("matched"));
    tracer.interrupt().matches(r":END +ended +\n\n  begun +1$");
}

#[test]
fn destructive_actions_need_w() {
    let text = r#"syscall::chdir:entry /pid == $target/ { system("echo %s", execname); raise(SIGKILL); } syscall::write:entry /pid == $target/ { trace("alive"); }"#;
    let folder = tempfile::tempdir().unwrap();
    let errands = workload("errands").arg(folder.path().display());
    dtrace(text).arg("-qw").child(errands).run().is("errands");
}

#[test]
fn traced_text_cannot_steer_a_terminal() {
    let text = r#"syscall::chdir:entry /pid == $target/ { trace(copyinstr(arg0)); printf("%s", copyinstr(arg0)); @[copyinstr(arg0)] = count(); }"#;
    let out = dtrace(text)
        .child(workload("errands").arg("/\x1b[2J"))
        .run();
    assert_eq!(out.lacks("\x1b").stdout.matches("/\\x1b[2J").count(), 3);
}
