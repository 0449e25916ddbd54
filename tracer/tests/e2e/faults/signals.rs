//! Signals to sonde.

use std::os::unix::process::ExitStatusExt;

use super::*;

#[test]
fn a_terminal_that_closes_ends_the_run_in_order() {
    let text = "begin { @a = 1; } self:signal:SIGUSR1 { print(2); }";
    let tracer = script(text).attach();
    tracer.signal(Signal::HUP);
    tracer.finish().is("@a: 1");

    let mut tracer = script(text).under(["nohup"]).attach();
    tracer.signal(Signal::HUP);
    for count in 1..3 {
        tracer.signal(Signal::USR1);
        tracer.wait_until("the run to go on", |out, _| out.lines().count() == count);
    }
}

/// Kills sonde, whose command shares its standard streams and goes on to print `last`.
#[track_caller]
fn outlives(mut tracer: Process, last: &str) {
    tracer.wait_for("started");
    tracer.signal(Signal::KILL);
    tracer.wait_until_exited();
    tracer.send_line("");
    tracer.wait_for_descendant(last);
    assert_eq!(tracer.try_finish().status.signal(), Some(libc::SIGKILL));
}

#[test]
fn a_tools_command_outlives_sigkill() {
    let command = ["--", "sh", "-c", "echo started; read line; echo survived"];
    outlives(tool("syscount").args(command).spawn(), "survived");
    outlives(tool("syscount").args(command).as_user().spawn(), "survived");
}

/// The runtime would wait for ever at sonde's port, and the shell die of writing to sonde's pipe.
#[test]
fn a_dotnet_command_outlives_sigkill() {
    let steps = format!(
        "echo started; read line; {} && echo survived >&2",
        dotnet(9, "version")
    );
    let tracer = tool("dotnet trace collect --show-child-io -o /dev/null -- sh -c").arg(steps);
    outlives(tracer.spawn(), "survived");
}
