//! Each packaged tool that libbpf-tools has too, and how the two are compared.

pub struct Namesake {
    pub name: &'static str,
    /// What the workload does, by its name in syscalls.c or events.h. With none, only the start
    /// is timed.
    pub event: Option<&'static str>,
    /// For sonde, and for the peer. `PID` and `CGROUP` are the workload's.
    pub arguments: [&'static str; 2],
    /// Proof, in sonde's output, that it saw the events.
    pub shows: &'static str,
    pub peer_needs_kprobes: bool,
}

const BY_PID: [&str; 2] = ["-p PID"; 2];
const BY_CGROUP: [&str; 2] = ["--cgroup CGROUP", "-c CGROUP"];
/// Only for tools that show nothing of any process.
const EVERYTHING: [&str; 2] = [""; 2];

const fn tool(
    name: &'static str,
    event: &'static str,
    arguments: [&'static str; 2],
    shows: &'static str,
) -> Namesake {
    Namesake {
        name,
        event: if event.is_empty() { None } else { Some(event) },
        arguments,
        shows,
        peer_needs_kprobes: false,
    }
}

impl Namesake {
    const fn on_kprobes(mut self) -> Self {
        self.peer_needs_kprobes = true;
        self
    }
}

#[rustfmt::skip]
pub const NAMESAKES: &[Namesake] = &[
    tool("biolatency",     "disk",     EVERYTHING, "|*"),
    tool("biosnoop",       "disk",     BY_CGROUP,  "syscalls"),
    tool("capable",        "capable",  BY_PID,     "CAP_SETGID").on_kprobes(),
    tool("cpudist",        "switch",   BY_PID,     "|*"),
    tool("execsnoop",      "exec",     BY_CGROUP,  "first second"),
    tool("exitsnoop",      "exit",     BY_CGROUP,  "syscalls"),
    tool("filetop",        "read",     BY_PID,     "syscalls").on_kprobes(),
    tool("funclatency",    "function", ["-p PID :empty_function"; 2], "|*"),
    tool("futexctn",       "futex",    BY_PID,     "|*"),
    tool("gethostlatency", "resolve",  BY_PID,     "127.0.0.1"),
    tool("hardirqs",       "disk",     EVERYTHING, "TOTAL_usecs"),
    tool("killsnoop",      "kill",     ["-p PID", "-k -p PID"], "syscalls"),
    tool("klockstat",      "switch",   BY_PID,     "").on_kprobes(),
    tool("memleak",        "malloc",   BY_PID,     ""),
    tool("offcputime",     "switch",   BY_PID,     "hand_back"),
    tool("oomkill",        "",         EVERYTHING, "").on_kprobes(),
    tool("opensnoop",      "openat",   BY_PID,     "/nonexistent"),
    tool("profile",        "",         BY_PID,     ""),
    tool("runqlat",        "switch",   BY_PID,     "|*"),
    tool("runqslower",     "switch",   BY_PID,     "LAT(us)"),
    tool("softirqs",       "datagram", EVERYTHING, "net_rx"),
    tool("statsnoop",      "stat",     BY_PID,     "/nonexistent"),
    tool("syscount",       "getppid",  BY_PID,     "getppid"),
    tool("tcpconnect",     "connect",  BY_PID,     "127.0.0.1").on_kprobes(),
    tool("tcplife",        "connect",  BY_PID,     "127.0.0.1"),
    tool("wakeuptime",     "switch",   BY_PID,     "syscalls"),
];
