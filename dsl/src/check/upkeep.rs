//! The probes that the compiler adds to keep its own maps up to date.

use std::rc::Rc;

use super::pairing::Records;
use super::probes::Unit;
use super::{Checker, Result, leaves};
use crate::ir::{self, Action, CONTAINERS, Input, MapId, Op, Purpose, Word};
use crate::probe::ProbeKind;
use crate::syntax::ast::{Expr, ExprKind};
use crate::types::{Int, Type};

/// Fires once no probe can see the task again, and before its memory can become another's.
const THREAD_IS_GONE: &str = "rawtracepoint:sched_process_free";
const THREAD_EXITS: &str = "rawtracepoint:sched_process_exit";
const FORK: &str = "rawtracepoint:sched_process_fork";
/// Comes before the fork's event, with the new task where [`THREAD_IS_GONE`] has the old one.
const THREAD_IS_MADE: &str = "rawtracepoint:task_newtask";
const CGROUP_IS_MADE: &str = "rawtracepoint:cgroup_mkdir";
const CGROUP_IS_GONE: &str = "rawtracepoint:cgroup_rmdir";

#[derive(Debug, Clone, PartialEq)]
pub enum Chore {
    /// Delete a dead thread from this map, which is by [`Checker::thread_key`].
    Forget(MapId),
    /// The same for a map by the task's address.
    ForgetTask(MapId),
    ForgetCalls(Records),
    /// Discard the speculation that this map has for a dead thread.
    Abandon(MapId),
    /// Tell each new thread whether it is in the lineage.
    Inherit(Lineage),
    WatchCgroups,
}

/// A process and its descendants.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Lineage {
    pub ancestor: u32,
    /// Those that are older than the trace count too.
    pub has_elders: bool,
}

impl Chore {
    fn events(&self, keys_by_tid: bool) -> &[&str] {
        match self {
            Self::Forget(_) | Self::Abandon(_) if keys_by_tid => &[THREAD_EXITS],
            Self::Forget(_) | Self::Abandon(_) => &[THREAD_IS_GONE],
            Self::ForgetTask(_) | Self::ForgetCalls(_) => &[THREAD_IS_GONE],
            Self::Inherit(_) => &[FORK],
            Self::WatchCgroups => &[CGROUP_IS_MADE, CGROUP_IS_GONE],
        }
    }
}

/// Whether the kernel runs the probe in whichever thread has the event.
pub(super) fn fires_in_any_thread(kind: ProbeKind) -> bool {
    use ProbeKind::{Fentry, Fexit, Interval, Kprobe, Kretprobe, RawTracepoint, Tracepoint};
    matches!(
        kind,
        Tracepoint | RawTracepoint | Kprobe | Kretprobe | Fentry | Fexit
    ) || kind.is_in_user_code()
        || (kind.is_sampled() && kind != Interval)
}

impl Checker<'_> {
    /// Asks for a chore, if this probe leaves any to do.
    pub fn require(&mut self, chore: Chore) {
        let is_needed = self
            .point()
            .is_ok_and(|point| fires_in_any_thread(point.kind));
        if is_needed && !self.walk.dead && self.walk.chores.iter().all(|(own, _)| *own != chore) {
            let site = self.code.site();
            let span = self.code.spans(site).last().unwrap_or_default();
            self.walk.chores.push((chore, span));
        }
    }

    /// The hidden map of which threads are in a lineage, and its fields, as arguments.
    pub fn lineage(&mut self, lineage: Lineage) -> Result<[Rc<Expr>; 3]> {
        let name = format!(
            "{}{}.{}",
            ir::DESCENDANTS,
            lineage.ancestor,
            lineage.has_elders
        );
        let map = self.hidden_map(&name, Some(Type::U64), Type::Bool)?;
        self.require(Chore::Inherit(lineage));
        self.require(Chore::ForgetTask(map));
        Ok([
            self.hidden_argument(&name),
            self.argument(ExprKind::Integer(lineage.ancestor.into())),
            self.argument(ExprKind::Bool(lineage.has_elders)),
        ])
    }

    /// Leaves the probe in a thread that `--follow`, `--container` or `--pod` does not cover.
    pub(super) fn skip_unless_followed(&mut self) -> Result<()> {
        let applies = self
            .point()
            .is_ok_and(|point| fires_in_any_thread(point.kind));
        let ancestor = self.options.follow.map(|pid| ("descends_from", pid.into()));
        let cgroup = self.options.cgroup.map(|id| ("under_cgroup", id));
        for (test, id) in ancestor.into_iter().chain(cgroup).filter(|_| applies) {
            let id = self.argument(ExprKind::Integer(id));
            let is_followed = self.call_provided(test, &[id]);
            if let Some(value) = self.recover(self.code.position.span, is_followed)? {
                let is_followed = self.truth(value)?;
                self.code.unless(is_followed, Op::Return(Word::Imm(0)));
            }
        }
        Ok(())
    }

    pub(super) fn upkeep_probes(&mut self) -> Result<Vec<ir::Probe>> {
        let mut probes = Vec::new();
        let events = [
            FORK,
            THREAD_EXITS,
            THREAD_IS_GONE,
            CGROUP_IS_MADE,
            CGROUP_IS_GONE,
        ];
        for (index, event) in events.into_iter().enumerate() {
            let mut chores = self.walk.chores.clone();
            chores.retain(|(chore, _)| chore.events(self.keys_by_tid).contains(&event));
            let Some(&(_, span)) = chores.first() else {
                continue;
            };
            // An engine with no kernel behind it has no such events.
            let Ok(mut points) = self.host.expand(event) else {
                continue;
            };
            if event == THREAD_IS_GONE {
                // The kernel can skip a probe. A new task must not inherit what that leaves at its
                // address. One program serves both events.
                points.extend(self.host.expand(THREAD_IS_MADE).unwrap_or_default());
            }
            let has_macro =
                |(chore, _): &(Chore, _)| matches!(chore, Chore::Inherit(_) | Chore::WatchCgroups);
            let signature = (chores.iter().any(has_macro)).then(|| self.host.signature(&points[0]));
            self.enter(Unit {
                id: usize::MAX - index,
                span,
                points: points.into(),
                signature,
                ..Unit::default()
            });
            let site = self.code.site();
            for (chore, span) in chores {
                let outcome = self.chore(&chore, event);
                self.recover(span, outcome)?;
            }
            probes.push(ir::Probe {
                points: self.points().to_vec(),
                body: self.code.take_function(),
                site,
                purpose: Purpose::Upkeep,
            });
        }
        Ok(probes)
    }

    fn chore(&mut self, chore: &Chore, event: &str) -> Result<()> {
        let (offset, int) = (0, Int::U64);
        let thread = match event {
            THREAD_EXITS => self.thread_key(),
            _ => self.code.input(Input::Context { offset, int }),
        };
        match *chore {
            Chore::Forget(map) | Chore::ForgetTask(map) => self.code.delete(map, &[thread]),
            Chore::ForgetCalls(ref records) => records.forget(&mut self.code, thread),
            Chore::Abandon(map) => self.code.settle_speculation(map, thread, Action::Discard),
            Chore::Inherit(lineage) => {
                let arguments = self.lineage(lineage)?;
                self.call_provided("__inherit", &arguments)?;
            }
            Chore::WatchCgroups if event == CGROUP_IS_MADE => {
                self.call_provided("__announce_cgroup", &[])?;
            }
            Chore::WatchCgroups => {
                self.call_provided("__forget_cgroup", &[self.hidden_argument(CONTAINERS)])?;
            }
        }
        Ok(())
    }
}

impl super::Code {
    /// Commits or discards the speculation that `map` has for `thread`, if any.
    pub fn settle_speculation(&mut self, map: MapId, thread: Word, action: Action) {
        let id = self.get_words(map, &[thread], 1);
        self.when(id[0], |code| {
            code.send(action, vec![Type::U64], leaves(&id));
            code.delete(map, &[thread]);
        });
    }
}
