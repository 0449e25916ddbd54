//! Tasks and async state machines. Each names what is to run when it ends, and following that
//! gives the callers that an ordinary stack would show.

use std::rc::Rc;

use anyhow::Result;
use foldhash::HashMap;

use super::Runtime;
use super::types::Type;
use super::values::{Object, Value};

pub const TASK: &str = "System.Threading.Tasks.Task";
const ENDED: i64 = 0x0160_0000;
/// The state of a state machine that has returned.
const RETURNED: i64 = -2;

pub struct Task {
    pub object: Object,
    /// The places of the tasks that go on when this one ends.
    pub continuations: Vec<usize>,
    /// For a state machine: which `await` it is at, counted from 0. -1 while it runs.
    pub state: Option<i64>,
    pub is_completed: bool,
    /// False for anything else that a task continues with, such as a blocked thread's event.
    pub is_task: bool,
}

pub struct Tasks {
    pub all: Vec<Task>,
    /// By address.
    pub places: HashMap<u64, usize>,
}

impl Runtime {
    /// Whether its objects stand for work that something can await.
    fn is_awaitable(&self, ty: &Rc<Type>) -> bool {
        const POOLED: &str = "System.Runtime.CompilerServices.PoolingAsyncValueTaskMethodBuilder<";
        let name = self.type_name(ty);
        self.inherits(ty, TASK)
            || name.starts_with(POOLED) && name.ends_with('>') && name.contains("+StateMachineBox<")
    }

    pub fn state_machine(&self, task: &Object) -> Option<Value> {
        self.field(task, "StateMachine")
            .filter(|it| it.body().is_some())
    }

    pub fn is_completed(&self, task: &Object) -> bool {
        match self.number(task, "m_stateFlags") {
            Some(flags) => flags & ENDED != 0,
            // A box that is back in its pool has been cleared.
            None => {
                self.reference(task, "StateMachine.<>t__builder.m_task")
                    .is_none()
                    || self.number(task, "StateMachine.<>1__state") == Some(RETURNED)
            }
        }
    }

    pub fn tasks(&self, with_completed: bool) -> Result<Tasks> {
        let mut awaitable = HashMap::default();
        let mut is_awaitable = |ty: &Rc<Type>| {
            *awaitable
                .entry(ty.address)
                .or_insert_with(|| self.is_awaitable(ty))
        };
        let task = |object: Object, is_task: bool| Task {
            continuations: Vec::new(),
            state: self.number(&object, "StateMachine.<>1__state"),
            is_completed: is_task && self.is_completed(&object),
            is_task,
            object,
        };
        let mut all = Vec::new();
        self.walk("Looking for tasks", |object, _| {
            if is_awaitable(&object.ty) && (with_completed || !self.is_completed(object)) {
                all.push(task(object.clone(), true));
            }
            Ok(())
        })?;
        let mut places: HashMap<_, _> = (all.iter().zip(0..))
            .map(|(it, at)| (it.object.address, at))
            .collect();
        let count = all.len();
        for at in 0..count {
            self.progress("Linking tasks", at as u64, count as u64)?;
            for next in self.continuations(&all[at].object) {
                let next = self.behind_wrappers(next, &mut is_awaitable);
                let place = *places.entry(next.address).or_insert_with(|| {
                    all.push(task(next.clone(), is_awaitable(&next.ty)));
                    all.len() - 1
                });
                all[at].continuations.push(place);
            }
        }
        Ok(Tasks { all, places })
    }

    /// The tasks that wait for this one, each for the one before.
    pub fn awaiting(&self, task: Object) -> impl Iterator<Item = Object> {
        std::iter::successors(Some(task), |task| {
            let next = self.continuations(task).into_iter().next()?;
            Some(self.behind_wrappers(next, |ty| self.is_awaitable(ty)))
        })
    }

    fn continuations(&self, task: &Object) -> Vec<Object> {
        let holders = [
            "m_continuationObject",
            "_valueTaskSource._continuationState",
            "StateMachine.<>v__promiseOfValueOrEnd._continuationState",
        ];
        let held = holders
            .into_iter()
            .filter_map(|path| self.reference(task, path));
        // A plain object marks that the continuations have been run.
        let held = held.filter(|it| it.ty.data.parent != 0);
        let each = |held: Object| match self.sequence(&held) {
            Some(_) => self.elements(&held).filter_map(Value::object).collect(),
            None => vec![held],
        };
        held.flat_map(each).collect()
    }

    /// The task that a continuation ends up running, or else the continuation itself.
    fn behind_wrappers(
        &self,
        first: Object,
        mut is_awaitable: impl FnMut(&Rc<Type>) -> bool,
    ) -> Object {
        let inner = |it: &Object| {
            ["m_task", "m_action", "_target", "_continuation"]
                .into_iter()
                .find_map(|name| self.reference(it, name))
        };
        let mut chain = std::iter::successors(Some(first.clone()), inner).take(8);
        chain.find(|it| is_awaitable(&it.ty)).unwrap_or(first)
    }

    /// What a task, a continuation or an item of the thread pool will run.
    pub fn describe_work(&self, work: &Object) -> Rc<str> {
        if let Some(machine) = self.state_machine(work)
            && let Some((_, ty)) = machine.body()
        {
            return self.type_name(ty);
        }
        let name = self.type_name(&work.ty);
        let delegate = ["m_action", "_callback"]
            .into_iter()
            .find_map(|it| self.reference(work, it));
        match self.callee(delegate.as_ref().unwrap_or(work)) {
            Some(method) => format!("{name} {{{}}}", method.name).into(),
            None => name,
        }
    }

    /// The awaiter that a state machine is suspended at. The compiler has a field for each type of
    /// awaiter, and clears it when the method goes on.
    pub fn awaiter(&self, task: &Object) -> Option<Value> {
        let machine = self.state_machine(task)?;
        let fields = self.instance_fields(machine.body()?.1).iter();
        let fields = fields.filter(|field| field.name.starts_with("<>u__"));
        let awaiters: Vec<_> = fields
            .filter_map(|field| self.read(&machine, field))
            .collect();
        let is_set = |awaiter: &&Value| match awaiter {
            Value::Struct(address, ty) => {
                let size = u64::from(ty.data.base_size).saturating_sub(16).min(256);
                self.dump
                    .bytes(*address, size)
                    .is_some_and(|it| it.iter().any(|&byte| byte != 0))
            }
            other => other.body().is_some(),
        };
        let only = awaiters.first().filter(|_| awaiters.len() == 1);
        only.or_else(|| awaiters.iter().find(is_set)).cloned()
    }

    /// A task's status, in the words of `TaskStatus`.
    pub fn task_status(&self, task: &Object) -> Option<&'static str> {
        const STATUSES: [(i64, &str); 6] = [
            (0x0020_0000, "Faulted"),
            (0x0040_0000, "Canceled"),
            (0x0100_0000, "RanToCompletion"),
            (0x0080_0000, "WaitingForChildrenToComplete"),
            (0x0002_0000, "Running"),
            (0x0001_0000, "WaitingToRun"),
        ];
        let flags = self.number(task, "m_stateFlags")?;
        let status = STATUSES.iter().find(|(bit, _)| flags & bit != 0);
        Some(status.map_or("WaitingForActivation", |status| status.1))
    }
}
