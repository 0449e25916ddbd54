//! Names as the programmer wrote them.

use super::*;

#[test]
fn demangles_cpp() {
    let out = trace(BY_STACK, workload("chain_cpp"));
    assert_all(
        &out,
        r"getppid shapes::Box<long>::measure\(long\) const shapes::area\(int\) main .. _start",
        1,
    );
}

#[test]
fn leaves_names_mangled_when_asked() {
    let text = format!("config = {{ cpp_demangle = false }} {BY_STACK}");
    trace(text, workload("chain_cpp")).has("_ZN6shapes4areaEi+");
}

#[test]
fn demangles_both_of_rusts_schemes() {
    for build in ["chain_rust", "chain_rust.v0"] {
        let out = trace(BY_STACK, workload(build));
        assert_all(
            &out,
            "getppid .*chain_rust::shapes::area chain_rust::measure chain_rust::main .* main .. _start",
            1,
        );
    }
}

#[test]
fn names_stripped_go_with_its_lines_and_inlined_calls() {
    for build in ["chain_go", "chain_go.pie"] {
        let out = trace(BY_STACK, workload(build));
        assert_all(
            &out,
            r"\S*syscall\S* (\S+ )*main.inner main.outer main.work \S+ runtime.goexit",
            400,
        );
        out.matches(
            r"\[inlined\] main.foldedIn@\S*chain_go.go:11\n *main.outer\+\d+@\S*chain_go.go:14$",
        );
    }
}

#[test]
fn names_generated_code_from_a_perf_map() {
    let target = calls_generated_code().spawn_held();
    let map = format!("/tmp/perf-{}.map", target.pid());
    let tracer = script(BY_STACK).arg(target.pid()).attach();
    target.signal(Signal::CONT);
    target.finish();
    let out = tracer.interrupt();
    std::fs::remove_file(map).unwrap();
    assert_all(&out, &from_main("generated code run_generated"), 5);
}

#[test]
fn ignores_a_perf_map_that_links_to_another_file() {
    let target = calls_generated_code().spawn_held();
    let other = tempfile::NamedTempFile::new().unwrap();
    let map = format!("/tmp/perf-{}.map", target.pid());
    std::os::unix::fs::symlink(other.path(), &map).unwrap();
    let tracer = script(BY_STACK).arg(target.pid()).attach();
    target.signal(Signal::CONT);
    target.finish();
    let out = tracer.interrupt();
    std::fs::remove_file(map).unwrap();
    assert_all(&out, &from_main(r"\? run_generated"), 5);
}

/// On arm64, a frame pointer does not say where its caller's frame is, unless that has one too.
fn calls_generated_code() -> Cmd {
    let is_x86 = cfg!(target_arch = "x86_64");
    workload(if is_x86 { "chain" } else { "chain.fp" }).args(["generated", "5"])
}
