//! The task in which a probe fired.

use super::{Builtin, Call};
use crate::check::{Checker, Chore, Lineage, Result, Value};
use crate::host::NameTable;
use crate::ir::{BinaryOp, CONTAINERS, Data, Input, Op, Shape, Space, Word};
use crate::probe::ProbeKind;
use crate::types::Type;

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["pid"],
        arity: 0..=1,
        doc: "
            uint32 pid([curr_ns | init])

            The process id: in sonde's own pid namespace, or with `init` in the initial one.
        ",
        lower: |c, call| identifier(c, call, Input::Pid, Input::GlobalPid),
    },
    Builtin {
        names: &["tid"],
        arity: 0..=1,
        doc: "
            uint32 tid([curr_ns | init])

            The thread id, as for `pid`. Every CPU's idle task has id 0.

            > begin { print(tid > 0); }
            < true
        ",
        lower: |c, call| identifier(c, call, Input::Tid, Input::GlobalTid),
    },
    Builtin {
        names: &["uid"],
        arity: 0..=0,
        doc: "
            uint64 uid

            The real user id, in the initial user namespace.
        ",
        lower: |c, _| input(c, Input::Uid),
    },
    Builtin {
        names: &["gid"],
        arity: 0..=0,
        doc: "
            uint64 gid

            The real group id, in the initial user namespace.
        ",
        lower: |c, _| input(c, Input::Gid),
    },
    Builtin {
        names: &["cgroup"],
        arity: 0..=0,
        doc: "
            uint64 cgroup

            The id of the task's cgroup, in the version 2 hierarchy.
        ",
        lower: |c, _| input(c, Input::Cgroup),
    },
    Builtin {
        names: &["comm"],
        arity: 0..=1,
        doc: "
            string comm([int pid])

            The name of the current thread, or of the process `pid`.

            > begin { print(comm); }
            < sonde
        ",
        lower: |c, call| {
            let pid = call
                .get(0)
                .map(|pid| c.scalar(pid, &call.role("pid")))
                .transpose()?
                .map(|(word, _)| word);
            let name = c.code.fill(Shape::Text(15), |dst| Op::Comm { dst, pid });
            Ok(Value::data(Type::String(16), Data::Buf(name)))
        },
    },
    Builtin {
        names: &["curtask"],
        arity: 0..=0,
        doc: "
            struct task_struct *curtask

            The kernel's record of the current thread.

            > begin { print(curtask.tgid == pid(init)); }
            < true
        ",
        lower: |c, _| {
            let task = c.code.input(Input::Task);
            Ok(
                Value::word(Checker::kernel_pointer("struct task_struct"), task)
                    .pointing_into(Space::Kernel),
            )
        },
    },
    Builtin {
        names: &["cpid"],
        arity: 0..=0,
        doc: "
            uint32 cpid

            The pid of the command that `-c` started; 0, with a warning, if there is none.
        ",
        lower: |c, _| {
            if c.options.child_pid.is_none() {
                c.warn("No child command (`-c`); cpid is zero");
            }
            Ok(Value::word(
                Type::U32,
                Word::Imm(c.options.child_pid.unwrap_or(0).into()),
            ))
        },
    },
    Builtin {
        names: &["has_cpid"],
        arity: 0..=0,
        doc: "
            bool has_cpid

            Tells whether `-c` started a command.

            > begin { print(has_cpid); }
            < false
        ",
        lower: |c, _| Ok(Value::bool(c.options.child_pid.is_some())),
    },
    Builtin {
        names: &["descends_from"],
        arity: 1..=2,
        doc: "
            bool descends_from(int pid[, struct task_struct *task])

            Tells whether the current thread, or `task`, is in the process `pid` or in one that it
            started, however indirectly. `pid` is a literal, such as `cpid` or `$1`. A process that is
            forked during the trace stays a descendant when its parent exits; one that was orphaned
            earlier is none. `--follow` puts this test in front of every probe.
        ",
        lower: |c, call| descent(c, call, true),
    },
    Builtin {
        names: &["forked_from"],
        arity: 1..=2,
        doc: "
            bool forked_from(int pid[, struct task_struct *task])

            As `descends_from`, but leaves out the children that `pid` had before the trace, and theirs.
        ",
        lower: |c, call| descent(c, call, false),
    },
    Builtin {
        names: &["container"],
        arity: 0..=0,
        doc: "
            string container

            The name of the task's [container](language.md#containers), or else its id. Empty outside one.
        ",
        lower: |c, _| container(c, 0),
    },
    Builtin {
        names: &["container_id"],
        arity: 0..=0,
        doc: "
            string container_id

            The first 12 digits of the container's id, or its name if it has no such id.
        ",
        lower: |c, _| container(c, 1),
    },
    Builtin {
        names: &["pod"],
        arity: 0..=0,
        doc: "
            string pod

            The task's Kubernetes pod, as `namespace/name`. Empty outside one.
        ",
        lower: |c, _| container(c, 2),
    },
    Builtin {
        names: &["__pid_namespace"],
        arity: 0..=0,
        doc: "",
        lower: |c, _| Ok(Value::integer(c.host.pid_namespace().unwrap_or(0).into())),
    },
    Builtin {
        names: &["__new_cgroup"],
        arity: 2..=2,
        doc: "",
        lower: |c, call| {
            let values = [c.value(&call[0])?, c.value(&call[1])?];
            super::output::send(c, crate::ir::Action::NewCgroup, &values)
        },
    },
    Builtin {
        names: &["signal"],
        arity: 1..=1,
        doc: r#"
            void signal(int number)
            void signal(string name)

            Sends a signal, such as `9` or `"SIGKILL"`, to the current process. Unsafe.
        "#,
        lower: |c, call| signal(c, call, false),
    },
    Builtin {
        names: &["signal_thread"],
        arity: 1..=1,
        doc: "
            void signal_thread(int number)
            void signal_thread(string name)

            As `signal`, to the current thread. Unsafe.
        ",
        lower: |c, call| signal(c, call, true),
    },
    Builtin {
        names: &["write_user"],
        arity: 3..=3,
        doc: "
            bool write_user(address, source, int length)

            Writes to the current process's memory, from a string or from where a pointer points,
            and tells whether that worked. It can corrupt the process. Unsafe.
        ",
        lower: write_user,
    },
];

pub(super) fn input(c: &mut Checker, input: Input) -> Result<Value> {
    Ok(Value::word(Type::U64, c.code.input(input)))
}

fn descent(c: &mut Checker, call: &Call, has_elders: bool) -> Result<Value> {
    let ancestor = c.number(&call[0], &call.role("pid"))?;
    // The command that sonde starts has no children yet.
    let has_elders = has_elders && c.options.child_pid != Some(ancestor);
    let mut arguments = c
        .lineage(Lineage {
            ancestor,
            has_elders,
        })?
        .to_vec();
    arguments.extend(call.arguments.get(1).cloned());
    c.call_provided("__descends_from", &arguments)
}

/// One of the strings that [`CONTAINERS`] has for the current cgroup.
fn container(c: &mut Checker, which: usize) -> Result<Value> {
    const MOST_CGROUPS: u32 = 1 << 16;
    // Kubernetes allows 63 bytes for a namespace, and names few pods with more.
    let names = Type::Tuple([Type::String(128), Type::String(64), Type::String(192)].into());
    let map = c.hidden_map(CONTAINERS, Some(Type::U64), names)?;
    c.limit_map(map, MOST_CGROUPS);
    c.require(Chore::WatchCgroups);
    let key = crate::check::leaves(&[c.code.input(Input::Cgroup)]);
    Ok(c.get(map, key, false)?.0.parts().swap_remove(which))
}

fn identifier(c: &mut Checker, call: &Call, own: Input, global: Input) -> Result<Value> {
    let input = match call.get(0).map(|namespace| c.as_keyword(namespace)) {
        None => own,
        Some(Some(word)) if &*word == "curr_ns" => own,
        Some(Some(word)) if &*word == "init" => global,
        Some(_) => return Err(c.error(format!("{}() takes curr_ns or init", call.name))),
    };
    Ok(Value::word(Type::U32, c.code.input(input)))
}

fn signal(c: &mut Checker, call: &Call, thread_only: bool) -> Result<Value> {
    let kind = c.point()?.kind;
    if kind.is_fired_by_tracer() || (kind.is_sampled() && kind != ProbeKind::Profile) {
        return Err(c.error(format!(
            "{}() can not be used for this probetype {}",
            call.name,
            kind.type_name()
        )));
    }
    call.require_unsafe(c)?;
    let value = c.value(&call[0])?;
    let signal = match (value.as_scalar(), value.as_constant()) {
        (Some((word, _)), _) => Some(word).filter(|word| !matches!(word, Word::Imm(0 | 65..))),
        (None, Some(name)) => {
            let name = String::from_utf8_lossy(&c.code.bytes_of(name)).to_uppercase();
            let is_it = |known: &Option<String>| {
                known
                    .as_ref()
                    .is_some_and(|known| *known == name || known.get(3..) == Some(&name))
            };
            c.host
                .names(NameTable::Signals)
                .iter()
                .position(is_it)
                .map(|number| Word::Imm(number as u64))
        }
        _ => None,
    };
    let signal = signal.ok_or_else(|| {
        c.error(format!(
            "{}() accepts a signal's name or an integer between 1 and 64 (inclusive)",
            call.name
        ))
    })?;
    let result = c.code.compute(|result| Op::Signal {
        result,
        signal,
        thread_only,
    });
    let format = crate::format::Format::parse(b"signal call failed with error %d")
        .map_err(|message| c.error(message))?;
    c.code.when(result, |code| {
        let action = crate::ir::Action::Message(crate::diagnostic::Severity::Warning, format);
        code.send(action, vec![Type::I64], vec![crate::ir::Leaf::Word(result)]);
    });
    Ok(Value::void())
}

fn write_user(c: &mut Checker, call: &Call) -> Result<Value> {
    call.require_unsafe(c)?;
    let (address, _) = c.scalar(&call[0], &call.role("address"))?;
    let source = c.operand(&call[1])?;
    let (length, _) = c.scalar(&call[2], &call.role("length"))?;
    let (src, _) = super::strings::bytes(c, call, source, length)?;
    let result = c.code.compute(|result| Op::WriteUser {
        result,
        address,
        src,
        length,
    });
    Ok(Value::word(
        Type::Bool,
        c.code.with(BinaryOp::Eq, result, 0),
    ))
}
