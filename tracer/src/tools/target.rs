//! The ways of choosing what a tool traces. Each becomes a test in the script's own language.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use foldhash::HashSet;
use sonde_procfs::threads;

use super::flags::Flags;

const CGROUP2_MAGIC: u64 = 0x6367_7270;
const CGROUP_ROOTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
/// BCC's flags that name a pinned map, each with the number of a `TASK` that must be a key of it.
pub const PINNED_SETS: [(&str, &str); 2] = [
    ("cgroupmap", "TASK->cgroups->dfl_cgrp->kn->id"),
    // A task gives up its namespaces as it exits.
    (
        "mntnsmap",
        "TASK->nsproxy != 0 ? TASK->nsproxy->mnt_ns->ns.inum : 0",
    ),
];

#[derive(Debug)]
pub struct Target {
    /// For a person: `PID 185`.
    pub name: String,
    /// What must hold of the current thread, and of the thread `task`.
    tests: Vec<[String; 2]>,
}

impl Target {
    pub fn new(flags: &Flags) -> Result<Self> {
        let mut target = Self {
            name: "all threads".into(),
            tests: Vec::new(),
        };
        for (flag, name, is_wanted) in [
            ("user-threads-only", "user threads", "!"),
            ("kernel-threads-only", "kernel threads", ""),
        ] {
            if flags.is_set(flag) {
                target.narrow(name, |task| format!("{is_wanted}is_kernel_thread({task})"));
            }
        }
        for builtin in ["pid", "tid"] {
            target.narrow_to_ids(builtin, &flags.ids(builtin))?;
        }
        let lineages = [("follow", "descends_from"), ("follow-forks", "forked_from")];
        let lineage = lineages.into_iter().find(|(flag, _)| flags.is_set(flag));
        if let (Some((_, test)), Some([current, any])) = (lineage, target.tests.last_mut()) {
            for pid in flags.ids("pid") {
                *current += &format!(" || {test}({pid})");
                *any += &format!(" || {test}({pid}, task)");
            }
        }
        if flags.is_set("follow") {
            let has_root = flags.is_set("pid") || flags.command.is_some();
            ensure!(has_root, "--follow needs -p or a command");
            target.name += " and descendants";
        }
        for (flag, key) in PINNED_SETS {
            if let Some(path) = flags.text(flag) {
                let test = |task: &str| {
                    format!("pinned_has_key(\"{path}\", {})", key.replace("TASK", task))
                };
                target.narrow(&format!("those in {path}"), test);
            }
        }
        if let Some(path) = flags.text("cgroup") {
            let id = cgroup_id(path)?;
            let named = |flag| Some(format!("{flag} {}", flags.text(flag)?));
            let name = ["container", "pod", "cgroup"]
                .into_iter()
                .find_map(named)
                .unwrap_or_default();
            target.narrow(&name, |task| format!("under_cgroup({id}, {task})"));
        }
        if let Some(words) = &flags.command {
            target.name = words[0].to_string_lossy().into();
            // Until it calls exec, the command's process is still sonde.
            target.tests.push([
                "pid == cpid ? has_called_exec(curtask) : forked_from(cpid)".into(),
                "task_pid(task) == cpid ? has_called_exec(task) : forked_from(cpid, task)".into(),
            ]);
        }
        Ok(target)
    }

    fn narrow(&mut self, name: &str, test: impl Fn(&str) -> String) {
        self.name = name.into();
        self.tests.push([test("curtask"), test("task")]);
    }

    fn narrow_to_ids(&mut self, builtin: &str, ids: &[u32]) -> Result<()> {
        for id in ids {
            let Some(process) = sonde_procfs::Status::read(*id).and_then(|it| it.process()) else {
                bail!("nothing is running with {builtin} {id}");
            };
            ensure!(
                builtin == "tid" || process == *id,
                "{id} is a thread of process {process}, not a process"
            );
        }
        if !ids.is_empty() {
            let list = |before: &str, between| {
                Vec::from_iter(ids.iter().map(|id| format!("{before}{id}"))).join(between)
            };
            let plural = if ids.len() > 1 { "s" } else { "" };
            self.name = format!("{}{plural} {}", builtin.to_uppercase(), list("", ","));
            let subjects = [
                format!("{builtin} == "),
                format!("task_{builtin}(task) == "),
            ];
            let [current, any] = subjects.map(|subject| list(&subject, " || "));
            // The run ends with a single process. Otherwise a later task may get one of the ids.
            let (leader, now) = (
                if builtin == "pid" {
                    "->group_leader"
                } else {
                    ""
                },
                kernel_time(),
            );
            let first = |test, task| format!("({test}) && {task}{leader}->start_time < {now}");
            self.tests.push(match (builtin, ids) {
                ("pid", [_]) => [current, any],
                _ => [first(current, "curtask"), first(any, "task")],
            });
        }
        Ok(())
    }

    /// The macros through which a script sees the target.
    pub fn macros(&self) -> String {
        let [current, any] = [0, 1].map(|which| match &self.tests[..] {
            [] => "true".into(),
            [only] => only[which].clone(),
            all => Vec::from_iter(all.iter().map(|t| format!("({})", t[which]))).join(" && "),
        });
        format!(
            "// What is traced: the current thread, or the thread `task`.\n\
             macro is_target() {{ {current} }}\n\
             macro is_target_task(task) {{ {any} }}\n\
             macro has_target() {{ {} }}\n",
            !self.tests.is_empty()
        )
    }
}

/// The monotonic clock, in nanoseconds, without the offset that a time namespace adds.
fn kernel_time() -> i64 {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let line = offsets.lines().find_map(|it| it.strip_prefix("monotonic"));
    let mut offset = line
        .unwrap_or_default()
        .split_whitespace()
        .flat_map(str::parse::<i64>);
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    let seconds = now.tv_sec - offset.next().unwrap_or(0);
    seconds * 1_000_000_000 + now.tv_nsec - offset.next().unwrap_or(0)
}

pub fn with_descendants(mut pids: Vec<u32>) -> Vec<u32> {
    let mut seen: HashSet<_> = pids.iter().copied().chain([std::process::id()]).collect();
    let mut next = 0;
    while let Some(&parent) = pids.get(next) {
        let list_of =
            |tid| std::fs::read_to_string(format!("/proc/{parent}/task/{tid}/children")).ok();
        for list in threads(parent).into_iter().filter_map(list_of) {
            let children = list.split_whitespace().flat_map(str::parse::<u32>);
            pids.extend(children.filter(|&child| seen.insert(child)));
        }
        next += 1;
    }
    pids
}

/// A server does its work in children or threads, so a trace that leaves those out looks empty.
pub fn what_is_left_out(flags: &Flags, is_strace: bool) -> Option<String> {
    let pids = flags.ids("pid");
    if flags.is_set("follow") {
        return None;
    }
    let count = pids.iter().flat_map(|&pid| threads(pid)).count();
    let other_threads = count.saturating_sub(pids.len());
    let (count, what, flag) = match is_strace && !flags.is_set("follow-forks") {
        true if other_threads > 0 => (other_threads, "Other threads", "-f"),
        _ => {
            let children = with_descendants(pids.clone()).len() - pids.len();
            (children, "Descendant processes", "--follow")
        }
    };
    (count > 0).then(|| format!("{what} that are not traced: {count}. {flag} adds them.\n"))
}

pub fn cgroup_id(path: &str) -> Result<u64> {
    Ok(cgroup_directory(path)?.metadata()?.ino())
}

/// `path` is a directory in the unified hierarchy, or a name in it as `/proc/PID/cgroup` gives.
pub fn cgroup_directory(path: &str) -> Result<PathBuf> {
    let under_roots = CGROUP_ROOTS.map(|root| Path::new(root).join(path.trim_start_matches('/')));
    let is_cgroup = |path: &PathBuf| {
        path.is_dir() && rustix::fs::statfs(path).is_ok_and(|fs| fs.f_type as u64 == CGROUP2_MAGIC)
    };
    match [path.into()].into_iter().chain(under_roots).find(is_cgroup) {
        Some(directory) => Ok(directory),
        None => bail!("'{path}' is not a cgroup of the unified (version 2) hierarchy"),
    }
}
