//! The token that names the current address space.

use libbpf_rs::libbpf_sys as sys;
use sonde_dsl::ir::Input;

use super::task::Pointer;
use crate::asm::{Alu, Control, Helper, Var};
use crate::codegen::Emitter;
use crate::stack::Plan;
use crate::stack::layout::{Cache, MIXERS, kind};

/// The pid, below a number that changes when the pid is reused, at each exec, and when user space
/// has seen code replaced.
pub fn token(cx: &mut Emitter<'_>, plan: Plan, task: Pointer) -> Var {
    let leader = task.follow(cx, "group_leader", "task_struct");
    let token = leader.number(cx, "start_time");
    cx.update(token, Alu::Mul, MIXERS[0]);
    cx.update(token, Alu::Shr, 32);
    let execs = task.number(cx, "self_exec_id");
    cx.update(token, Alu::Add, execs);
    let pid = cx.input(Input::Pid);
    let pid = cx.var(pid);
    let remaps = plan.cached_at(cx, Cache::REMAPS, pid, Cache::PID_SLOTS - 1);
    let remaps = cx.load_word(remaps);
    cx.update(remaps, Alu::Shl, 12);
    cx.update(token, Alu::Add, remaps);
    cx.update(token, Alu::Shl, 32);
    cx.or(token, pid)
}

/// The token, of which user space is told if it is new.
pub fn announced_space(cx: &mut Emitter<'_>, plan: Plan) -> Var {
    let task = Pointer::current_task(cx);
    let token = token(cx, plan, task);
    let slot = plan.cached_at(cx, Cache::ANNOUNCED, token, Cache::PID_SLOTS - 1);
    let announced = cx.load_word(slot);
    cx.when(announced.differs(token), |cx| {
        cx.scope(|cx| {
            let (record, time) = (cx.stack(24), cx.call(Helper::MonotonicTime, ()));
            cx.store_word(record, kind::SPACE);
            cx.store_word(record.plus(8), token);
            cx.store_word(record.plus(16), time);
            let status = cx.call(
                Helper::RingOutput,
                (plan.ring, record, 24, sys::BPF_RB_FORCE_WAKEUP),
            );
            cx.when(status.equals(0), |cx| cx.store_word(slot, token));
        })
    });
    token
}
