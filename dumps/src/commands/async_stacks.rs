//! `dumpasync`. A stack starts at what is awaited, and goes on to the methods that wait for it.

use std::cmp::Reverse;
use std::rc::Rc;

use anyhow::Result;
use clap::Args;
use foldhash::HashMap;
use serde::Serialize;

use super::address;
use super::filter::TypeFilter;
use super::shown::{BRIEF, FieldRow, Shown};
use crate::output::{Hex, Output, Subject, grouped, row};
use crate::runtime::Runtime;
use crate::runtime::tasks::{Task, Tasks};
use crate::runtime::values::Value;
use crate::session::Context;

/// Show the async methods in flight, as stacks
///
/// The number in brackets is the state: which `await` the method is at, counted from 0.
#[derive(Args)]
pub struct DumpAsync {
    /// Only count the frames
    #[arg(long, alias = "stat")]
    stats: bool,
    /// Merge the stacks that are alike
    #[arg(long, conflicts_with = "stats")]
    coalesce: bool,
    #[command(flatten)]
    filter: TypeFilter,
    /// Only stacks that have this object
    #[arg(long, visible_alias = "addr", value_parser = address)]
    address: Option<u64>,
    /// Also stacks that have tasks but no async method
    #[arg(short, long)]
    tasks: bool,
    /// Also what has completed
    #[arg(short, long)]
    completed: bool,
    /// Show each frame's fields, which are its parameters and locals
    #[arg(short, long)]
    fields: bool,
}

#[derive(Serialize)]
struct AsyncFrame {
    /// Which stack it is in, from 1.
    stack: usize,
    depth: usize,
    address: Hex,
    mt: Hex,
    name: Rc<str>,
    state: Option<i64>,
    status: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    awaiting: Option<Shown>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    fields: Vec<FieldRow>,
}

fn indent(depth: usize) -> String {
    "  ".repeat(depth.min(64))
}

row!(
    AsyncFrame,
    |it, f| {
        if it.depth == 0 {
            writeln!(
                f,
                "{}STACK {}",
                if it.stack == 1 { "" } else { "\n" },
                it.stack
            )?;
        }
        it.awaiting
            .iter()
            .try_for_each(|awaiter| writeln!(f, "<< Awaiting: {awaiter} >>"))?;
        let state = it
            .state
            .map(|it| it.to_string())
            .or(it.status.map(Into::into));
        let indent = indent(it.depth);
        let state = state.map(|state| format!("({state}) ")).unwrap_or_default();
        writeln!(f, "{indent}{} {} {state}{}", it.address, it.mt, it.name)?;
        (it.fields.iter()).try_for_each(|field| writeln!(f, "{indent}      {}", field.assignment()))
    },
    Subject::object(it.address)
);

/// Frames that are alike, and at the same place in their stacks.
#[derive(Serialize)]
struct Group {
    depth: usize,
    count: usize,
    mt: Hex,
    name: Rc<str>,
    state: Option<i64>,
}

row!(Group, |it, f| {
    let state = it
        .state
        .map(|state| format!("({state}) "))
        .unwrap_or_default();
    writeln!(
        f,
        "{}[{}] {} {state}{}",
        indent(it.depth),
        it.count,
        it.mt,
        it.name
    )
});

#[derive(Serialize)]
struct Statistic {
    mt: Hex,
    count: usize,
    name: Rc<str>,
}

row!(Statistic, |it, f| writeln!(
    f,
    "{} {:>9} {}",
    it.mt,
    grouped(it.count as u64),
    it.name
));

/// The place of each task in a stack, with its depth. A task follows the one that it awaits.
type Stack = Vec<(usize, usize)>;

impl DumpAsync {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let tasks = runtime.tasks(self.completed)?;
        let piped = context
            .input
            .as_ref()
            .map(|all| all.iter().filter_map(|it| it.object));
        let piped: Option<foldhash::HashSet<_>> = piped.map(Iterator::collect);
        let is_chosen = |task: &Task| {
            self.address.is_none_or(|it| it == task.object.address)
                && piped
                    .as_ref()
                    .is_none_or(|all| all.contains(&task.object.address))
                && self.filter.admits(runtime, &task.object.ty)
        };
        let is_shown = |task: &Task| task.state.is_some() || self.tasks && task.is_task;
        if self.stats {
            let counted = tasks.all.iter().filter(|it| is_chosen(it) && is_shown(it));
            return statistics(
                runtime,
                counted.filter(|it| self.completed || !it.is_completed),
                output,
            );
        }
        let has = |stack: &Stack, test: &dyn Fn(&Task) -> bool| {
            stack.iter().any(|it| test(&tasks.all[it.0]))
        };
        let stacks = stacks(&tasks).filter(|stack| has(stack, &is_chosen) && has(stack, &is_shown));
        if self.coalesce {
            return coalesce(runtime, &tasks, stacks, output);
        }
        output.list("frames", "")?;
        for (stack, number) in stacks.zip(1..) {
            for (place, depth) in stack {
                output.row(&self.frame(runtime, &tasks.all[place], number, depth))?;
            }
        }
        Ok(())
    }

    fn frame(&self, runtime: &Runtime, task: &Task, stack: usize, depth: usize) -> AsyncFrame {
        let object = &task.object;
        let is_waiting = depth == 0 && task.state >= Some(0) && !task.is_completed;
        let holder = || runtime.state_machine(object).unwrap_or(Value::from(object));
        AsyncFrame {
            stack,
            depth,
            address: Hex(object.address),
            mt: Hex(object.ty.address),
            name: runtime.describe_work(object),
            state: task.state,
            status: runtime.task_status(object),
            awaiting: is_waiting.then(|| Shown::new(runtime, runtime.awaiter(object), BRIEF)),
            fields: if self.fields {
                FieldRow::all(runtime, &holder())
            } else {
                Vec::new()
            },
        }
    }
}

/// Each stack starts at a task that waits for no other. Those that wait in a circle come last.
fn stacks(tasks: &Tasks) -> impl Iterator<Item = Stack> {
    let count = tasks.all.len();
    let mut is_waiting = vec![false; count];
    tasks
        .all
        .iter()
        .flat_map(|it| &it.continuations)
        .for_each(|&it| is_waiting[it] = true);
    let starts = (0..count).filter(move |&it| !is_waiting[it]);
    // The start of the last stack that had each task.
    let mut seen_in = vec![None; count];
    starts.chain(0..count).filter_map(move |start| {
        let mut pending = seen_in[start].is_none().then(|| vec![(start, 0)])?;
        let mut stack = Vec::new();
        while let Some((place, depth)) = pending.pop() {
            if seen_in[place].replace(start) != Some(start) {
                stack.push((place, depth));
                pending.extend(
                    tasks.all[place]
                        .continuations
                        .iter()
                        .rev()
                        .map(|&it| (it, depth + 1)),
                );
            }
        }
        Some(stack)
    })
}

fn statistics<'a>(
    runtime: &Runtime,
    tasks: impl Iterator<Item = &'a Task>,
    output: &mut Output,
) -> Result<()> {
    let mut counts = HashMap::default();
    for Task { object, .. } in tasks {
        *counts
            .entry((runtime.describe_work(object), object.ty.address))
            .or_insert(0) += 1;
    }
    let mut counts: Vec<_> = counts
        .into_iter()
        .map(|(key, count)| (Reverse(count), key))
        .collect();
    counts.sort_unstable();
    output.list("statistics", "MT               Count Type")?;
    (counts.into_iter()).try_for_each(|(Reverse(count), (name, mt))| {
        output.row(&Statistic {
            mt: Hex(mt),
            count,
            name,
        })
    })
}

fn coalesce(
    runtime: &Runtime,
    tasks: &Tasks,
    stacks: impl Iterator<Item = Stack>,
    output: &mut Output,
) -> Result<()> {
    let mut groups: Vec<Group> = Vec::new();
    let mut places = HashMap::default();
    let mut children: HashMap<Option<usize>, Vec<usize>> = HashMap::default();
    let mut path = Vec::new();
    for (place, depth) in stacks.flatten() {
        let Task { object, state, .. } = &tasks.all[place];
        path.truncate(depth);
        let (parent, name) = (path.last().copied(), runtime.describe_work(object));
        let group = *places
            .entry((parent, name.clone(), *state))
            .or_insert_with(|| {
                children.entry(parent).or_default().push(groups.len());
                groups.push(Group {
                    depth,
                    count: 0,
                    mt: Hex(object.ty.address),
                    name,
                    state: *state,
                });
                groups.len() - 1
            });
        groups[group].count += 1;
        path.push(group);
    }
    children
        .values_mut()
        .for_each(|all| all.sort_by_key(|&it| (groups[it].count, Reverse(it))));
    output.list("groups", "")?;
    let (mut pending, mut number) = (children.remove(&None).unwrap_or_default(), 0);
    while let Some(group) = pending.pop() {
        if groups[group].depth == 0 {
            number += 1;
            output.note(format_args!(
                "{}STACKS {number}",
                if number == 1 { "" } else { "\n" }
            ))?;
        }
        output.row(&groups[group])?;
        pending.extend(children.remove(&Some(group)).unwrap_or_default());
    }
    Ok(())
}
