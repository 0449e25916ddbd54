//! The providers whose probes are fixed: each is a table of events in Linux's kernel.
//!
//! The text in the tables is in sonde's language, and calls the macros in `probes/dtrace`.

use super::functions::{KERNEL, in_linux_words};
use super::{Family, Finder, Found, Match, Refusal, network};
use crate::diagnostic::did_you_mean;
use crate::dtrace::description::{ProbeName, covers, is_pattern};
use crate::probe::ProbeKind;

pub struct Provider {
    pub name: &'static str,
    pub probes: &'static [StableProbe],
    /// The names of probes that Linux cannot have, and why.
    pub lacks: &'static [(&'static str, &'static str)],
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct StableProbe {
    pub name: &'static str,
    /// It fires at each of these that the kernel has.
    pub sources: &'static [Source],
    pub arguments: &'static [Argument],
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// Names of probes, with spaces between. The first that this kernel has is used.
    pub at: &'static str,
    /// Sets `$it`, which the other texts can read.
    pub subject: &'static str,
    /// Whether the probe fires.
    pub when: &'static str,
    /// If one event can fire the probe many times: the next value of `$it`.
    pub next: &'static str,
}

/// A type, and a value. The type is `string`, one that has a translator, or blank.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Argument(pub &'static str, pub &'static str);

pub const fn at(at: &'static str, subject: &'static str, when: &'static str) -> Source {
    let next = "";
    Source {
        at,
        subject,
        when,
        next,
    }
}

pub const fn probe(
    name: &'static str,
    sources: &'static [Source],
    arguments: &'static [Argument],
) -> StableProbe {
    StableProbe {
        name,
        sources,
        arguments,
    }
}

pub const PROVIDERS: [&Provider; 10] = [
    &PROC,
    &SCHED,
    &IO,
    &network::TCP,
    &network::UDP,
    &network::IP,
    &LOCKSTAT,
    &SYSINFO,
    &VMINFO,
    &SDT,
];

const IT: &[Argument] = &[Argument("", "$it")];
const THREAD: &[Argument] = &[Argument("lwpsinfo_t", "$it"), Argument("psinfo_t", "$it")];
const QUEUED: &[Argument] = &[
    Argument("lwpsinfo_t", "$it"),
    Argument("psinfo_t", "$it"),
    Argument("cpuinfo_t", "task_cpu($it)"),
];
const SIGNAL: &[Argument] = &[
    Argument("lwpsinfo_t", "$it"),
    Argument("psinfo_t", "$it"),
    Argument("", "args.sig"),
];

#[rustfmt::skip]
const PROC: Provider = Provider {
    name: "proc",
    probes: &[
        probe("lwp-create", &[at("rt:sched_process_fork", "args.child", "")], THREAD),
        probe("create", &[at("rt:sched_process_fork", "args.child", "is_leader($it)")], &[Argument("psinfo_t", "$it")]),
        probe("start", &[
            at("t:syscalls:sys_exit_clone", "", "args.ret == 0 && is_leader(curtask)"),
            at("t:syscalls:sys_exit_clone3", "", "args.ret == 0 && is_leader(curtask)"),
            at("t:syscalls:sys_exit_fork", "", "args.ret == 0"),
            at("t:syscalls:sys_exit_vfork", "", "args.ret == 0"),
        ], &[]),
        probe("lwp-start", &[
            at("t:syscalls:sys_exit_clone", "", "args.ret == 0"),
            at("t:syscalls:sys_exit_clone3", "", "args.ret == 0"),
            at("t:syscalls:sys_exit_fork", "", "args.ret == 0"),
            at("t:syscalls:sys_exit_vfork", "", "args.ret == 0"),
        ], &[]),
        probe("exec", &[
            at("t:syscalls:sys_enter_execve", "args.filename", ""),
            at("t:syscalls:sys_enter_execveat", "args.filename", ""),
        ], &[Argument("string", "$it")]),
        probe("exec-success", &[at("rt:sched_process_exec", "", "")], &[]),
        probe("exec-failure", &[
            at("t:syscalls:sys_exit_execve", "(int32)-args.ret", "$it > 0"),
            at("t:syscalls:sys_exit_execveat", "(int32)-args.ret", "$it > 0"),
        ], IT),
        probe("lwp-exit", &[at("rt:sched_process_exit", "", "")], &[]),
        probe("exit", &[at("rt:sched_process_exit", "", "is_last_to_exit()")], &[Argument("", "exit_reason()")]),
        probe("signal-send", &[at("rt:signal_generate", "args.task", "args.result != 1")], SIGNAL),
        probe("signal-discard", &[at("rt:signal_generate", "args.task", "args.result == 1")], SIGNAL),
        probe("signal-handle", &[at("rt:signal_deliver", "", "")], &[
            Argument("", "args.sig"),
            Argument("siginfo_t", "args.info"),
            Argument("", "args.ka.sa.sa_handler"),
        ]),
        probe("signal-clear", &[at("t:syscalls:sys_exit_rt_sigtimedwait", "(int32)args.ret", "$it > 0")], IT),
    ],
    lacks: &[("fault", "A machine fault shows as proc:::signal-send, and a page fault as vminfo:::as_fault.")],
};

#[rustfmt::skip]
const SCHED: Provider = Provider {
    name: "sched",
    probes: &[
        probe("sleep", &[at("rt:sched_switch", "", "!stays_runnable()")], &[]),
        probe("preempt", &[at("rt:sched_switch", "", "stays_runnable() && args.prev.pid != 0")], &[]),
        probe("wakeup", &[at("rt:sched_waking", "args.p", "")], THREAD),
        probe("enqueue", &[
            at("rt:sched_wakeup", "args.p", "!is_running($it)"),
            at("rt:sched_wakeup_new", "args.p", ""),
            at("rt:sched_switch", "args.prev", "stays_runnable() && $it.pid != 0"),
        ], QUEUED),
        probe("dequeue", &[at("rt:sched_switch", "args.next", "$it.pid != 0")], QUEUED),
        probe("off-cpu", &[at("rt:sched_switch", "args.next", "")], THREAD),
        probe("on-cpu", &[at("rt:sched_exit_tp k:finish_task_switch*", "", "has_switched()")], &[]),
        probe("remain-cpu", &[at("rt:sched_exit_tp", "", "!has_switched()")], &[]),
        probe("tick", &[at("k:sched_tick k:scheduler_tick", "curtask", "")], THREAD),
    ],
    lacks: &[
        ("change-pri surrender", "Linux's scheduler has no such step."),
        ("schedctl-nopreempt schedctl-preempt schedctl-yield", "Linux has no schedctl."),
        ("cpucaps-sleep cpucaps-wakeup", "Linux limits CPU time by cgroup."),
    ],
};

const TRANSFER: &[Argument] = &[
    Argument("bufinfo_t", "$it"),
    Argument("devinfo_t", "$it"),
    Argument("bio_fileinfo_t", "$it"),
];

/// Each bio joins a request in one of three ways, in the thread that asked for it.
#[rustfmt::skip]
const IO: Provider = Provider {
    name: "io",
    probes: &[
        probe("start", &[
            at("rt:block_getrq", "args.bio", "$it != 0"),
            at("rt:block_bio_backmerge", "args.bio", ""),
            at("rt:block_bio_frontmerge", "args.bio", ""),
        ], TRANSFER),
        probe("done", &[Source { next: "$it.bi_next", ..at("rt:block_rq_complete", "completed_bio()", "$it != 0") }], TRANSFER),
    ],
    lacks: &[("wait-start wait-done", "A thread waits for a page, not for one transfer. Use sched:::sleep.")],
};

const CONTENDED: &str = "t:lock:contention_end";
const SPUN: &[Argument] = &[Argument("", "args.lock_addr"), Argument("", "$it.spun")];
const HELD: &[Argument] = &[Argument("", "__d_argument(0)"), Argument("", "$it")];

#[rustfmt::skip]
const LOCKSTAT: Provider = Provider {
    name: "lockstat",
    probes: &[
        probe("adaptive-spin", &[at(CONTENDED, "lock_wait(@waits)", "is_mutex($it) && $it.spun != 0")], SPUN),
        probe("adaptive-block", &[at(CONTENDED, "lock_wait(@waits)", "is_mutex($it) && $it.slept != 0")], &[
            Argument("", "args.lock_addr"),
            Argument("", "$it.slept"),
        ]),
        probe("spin-spin", &[at(CONTENDED, "lock_wait(@waits)", "!is_mutex($it) && $it.spun != 0")], SPUN),
        probe("rw-block", &[at(CONTENDED, "lock_wait(@waits)", "is_shared($it) && $it.slept != 0")], &[
            Argument("", "args.lock_addr"),
            Argument("", "$it.slept"),
            Argument("", "lock_mode($it)"),
        ]),
        probe("adaptive-acquire", &[
            at("fexit:mutex_lock", "0", ""),
            at("fexit:mutex_lock_interruptible", "0", "retval == 0"),
            at("fexit:mutex_lock_killable", "0", "retval == 0"),
            at("fexit:mutex_trylock", "0", "retval != 0"),
        ], HELD),
        probe("adaptive-release", &[at("fentry:mutex_unlock", "0", "")], HELD),
        probe("rw-acquire", &[
            at("fexit:down_read", "RW_READER", ""),
            at("fexit:down_read_interruptible", "RW_READER", "retval == 0"),
            at("fexit:down_read_killable", "RW_READER", "retval == 0"),
            at("fexit:down_read_trylock", "RW_READER", "retval != 0"),
            at("fexit:down_write", "RW_WRITER", ""),
            at("fexit:down_write_killable", "RW_WRITER", "retval == 0"),
            at("fexit:down_write_trylock", "RW_WRITER", "retval != 0"),
        ], HELD),
        probe("rw-release", &[at("fentry:up_read", "RW_READER", ""), at("fentry:up_write", "RW_WRITER", "")], HELD),
        probe("rw-downgrade", &[at("fentry:downgrade_write", "0", "")], HELD),
    ],
    lacks: &[
        ("spin-acquire spin-release", "Linux takes and drops spin locks inline. spin-spin shows the waits for them."),
        ("thread-spin rw-upgrade", "Linux has no thread locks, and never upgrades a reader's lock."),
    ],
};

const ONE: &[Argument] = &[Argument("", "1")];

#[rustfmt::skip]
const SYSINFO: Provider = Provider {
    name: "sysinfo",
    probes: &[
        probe("readch", &[
            at("t:syscalls:sys_exit_read", "args.ret", "$it > 0"),
            at("t:syscalls:sys_exit_readv", "args.ret", "$it > 0"),
            at("t:syscalls:sys_exit_pread64", "args.ret", "$it > 0"),
            at("t:syscalls:sys_exit_preadv", "args.ret", "$it > 0"),
            at("t:syscalls:sys_exit_preadv2", "args.ret", "$it > 0"),
        ], IT),
        probe("writech", &[
            at("t:syscalls:sys_exit_write", "args.ret", "$it > 0"),
            at("t:syscalls:sys_exit_writev", "args.ret", "$it > 0"),
            at("t:syscalls:sys_exit_pwrite64", "args.ret", "$it > 0"),
            at("t:syscalls:sys_exit_pwritev", "args.ret", "$it > 0"),
            at("t:syscalls:sys_exit_pwritev2", "args.ret", "$it > 0"),
        ], IT),
        probe("pswitch", &[at("rt:sched_switch", "", "")], ONE),
        probe("inv_swtch", &[at("rt:sched_switch", "", "stays_runnable() && args.prev.pid != 0")], ONE),
        probe("xcalls", &[at("rt:csd_queue_cpu", "", "")], ONE),
        probe("sysexec", &[at("rt:sched_process_exec", "", "")], ONE),
    ],
    lacks: &[(
        "bawrite bread bwrite cpu_ticks_idle cpu_ticks_kernel cpu_ticks_user cpu_ticks_wait \
         idlethread intrblk lread lwrite modload modunload msg mutex_adenters namei nthreads \
         phread phwrite procovf rw_rdfails rw_wrfails sema sysfork sysread sysvfork syswrite trap \
         ufsdirblk ufsiget ufsinopage ufsipage wait_ticks_io",
        "It is a counter of the Solaris kernel.",
    )],
};

#[rustfmt::skip]
const VMINFO: Provider = Provider {
    name: "vminfo",
    probes: &[
        probe("as_fault", &[at("software:page-faults:1", "", "")], ONE),
        probe("maj_fault", &[at("software:major-faults:1", "", "")], ONE),
        probe("pgin", &[at("rt:block_bio_queue", "pages_moved(args.bio, 0)", "$it > 0")], ONE),
        probe("pgout", &[at("rt:block_bio_queue", "pages_moved(args.bio, 1)", "$it > 0")], ONE),
        probe("pgpgin", &[at("rt:block_bio_queue", "pages_moved(args.bio, 0)", "$it > 0")], IT),
        probe("pgpgout", &[at("rt:block_bio_queue", "pages_moved(args.bio, 1)", "$it > 0")], IT),
    ],
    lacks: &[(
        "anonfree anonpgin anonpgout cow_fault dfree execfree execpgin execpgout fsfree fspgin \
         fspgout kernel_asflt pgfrec pgrec pgrrun pgswapin pgswapout \
         prot_fault rev scan softlock swapin swapout zfod",
        "It is a counter of the Solaris kernel.",
    )],
};

#[rustfmt::skip]
const SDT: Provider = Provider {
    name: "sdt",
    probes: &[
        probe("interrupt-start", &[at("rt:irq_handler_entry", "args.irq", "")], IT),
        probe("interrupt-complete", &[at("rt:irq_handler_exit", "args.irq", "")], IT),
    ],
    lacks: &[],
};

impl Provider {
    pub(super) fn find(&self, finder: &Finder, wanted: &ProbeName) -> Found {
        let is_lacking = |(names, _): &&(&str, _)| names.split(' ').any(|own| own == wanted.name);
        if let Some((_, why)) = self.lacks.iter().find(is_lacking) {
            return Err(Refusal::meaningless(
                &format!("{}:::{}", self.name, wanted.name),
                why,
            ));
        }
        let is_here =
            covers(in_linux_words(&wanted.module), KERNEL) && covers(&wanted.function, "");
        let probes = self
            .probes
            .iter()
            .filter(|probe| is_here && covers(&wanted.name, probe.name));
        let (mut matches, mut missing) = (Vec::new(), None);
        for probe in probes {
            for source in probe.sources {
                let is_possible = |name: &&str| {
                    !name.starts_with(['k', 'f']) || finder.host.supports(ProbeKind::Kprobe)
                };
                let mut names = source.at.split(' ').filter(is_possible);
                match names.find_map(|name| finder.host.expand(name).ok()) {
                    Some(points) => matches.push(Match {
                        name: ProbeName::new(self.name, KERNEL, "", probe.name),
                        family: Family::Stable(probe, source),
                        points,
                    }),
                    None => missing = missing.or(Some(source.at)),
                }
            }
        }
        let names = || self.probes.iter().map(|probe| probe.name);
        match missing {
            _ if !matches.is_empty() => Ok(matches),
            Some(at) => {
                let message = format!(
                    "it needs {}, which this kernel lacks",
                    at.replace(' ', " or ")
                );
                Err(Refusal::absent(message, None))
            }
            None if is_pattern(&wanted.name) || !is_here => Ok(matches),
            None => {
                let all = format!("{} has: {}.", self.name, Vec::from_iter(names()).join(", "));
                Err(Refusal::absent(
                    "",
                    did_you_mean(&wanted.name, names()).unwrap_or(all),
                ))
            }
        }
    }
}
