//! The prompt, on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::*;

/// Types each group of keys once the prompt is back, and waits for the text that goes with it.
fn converse(dump: &Dump, steps: &[(&str, &str)]) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut terminal = File::from(openpt(flags).unwrap());
    unlockpt(&terminal).unwrap();
    let side = || ioctl_tiocgptpeer(&terminal, flags).unwrap();
    let analyze = dump
        .analyze(&[])
        .env("HOME", dump.folder.path().display())
        .env("TERM", "xterm");
    let mut sonde = analyze
        .to_std()
        .stdin(side())
        .stdout(side())
        .stderr(side())
        .spawn()
        .unwrap();
    for (keys, expected) in [("", "`help`")].iter().chain(steps) {
        terminal.write_all(keys.as_bytes()).unwrap();
        let mut screen = String::new();
        while !screen
            .split_once(expected)
            .is_some_and(|it| it.1.contains("> "))
        {
            let patience = Duration::from_secs(60).try_into().unwrap();
            let is_ready = poll(
                &mut [PollFd::new(&terminal, PollFlags::IN)],
                Some(&patience),
            ) == Ok(1);
            assert!(is_ready, "no {expected:?} after {keys:?}: {screen}");
            let mut bytes = [0; 4096];
            let length = terminal.read(&mut bytes).expect(&screen);
            let was_listing = screen.contains("Size Type");
            screen += &String::from_utf8_lossy(&bytes[..length]);
            // A list of all objects is more than the terminal holds, so it is still under way.
            if !was_listing && screen.contains("Size Type") {
                kill_process(Pid::from_child(&sonde), Signal::INT).unwrap();
            }
        }
    }
    terminal.write_all(b"\x04").unwrap();
    assert!(sonde.wait().unwrap().success());
}

#[test]
fn completes_remembers_and_is_interrupted() {
    let dump = Dump::of(&ready(faults(10, &["20000"])), "Heap");
    converse(
        &dump,
        &[
            ("dumphe\t -sta\t\r", "Planted.Link"),
            ("dumpheap -type Planted.Li\t$ | cou\t\r", "20000"),
        ],
    );
    converse(
        &dump,
        &[("\x1b[A\r", "20000"), ("dumpheap\r", "interrupted")],
    );
}
