//! Ids and names of tasks, as the tracer's pid namespace sees them.

use std::sync::OnceLock;

use sonde_dsl::engine::EngineError;
use sonde_dsl::ir::{Shape, Space, Word};
use sonde_dsl::types::Int;
use sonde_host::pid_namespace;

use super::{Buffer, Bytes, Emitter};
use crate::asm::{Alu, Control, Helper, Label, Linkage, Operand, Place, Var};
use crate::object::FunctionRef;
use crate::{features, gate, kernel_types};

const COMM: Shape = Shape::Text(15);

/// The kernel's `MAX_PID_NS_LEVEL`, and the size of its `struct upid`.
const DEEPEST_NAMESPACE: u32 = 32;
const UPID_SIZE: u32 = 16;

/// An XArray node has 64 slots, and pids have 22 bits.
const XARRAY_SLOTS: u32 = 64;
const XARRAY_LEVELS: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Id {
    Process,
    Thread,
}

/// Offsets in `struct task_struct`.
#[derive(Debug, Clone, Copy)]
struct TaskFields {
    tgid: u32,
    pid: u32,
    comm: u32,
}

impl TaskFields {
    fn if_cheap() -> Option<Self> {
        static FIELDS: OnceLock<Option<TaskFields>> = OnceLock::new();
        *FIELDS.get_or_init(|| {
            // Before this release, a short name can be followed by the end of a longer one.
            (features::release() >= (5, 17)).then_some(())?;
            let offset = |field| kernel_types::cheap_field_offset("task_struct", field);
            Some(Self {
                tgid: offset("tgid")?,
                pid: offset("pid")?,
                comm: offset("comm")?,
            })
        })
    }
}

impl Emitter<'_> {
    /// Whether the probe runs on events, so that a few nanoseconds matter.
    pub(super) fn is_hot(&self) -> bool {
        gate::applies_to(&self.program.probes[self.probe.index()])
    }

    /// A field of the current task, where a plain load can replace a helper call.
    fn task_field(&mut self, field: impl FnOnce(TaskFields) -> u32) -> Option<Place> {
        let offset = field(self.is_hot().then(TaskFields::if_cheap)??);
        Some(self.call(Helper::TypedTask, ()).at(offset))
    }

    pub(super) fn global_id(&mut self, id: Id) -> Var {
        match self.task_field(|task| {
            if id == Id::Process {
                task.tgid
            } else {
                task.pid
            }
        }) {
            Some(field) => self.load(field, Int::U32),
            None => self.half(Helper::PidTgid, id == Id::Process),
        }
    }

    /// The kernel's helper for this knows only tasks that are in the very same namespace, and not
    /// those in the namespaces below it, which have ids here too.
    pub(super) fn local_id(&mut self, id: Id) -> Var {
        if pid_namespace().is_none() {
            return self.global_id(id);
        }
        let find_upid = self.upid_routine();
        let name = if id == Id::Process {
            "local_pid"
        } else {
            "local_tid"
        };
        let routine = self.routine(name, Linkage::Global, |cx, []| {
            let mut task = cx.call(Helper::Task, ());
            if id == Id::Process {
                task = cx.field(task, "task_struct", "group_leader", Int::U64);
            }
            let upid = cx.call_function(find_upid, (task,));
            cx.when(upid.differs(0), |cx| {
                let number = cx.field(upid, "upid", "nr", Int::U32);
                cx.ret(number);
            });
        });
        let id = self.call_function(routine, ());
        self.wrap(id, Int::U32)
    }

    /// A function from a task to its `struct upid` for the tracer's namespace, or 0.
    fn upid_routine(&mut self) -> FunctionRef {
        self.routine("find_upid", Linkage::Global, |cx, [task]| {
            let pid = cx.field(task, "task_struct", "thread_pid", Int::U64);
            let numbers = cx.offset("pid", "numbers");
            let upid = cx.add(pid, numbers);
            let Some(namespace) = pid_namespace() else {
                return cx.ret(upid);
            };
            let inode_offset = cx.offset("pid_namespace", "ns") + cx.offset("ns_common", "inum");
            let level = cx.field(pid, "pid", "level", Int::U32);
            let level = cx.clamp(level, DEEPEST_NAMESPACE);
            cx.repeat(level, 1, |cx, _, _| {
                cx.update(upid, Alu::Add, UPID_SIZE);
                let candidate = cx.field(upid, "upid", "ns", Int::U64);
                let inode = cx.read_int(Space::Kernel, candidate, inode_offset, Int::U32, None);
                cx.when(inode.equals(namespace), |cx| cx.ret(upid));
            });
        })
    }

    pub(super) fn comm(&mut self, dst: Buffer, pid: Option<Word>) {
        if let Some(pid) = pid {
            let (pid, missing) = (self.word(pid), self.label());
            return self.block(|cx, done| {
                let (task, comm) = (cx.find_task(pid, missing), cx.offset("task_struct", "comm"));
                let address = cx.add(task, comm);
                cx.read_text(
                    dst,
                    Space::Kernel,
                    address.into(),
                    Buffer::capacity(COMM).into(),
                    missing,
                );
                cx.jump(done);
                cx.bind(missing);
                cx.assign(dst, Bytes::Constant(&[]));
            });
        }
        let size = Buffer::size(COMM);
        let comm = if dst.shape == COMM {
            dst
        } else {
            Buffer::at(COMM, self.temporary(size))
        };
        if let Some(field) = self.task_field(|task| task.comm) {
            self.copy(comm.place, field, size);
        } else {
            // From Linux 5.17 to 6.3, the helper does not pad.
            self.zero(comm.place, size);
            self.call(Helper::Comm, (comm.place, size));
        }
        if comm != dst {
            self.assign(dst, comm.into());
        }
    }

    /// Looks a pid up in the namespace's own table, which works in every type of program.
    fn find_task(&mut self, pid: Operand, missing: Label) -> Var {
        let (find_upid, current) = (self.upid_routine(), self.call(Helper::Task, ()));
        let upid = self.call_function(find_upid, (current,));
        let namespace = self.field(upid, "upid", "ns", Int::U64);
        let head = self.offset("pid_namespace", "idr")
            + self.offset("idr", "idr_rt")
            + self.offset("xarray", "xa_head");
        let (entry, index) = (
            self.read_int(Space::Kernel, namespace, head, Int::U64, None),
            self.var(pid),
        );
        let slots = self.offset("xa_node", "slots");
        self.repeat(XARRAY_LEVELS, 1, |cx, _, labels| {
            // The address of a node has 2 added to it.
            let tag = cx.and(entry, 3);
            cx.jump_if(tag.differs(2), labels.done);
            let node = cx.sub(entry, 2);
            let shift = cx.field(node, "xa_node", "shift", Int::U8);
            let slot = cx.shr(index, shift);
            cx.jump_if(slot.at_least(XARRAY_SLOTS), missing);
            let passed = cx.shl(slot, shift);
            cx.update(index, Alu::Sub, passed);
            cx.update(slot, Alu::Mul, 8);
            cx.update(slot, Alu::Add, node);
            let next = cx.read_int(Space::Kernel, slot, slots, Int::U64, None);
            cx.set(entry, next);
        });
        self.jump_if(entry.equals(0), missing);
        let (link, links) = (
            self.field(entry, "pid", "tasks", Int::U64),
            self.offset("task_struct", "pid_links"),
        );
        self.jump_if(link.equals(0), missing);
        self.sub(link, links)
    }

    fn offset(&mut self, structure: &str, field: &str) -> i32 {
        kernel_types::field_offset(structure, field).unwrap_or_else(|| {
            let message =
                format!("This needs the field '{field}' of the kernel's struct {structure}");
            self.refuse(
                EngineError::new(message).with_remedy("Use a kernel with CONFIG_DEBUG_INFO_BTF=y"),
            );
            0
        }) as i32
    }

    fn field(&mut self, address: Var, structure: &str, field: &str, int: Int) -> Var {
        let offset = self.offset(structure, field);
        self.read_int(Space::Kernel, address, offset, int, None)
    }
}
