//! The commands that are made for `|`: from threads to objects, and from objects to values.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::{Context as _, Result, bail};
use clap::Args;
use serde::Serialize;

use super::address;
use super::filter::TypeFilter;
use super::shown::{Brief, Shown, WHOLE};
use super::stacks::Label;
use crate::output::{Hex, Output, Subject, joined, or_blank, row};
use crate::runtime::Runtime;
use crate::runtime::names::source_name;
use crate::runtime::values::{Object, Value};
use crate::session::Context;

/// List the objects that a thread keeps alive, nearest first
///
/// They are reached from its stack and its thread-static fields. Through a shared object, such as a
/// connection pool, a thread also reaches what other threads are using.
#[derive(Args)]
pub struct Rooted {
    /// The threads' numbers [default: the current thread]
    threads: Vec<usize>,
    #[command(flatten)]
    filter: TypeFilter,
    /// Follow at most this many references from the stack
    #[arg(long, value_name = "COUNT")]
    depth: Option<u32>,
    /// Only the matches that are fewest references away
    #[arg(long)]
    nearest: bool,
}

#[derive(Serialize)]
struct Reached {
    depth: u32,
    #[serde(flatten)]
    object: Brief,
}

row!(
    Reached,
    |it, f| write!(
        f,
        "{:>6} {:5} {}",
        or_blank(it.object.thread),
        it.depth,
        it.object
    ),
    it.object.subject()
);

impl Rooted {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let (threads, heap) = (context.threads(&self.threads)?, runtime.whole_heap()?);
        let dependents = runtime.dependents();
        output.list("objects", format_args!("Thread Depth {}", Brief::HEADING))?;
        for thread in threads {
            let statics = runtime
                .static_roots()
                .iter()
                .filter(|it| it.thread == thread.number);
            let unnamed = runtime.thread_statics(thread);
            let roots = runtime
                .stack_roots(thread)
                .iter()
                .chain(statics)
                .chain(&unnamed)
                .map(|it| it.object);
            let mut seen = crate::runtime::marks::Marks::new(heap);
            let mut queue: VecDeque<_> = roots
                .filter(|&it| seen.insert(it))
                .map(|it| (it, 0))
                .collect();
            let (mut deepest, mut done) = (self.depth.unwrap_or(u32::MAX), 0u64);
            while let Some((address, depth)) = queue.pop_front().filter(|it| it.1 <= deepest) {
                let Some(object) = runtime.object(address) else {
                    continue;
                };
                if done >> 20 != (done + object.size()) >> 20 {
                    runtime.progress("Following references", done, heap.size())?;
                }
                done += object.size();
                if self.filter.admits(runtime, &object.ty) {
                    deepest = if self.nearest { depth } else { deepest };
                    let object = Brief::new(runtime, &object).from(Subject::thread(thread.number));
                    output.row(&Reached { depth, object })?;
                }
                runtime.each_reference(
                    &object,
                    &dependents,
                    |at| runtime.dump.word(at),
                    |target, _| {
                        queue.extend(seen.insert(target).then_some((target, depth + 1)));
                    },
                );
            }
        }
        Ok(())
    }
}

/// Field names and indexes, such as `_items[0].Name`.
#[derive(Clone)]
struct Path {
    text: String,
    steps: Vec<Step>,
}

#[derive(Clone)]
enum Step {
    Field(String),
    Index(u32),
    Each,
}

fn path(text: &str) -> Result<Path, &'static str> {
    let step = |part: &str| match part.strip_suffix(']') {
        Some("*") => Ok(Step::Each),
        Some(index) => index
            .parse()
            .map(Step::Index)
            .or(Err("an index is a number or *")),
        None => Ok(Step::Field(part.into())),
    };
    let parts = text.split(['.', '[']).filter(|part| !part.is_empty());
    Ok(Path {
        text: text.into(),
        steps: parts.map(step).collect::<Result<_, _>>()?,
    })
}

/// Follows paths from many objects, some of which may be of types that lack the fields.
struct Follower<'a> {
    runtime: &'a Runtime,
    /// Why the first path that led nowhere did so.
    fault: Option<String>,
    failures: usize,
    has_arrived: bool,
}

impl<'a> Follower<'a> {
    fn new(runtime: &'a Runtime) -> Self {
        Self {
            runtime,
            fault: None,
            failures: 0,
            has_arrived: false,
        }
    }

    /// A null on the way gives null, as `?.` does.
    fn follow(&mut self, object: &Object, path: &Path) -> Vec<Value> {
        let mut values = vec![Value::from(object)];
        for step in &path.steps {
            let mut next = Vec::new();
            for value in values {
                if self.step(&value, step, &mut next).is_none() {
                    self.failures += 1;
                    self.fault = self
                        .fault
                        .take()
                        .or_else(|| Some(self.explain(&value, step)));
                }
            }
            values = next;
        }
        self.has_arrived |= !values.is_empty();
        values
    }

    fn step(&self, value: &Value, step: &Step, next: &mut Vec<Value>) -> Option<()> {
        let runtime = self.runtime;
        let sequence = || runtime.sequence(&value.clone().object()?);
        match step {
            _ if matches!(value, Value::Null) => next.push(Value::Null),
            Step::Field(name) => {
                let length = || Some(Value::Integer(sequence()?.1.into()));
                let is_length = matches!(&**name, "Length" | "Count");
                next.push(
                    (runtime.field(value.clone(), name))
                        .or_else(|| length().filter(|_| is_length))?,
                );
            }
            Step::Index(index) => {
                let (array, count) = sequence()?;
                next.extend(runtime.element(&array, *index).filter(|_| *index < count));
            }
            Step::Each => next.extend(
                sequence()
                    .and(value.clone().object())
                    .map(|it| runtime.elements(&it))?,
            ),
        }
        Some(())
    }

    fn explain(&self, value: &Value, step: &Step) -> String {
        let Some((_, ty)) = value.body() else {
            return format!(
                "{} has no parts",
                Shown::new(self.runtime, Some(value.clone()), 0)
            );
        };
        let (name, fields) = (self.runtime.type_name(ty), self.runtime.instance_fields(ty));
        let names = joined(fields.iter().map(|field| source_name(&field.name)), ", ");
        match step {
            Step::Field(field) if names.is_empty() => format!("{name} has no field {field}"),
            Step::Field(field) => format!("{name} has no field {field}; it has {names}"),
            _ => format!("{name} is not an array or a List"),
        }
    }

    fn finish(self) -> Result<()> {
        match self.fault {
            Some(fault) if !self.has_arrived => bail!(fault),
            Some(fault) => self
                .runtime
                .warn(format!("{} left out: {fault}", self.failures)),
            None => {}
        }
        Ok(())
    }
}

/// Follow a path of fields from each object to a value
///
/// A path is like `_inner.Session.Id`, `_items[0]` or `Orders[*].Total`. A property with a hidden
/// field is known by its own name. Values that are objects can be piped on.
#[derive(Args)]
pub struct Get {
    /// One path, or several with commas between them
    #[arg(value_parser = path, value_delimiter = ',', num_args = 1, action = clap::ArgAction::Set, required = true)]
    paths: Vec<Path>,
    #[arg(long = "from", value_name = "ADDRESS", value_parser = address)]
    addresses: Vec<u64>,
}

#[derive(Serialize)]
struct Got<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    thread: Option<u32>,
    address: Hex,
    #[serde(rename = "type")]
    ty: Rc<str>,
    path: &'a str,
    value: Shown,
    #[serde(skip)]
    subject: Subject,
}

row!(
    Got<'_>,
    |it, f| {
        it.thread
            .iter()
            .try_for_each(|number| write!(f, "thread {number}: "))?;
        writeln!(f, "{} {} {} = {}", it.address, it.ty, it.path, it.value)
    },
    it.subject
);

impl Get {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let (runtime, objects) = (context.runtime()?, context.objects(&self.addresses)?);
        let mut follower = Follower::new(runtime);
        output.list("values", "")?;
        for found in objects {
            let (subject, object) = found?;
            for path in &self.paths {
                for value in follower.follow(&object, path) {
                    output.row(&Got {
                        thread: subject.thread,
                        address: Hex(object.address),
                        ty: runtime.type_name(&object.ty),
                        path: &path.text,
                        subject: value
                            .clone()
                            .object()
                            .map_or(Subject::default(), |it| subject.with(it.address)),
                        value: Shown::new(runtime, Some(value), WHOLE),
                    })?;
                }
            }
        }
        follower.finish()
    }
}

/// Keep the objects for which a path of fields leads to a value that passes a test
#[derive(Args)]
pub struct Where {
    /// As for `get`; `.` is the object itself
    #[arg(value_parser = path)]
    path: Path,
    /// `~` is "contains"
    #[arg(value_parser = ["==", "!=", "<", "<=", ">", ">=", "~"])]
    test: String,
    /// A number, a text, an enum's member, an address, true, false or null
    #[arg(allow_hyphen_values = true)]
    value: String,
}

impl Where {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let (runtime, objects) = (context.runtime()?, context.objects(&[])?);
        let mut follower = Follower::new(runtime);
        output.list("objects", Brief::HEADING)?;
        for (done, found) in objects.enumerate() {
            let (subject, object) = found?;
            if done % 4096 == 0 {
                runtime.progress(
                    "Testing objects",
                    done as u64,
                    context.input.as_ref().map_or(0, Vec::len) as u64,
                )?;
            }
            if (follower.follow(&object, &self.path).into_iter()).any(|it| self.passes(runtime, it))
            {
                output.row(&Brief::new(runtime, &object).from(subject))?;
            }
        }
        follower.finish()
    }

    fn passes(&self, runtime: &Runtime, value: Value) -> bool {
        let wanted = self.value.as_str();
        let whole = wanted
            .parse()
            .ok()
            .or_else(|| super::number(wanted).ok().map(i128::from));
        let by_text = |text: &str| (Some(text.cmp(wanted)), text.contains(wanted));
        let (order, contains) = match (value, whole) {
            (Value::Enum(number, _), Some(whole)) => (Some(number.cmp(&whole)), false),
            (value, _) => match Shown::new(runtime, Some(value), WHOLE) {
                Shown::Integer(number) if whole.is_some() => {
                    (whole.map(|it| number.cmp(&it)), false)
                }
                Shown::Integer(number) => (
                    wanted
                        .parse()
                        .ok()
                        .and_then(|it| (number as f64).partial_cmp(&it)),
                    false,
                ),
                Shown::Float(number) => (
                    wanted.parse().ok().and_then(|it| number.partial_cmp(&it)),
                    false,
                ),
                Shown::Text(text) | Shown::Word(text) => by_text(&text),
                Shown::Place {
                    address: at, ty, ..
                } => (
                    address(wanted).ok().map(|it| at.0.cmp(&it)),
                    ty.contains(wanted),
                ),
                other => (
                    (other.to_string() == wanted).then_some(Ordering::Equal),
                    false,
                ),
            },
        };
        match &*self.test {
            "~" => contains,
            "!=" => order != Some(Ordering::Equal),
            test => order
                .is_some_and(|order| test.contains(['<', '=', '>'][(order as i8 + 1) as usize])),
        }
    }
}

/// Keep the first few objects or threads
#[derive(Args)]
pub struct First {
    #[arg(default_value_t = 1)]
    count: usize,
}

#[derive(Serialize)]
#[serde(transparent)]
struct Kept(Label);

row!(
    Kept,
    |it, f| writeln!(f, "{}", it.0),
    Subject::thread(it.0.thread)
);

impl First {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let input = context.input.as_ref().context("`first` goes after `|`")?;
        if input.first().is_some_and(|it| it.object.is_none()) {
            output.list("threads", "")?;
            let mut threads = context.threads(&[])?.into_iter().take(self.count);
            return threads.try_for_each(|it| output.row(&Kept(Label::new(runtime, it))));
        }
        output.list("objects", Brief::HEADING)?;
        context
            .objects(&[])?
            .take(self.count)
            .try_for_each(|found| {
                let (subject, object) = found?;
                output.row(&Brief::new(runtime, &object).from(subject))
            })
    }
}

/// Count the distinct objects or threads
#[derive(Args)]
pub struct Count {}

#[derive(Serialize)]
#[serde(transparent)]
struct Number(usize);

row!(Number, |it, f| writeln!(f, "{}", it.0));

impl Count {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let input = context.input.as_ref().context("`count` goes after `|`")?;
        let mut keys: Vec<_> = input
            .iter()
            .filter_map(|it| it.object.or(it.thread.map(u64::from)))
            .collect();
        keys.sort_unstable();
        keys.dedup();
        output.single("count", &Number(keys.len()))
    }
}
