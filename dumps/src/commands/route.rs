//! A path from a root to an object, with the field that makes each step.

use std::fmt::{self, Display};
use std::ops::Range;

use foldhash::HashMap;
use serde::Serialize;
use sonde_dotnet::heap::Node;

use super::shown::Brief;
use crate::runtime::Runtime;
use crate::runtime::graph::Graph;
use crate::runtime::names::{is_library, source_name};
use crate::runtime::references::Dependents;
use crate::runtime::types::Kind;
use crate::runtime::values::Object;

/// A longer path, as down a linked list, shows this many steps at each end.
const ENDS: usize = 12;
/// Along a long path, one object in this many is remembered.
const MILESTONES: usize = 64;

#[derive(Serialize)]
pub struct Route {
    pub root: String,
    thread: Option<usize>,
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct Step {
    /// How many objects are left out before this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped: Option<usize>,
    /// The field or the element of the object before.
    via: Option<String>,
    #[serde(flatten)]
    object: Brief,
}

impl Display for Route {
    /// The width is the indent. With `#`, the way through libraries to the program's first object
    /// is cut short.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indent = " ".repeat(f.width().unwrap_or(0));
        writeln!(f, "{indent}{}", self.root)?;
        let own = (self.steps.iter()).position(|it| !is_library(&it.object.ty));
        let is_plain = |end: &usize| self.steps[..=*end].iter().all(|it| it.skipped.is_none());
        let hidden = 1..own
            .filter(|&end| f.alternate() && end > 3)
            .filter(is_plain)
            .unwrap_or(0);
        self.steps.iter().enumerate().try_for_each(|(at, step)| {
            if hidden.contains(&at) {
                return Ok(());
            } else if at == hidden.end && !hidden.is_empty() {
                writeln!(f, "{indent}  ... {} more, in libraries", hidden.len())?;
            }
            (step.skipped.iter())
                .try_for_each(|count| writeln!(f, "{indent}  ... {count} more"))?;
            let via = step.via.as_ref().map(|via| format!("{via} "));
            writeln!(
                f,
                "{indent}  {}-> {}",
                via.unwrap_or_default(),
                step.object.brief_title()
            )
        })
    }
}

pub struct Router<'a> {
    runtime: &'a Runtime,
    graph: &'a Graph,
    /// For each large array on a path: where each of its targets is, so that it is read once.
    offsets: HashMap<u64, HashMap<u64, u64>>,
    /// Objects far down a path, so that those beyond them need not go all the way back. Each has
    /// its number of steps from the root's node, and the last object that is shown at that end.
    milestones: HashMap<Node, (usize, Node)>,
}

impl<'a> Router<'a> {
    pub fn new(runtime: &'a Runtime, graph: &'a Graph) -> Self {
        Self {
            runtime,
            graph,
            offsets: HashMap::default(),
            milestones: HashMap::default(),
        }
    }

    /// `None` for garbage.
    pub fn shortest(&mut self, target: Node) -> Option<Route> {
        let paths = self.graph.paths();
        let unknown = |node: &Node| !self.milestones.contains_key(node);
        let way: Vec<_> = paths.back_from(target).take_while(unknown).collect();
        let known = paths.back_from(target).nth(way.len());
        let (depth, start) = match known.map(|node| self.milestones[&node]) {
            Some((depth, start)) => (depth + way.len(), start),
            None if way.len() > MILESTONES => (way.len() - 2, way[way.len() - 2 - ENDS]),
            None => return self.along(paths.to(target)?.get(1..)?),
        };
        for (&node, depth) in way.iter().zip((MILESTONES..=depth).rev()) {
            if depth.is_multiple_of(MILESTONES) {
                self.milestones.insert(node, (depth, start));
            }
        }
        let mut end: Vec<_> = paths.back_from(target).take(ENDS + 1).collect();
        end.reverse();
        let path = [paths.to(start)?.get(1..)?, &end].concat();
        self.without(&path, ENDS + 1..ENDS + 2, depth - 2 * ENDS)
    }

    /// `path` starts with a root's node.
    pub fn along(&mut self, path: &[Node]) -> Option<Route> {
        let hidden = match path.len() > 2 * ENDS + 2 {
            true => ENDS + 1..path.len() - ENDS,
            false => 0..0,
        };
        self.without(path, hidden.clone(), hidden.len())
    }

    /// The `hidden` part of the path stands for `skipped` objects.
    fn without(&mut self, path: &[Node], hidden: Range<usize>, skipped: usize) -> Option<Route> {
        let (runtime, graph) = (self.runtime, self.graph);
        let root = graph.root(*path.first()?)?;
        let steps = (1..path.len()).filter(|at| !hidden.contains(at)).map(|at| {
            let target = graph.address(path[at])?;
            let holder = graph
                .address(path[at - 1])
                .and_then(|it| runtime.object(it));
            Some(Step {
                skipped: (at == hidden.end).then_some(skipped),
                via: holder.map(|holder| self.via(&holder, target)),
                object: Brief::at(runtime, target),
            })
        });
        Some(Route {
            root: runtime.describe_root(root),
            thread: root.thread,
            steps: steps.collect::<Option<_>>()?,
        })
    }

    fn via(&mut self, holder: &Object, target: u64) -> String {
        let runtime = self.runtime;
        let scan = |visit: &mut dyn FnMut(u64, Option<u64>)| {
            runtime.each_reference(
                holder,
                &Dependents::default(),
                |at| runtime.dump.word(at),
                visit,
            );
        };
        let mut offset = None;
        if (256..1 << 20).contains(&holder.length) {
            let offsets = self.offsets.entry(holder.address).or_insert_with(|| {
                let mut all = HashMap::default();
                scan(&mut |target, offset| all.extend(offset.map(|it| (target, it))));
                all
            });
            offset = offsets.get(&target).copied();
        } else if holder.length < 256 {
            scan(&mut |found, at| offset = offset.or(at.filter(|_| found == target)));
        } else {
            return "[...]".into();
        }
        let name = offset.and_then(|offset| self.name_at(holder, offset));
        name.unwrap_or_else(|| "(dependent)".into())
    }

    fn name_at(&self, holder: &Object, offset: u64) -> Option<String> {
        let (runtime, data) = (self.runtime, &holder.ty.data);
        let (mut name, mut ty, mut offset) = (
            String::new(),
            Some(holder.ty.clone()),
            offset.checked_sub(8)?,
        );
        if let size @ 1.. = u64::from(data.component_size) {
            let within = (offset + 16).checked_sub(data.base_size.into())?;
            let (kind, element) = runtime.element_type(holder)?;
            name = format!("[{}]", within / size);
            (ty, offset) = (
                runtime.ty(element).filter(|_| kind == Kind::STRUCT),
                within % size,
            );
        }
        // Down through the structs that hold it.
        for _ in 0..16 {
            let Some(outer) = ty else { break };
            let fields = runtime.instance_fields(&outer).iter();
            let before = fields.filter(|it| u64::from(it.data.offset) <= offset);
            let field = before.max_by_key(|it| it.data.offset)?;
            name = format!("{name}.{}", source_name(&field.name));
            offset -= u64::from(field.data.offset);
            ty = runtime
                .ty(field.data.ty)
                .filter(|_| field.kind() == Kind::STRUCT);
        }
        Some(name)
    }
}
