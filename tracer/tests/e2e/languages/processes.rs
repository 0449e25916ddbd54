//! Interpreters' frames in each kind of process, tool and mode.

use super::*;

const PYTHON: &str = "python-3.11-debian";
const ONE_OF_EACH: [&str; 3] = [PYTHON, "ruby-3.1-debian", "php-8.2-debian"];

/// Marks at once from line 2, in a function that line 3 calls, and exits.
const BRIEF: &str =
    "import os\ndef brief(): os.chdir('/mark/brief')\ntry: brief()\nfinally: os._exit(0)";

#[track_caller]
fn assert_brief(out: &Output) {
    let [(_, frames)] = &marks(out)[..] else {
        panic!("one mark is expected\n{out}");
    };
    assert_in_order(
        frames,
        &["chdir", "brief@<string>:2", "<module>@<string>:3", "_start"],
    );
}

#[test]
fn an_interpreter_that_starts_later_and_exits_at_once() {
    on_every_kernel();
    assert_brief(
        &mark_tracer("pid == $1").tracing(program("/usr/bin/python3").args(["-c", BRIEF])),
    );
}

#[test]
fn an_interpreter_with_another_name_in_a_container() {
    let inside = "mount -t tmpfs none /mnt; cp /usr/bin/python3 /mnt/app; PYTHONHOME=/usr exec /mnt/app -c \"$0\"";
    let container = program("unshare").args(["-mpf", "sh", "-ec", inside, BRIEF]);
    assert_brief(&mark_tracer(FAMILY).tracing(container));
}

#[test]
fn a_limit_and_a_length_count_interpreted_frames() {
    let text = format!(
        r#"{PLAIN} t:syscalls:sys_enter_access /pid == $1/ {{
             @calls++;
             @[ustack(4)] = count();
             @length = len(ustack);
             if (@calls == 300) {{ printf("length %d%s==", @length, ustack); exit(); }}
         }}"#
    );
    let target = ready(run_on(named(PYTHON), "chain").args([600, 1]));
    let out = script(text).arg(target.pid()).run();
    let (length, whole) = out
        .stdout
        .split_once("length ")
        .unwrap()
        .1
        .split_once('\n')
        .unwrap();
    let whole = frames(whole.split("==").next().unwrap());
    assert_eq!(length, whole.len().to_string(), "{out}");
    let rows = out.rows("@");
    assert_eq!(
        Vec::from_iter(rows.keys().map(|stack| frames(stack))),
        [&whole[..4]],
        "{out}"
    );
    assert!(whole[3].contains("chain.py:"), "{out}");
}

#[test]
fn an_unknown_version_has_native_frames_and_one_message() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("php");
    let forge = r#"sed -E 's|(X-Powered-By: PHP/)8|\19|g' /usr/bin/php8.2 > "$0"; chmod +x "$0""#;
    program("sh")
        .args(["-ec", forge])
        .arg(copy.display())
        .env("LC_ALL", "C")
        .run();
    let php = program(copy.display()).args(["-n", "-r", "@chdir('/mark/a'); @chdir('/mark/b');"]);
    let out = mark_tracer("pid == $1").tracing(php);
    out.has("execute_ex").lacks("@");
    let message = "PHP 9.2 is not a version that sonde knows";
    assert_eq!(out.stderr.matches(message).count(), 1, "{out}");
}

/// Each prints "ready" and reads a line, in a function called `wait`.
fn waiting(name: &str) -> Cmd {
    let runtime = named(name);
    program(runtime.program().unwrap().display()).args(match runtime.language() {
        "python" => [
            "-c",
            "def wait(): print('ready', flush=True); input()\nwait()",
        ],
        "ruby" => [
            "-e",
            "def wait() $stdout.syswrite('ready'); $stdin.gets end\nwait",
        ],
        _ => [
            "-r",
            "function wait() { echo 'ready'; fgets(STDIN); }\nwait();",
        ],
    })
}

fn wait_until_asleep(process: &mut Process) {
    let status = format!("/proc/{}/status", process.pid());
    let is_asleep = |_: &str, _: &str| {
        std::fs::read_to_string(&status)
            .unwrap()
            .contains("(sleeping)")
    };
    process.wait_until("it to sleep", is_asleep);
}

#[test]
fn an_ordinary_user_sees_the_frames_of_a_hung_process() {
    for name in ONE_OF_EACH {
        let mut target = ready(waiting(name).as_user());
        wait_until_asleep(&mut target);
        let out = sonde(["stack"]).arg(target.pid()).as_user().run();
        out.matches(r"wait.*:1\b.*\n(.*\n)*.*(<module>|<main>|\{main\}).*:2\b");
    }
}

#[test]
fn offcputime_shows_where_a_thread_was_already_waiting() {
    for name in ONE_OF_EACH {
        let mut target = ready(waiting(name));
        wait_until_asleep(&mut target);
        let out = sonde(["offcputime", "-f", "-p"])
            .arg(target.pid())
            .arg(2)
            .run();
        out.matches(r":2\);(.*;)?wait \([^;]*:1\);");
    }
}

#[test]
fn locks_shows_the_line_that_waits() {
    let code = "import threading, time
lock = threading.Lock()
def take():
    with lock: time.sleep(0.02)
threads = [threading.Thread(target=take) for _ in range(4)]
for thread in threads: thread.start()";
    let out = sonde([
        "locks",
        "--all",
        "--stacks=20",
        "--",
        "/usr/bin/python3",
        "-c",
        code,
    ])
    .run();
    out.matches(r"take \(<string>:4\).*\n(.*\n)?.*Thread\.run \(\S*threading\.py:\d+\)");
}
