//! Stacks are whole, with frame pointers or without.

use super::*;

/// Enough events that most are recognised in the kernel, and not copied.
const MANY: u32 = 20_000;

#[test]
fn reaches_the_entry_point_however_the_program_was_built() {
    for build in ["chain", "chain.fp", "chain.notables", "chain.static"] {
        let out = trace(BY_STACK, workload(build).args(["plain", "20000"]));
        assert_all(&out, &from_main(""), 20_000);
        assert_eq!(out.stdout.matches("@[").count(), 1, "{out}");
    }
}

#[test]
fn works_on_every_kernel() {
    on_every_kernel();
    assert_all(
        &trace(BY_STACK, chain("altstack", 3000)),
        &from_main("handler .. interrupted"),
        3000,
    );
    assert_all(
        &trace(BY_STACK, chain("threads", 3000)),
        &format!(r"{CALL} worker .. [^\[]+"),
        12_000,
    );
}

#[test]
fn a_stripped_program_has_every_frame_though_not_its_names() {
    let out = trace(BY_STACK, workload("chain.stripped").args(["plain", "5"]));
    assert_all(&out, r"getppid \? \? \? \? \S+ __libc_start_main \?", 5);
}

#[test]
fn passes_through_libc() {
    assert_all(
        &trace(BY_STACK, chain("qsort", 5)),
        &from_main("compare .. qsort(_r)?"),
        5,
    );
}

#[test]
fn passes_through_a_signal_handler() {
    let out = trace(BY_STACK, chain("signal", MANY));
    assert_all(&out, &from_main("handler .. interrupted"), MANY.into());
}

#[test]
fn passes_through_the_vdso() {
    let out = trace(
        BY_STACK.replace("getppid", "clock_gettime"),
        chain("vdso", 5),
    );
    assert_all(&out, r"(\S+ )+clock_gettime ask_time main .. _start", 5);
}

#[test]
fn passes_frames_of_varying_size() {
    let out = trace(BY_STACK, chain("alloca", MANY));
    assert_all(
        &out,
        "getppid inner middle sized main .. _start",
        MANY.into(),
    );
}

#[test]
fn passes_pages_that_were_never_touched() {
    assert_all(
        &trace(BY_STACK, chain("roomy", 100)),
        &from_main("roomy"),
        100,
    );
}

#[test]
fn follows_a_coroutine_to_its_start() {
    let out = trace(BY_STACK, chain("coroutine", 100));
    assert_all(&out, &format!(r"{CALL} coroutine \S+( \[cut\])?"), 100);
}

#[test]
fn goes_thousands_of_frames_deep() {
    let out = trace(BY_STACK, chain("deep", 2000).arg(3000));
    assert_all(&out, &from_main("(descend ){2999}descend"), 2000);
}

#[test]
fn marks_a_stack_that_is_too_deep() {
    let out = trace(BY_STACK, chain("deep", 2).arg(20_000));
    assert_all(&out, &format!(r"{CALL}( descend){{1000,}} \[cut\]"), 2);
}

#[test]
fn tells_apart_stacks_of_one_depth() {
    const DEPTH: usize = 6;
    let out = trace(BY_STACK, chain("paths", 1000 << DEPTH).arg(DEPTH));
    for path in 0..1 << DEPTH {
        let turns = (0..DEPTH)
            .rev()
            .map(|bit| ["left", "right"][path >> bit & 1]);
        let turns = turns.collect::<Vec<_>>().join(" ");
        assert_eq!(
            total(&out, &format!("getppid inner {turns} left main .. _start")),
            1000,
            "{out}"
        );
    }
}

#[test]
fn does_not_skip_the_caller_at_entry() {
    on_every_kernel();
    for build in ["chain.fp", "chain.notables"] {
        let text = format!(
            "uprobe:{}:inner /pid == cpid/ {{ @[ustack] = count(); }}",
            workload_path(build)
        );
        let out = script(text)
            .child(workload(build).args(["plain", "500"]))
            .run();
        assert_all(&out, "inner middle outer main .. _start", 500);
    }
}

#[test]
fn sees_past_uretprobes() {
    on_every_kernel();
    let path = workload_path("chain");
    let text = format!(
        "uretprobe:{path}:outer, uretprobe:{path}:left, uretprobe:{path}:right {{ @returns = count(); }}
         uretprobe:{path}:inner {{ @[ustack] = count(); }}"
    );
    let out = script(text).child(chain("paths", 2000).arg(2)).run();
    for turns in ["left left", "left right", "right left", "right right"] {
        assert_eq!(
            total(&out, &format!("{turns} left main .. _start")),
            500,
            "{out}"
        );
    }
}

/// Samples land in prologues, epilogues, PLT stubs and the vDSO.
#[test]
fn unwinds_from_any_instruction() {
    // An emulator would do nothing but take samples.
    let (rate, milliseconds) = if in_guest() {
        (49, 20_000)
    } else {
        (4999, 500)
    };
    let out = trace(
        format!("profile:hz:{rate} /pid == $1/ {{ @[ustack] = count(); }}"),
        chain("spin", milliseconds),
    );
    let in_loop = total(&out, r".*\bspin\b.*");
    assert!(in_loop > 500, "{out}");
    assert_eq!(total(&out, r"(.* )?spin main .. _start"), in_loop, "{out}");
    // The few others are in the shell that starts the program, or in exec itself.
    assert!(
        total(&out, r".*\[(cut|lost)\]") <= in_loop / 100,
        "{:#?}",
        stacks(&out, "@")
    );
    // An emulator takes nearly all its interrupts at one instruction.
    assert!(in_guest() || total(&out, r"\w+@plt spin .*") > 0, "{out}");
}
