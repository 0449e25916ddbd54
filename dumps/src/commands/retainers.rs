//! `retainers`: the objects that alone keep the most memory alive.

use std::cmp::Reverse;
use std::rc::Rc;

use anyhow::Result;
use clap::Args;
use foldhash::HashMap;
use serde::Serialize;
use sonde_dotnet::heap::{Dominators, Graph, Node, TypeId};

use super::route::{Route, Router};
use super::shown::Brief;
use crate::output::{Output, grouped, row, size};
use crate::runtime::Runtime;
use crate::session::Context;

/// Show the objects that keep the most memory alive, and their roots
///
/// An object retains what would be freed without it. Small ones of the same type count together.
#[derive(Args)]
pub struct Retainers {
    #[arg(default_value_t = 10)]
    count: u8,
}

#[derive(Serialize)]
pub struct Retainer {
    retained: u64,
    percent: f64,
    /// How many objects share that. The largest is the one that is named.
    count: u64,
    #[serde(flatten)]
    object: Brief,
    /// The largest types within.
    holds: Vec<Held>,
    /// It goes on to the object inside that has most of the memory.
    path: Option<Route>,
}

#[derive(Serialize)]
struct Held {
    #[serde(rename = "type")]
    ty: Rc<str>,
    count: u64,
    size: u64,
}

row!(
    Retainer,
    |it, f| {
        let who = match it.count {
            1 => it.object.title(),
            count => format!("{} objects of {}", grouped(count), it.object.ty),
        };
        writeln!(
            f,
            "{} ({:.1}% of the live heap): {who}",
            size(it.retained),
            it.percent
        )?;
        for held in &it.holds {
            writeln!(
                f,
                "  {:>10} in {} {}",
                size(held.size),
                grouped(held.count),
                held.ty
            )?;
        }
        it.path.iter().try_for_each(|path| writeln!(f, "{path:2}"))
    },
    it.object.subject()
);

/// One large object, or all the small ones of a type.
type Key = Result<Node, TypeId>;

#[derive(Default)]
struct Candidate {
    retained: u64,
    count: u64,
    largest: Node,
    focus: Node,
    /// The count and the size of each type.
    holds: HashMap<TypeId, (u64, u64)>,
}

impl Retainers {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let largest = Retainer::largest(context.runtime()?, self.count)?;
        output.list("retainers", "")?;
        largest.iter().try_for_each(|it| output.row(it))
    }
}

impl Retainer {
    pub fn largest(runtime: &Runtime, count: u8) -> Result<Vec<Self>> {
        let graph = runtime.graph()?;
        runtime.progress("Finding what retains memory", 0, 1)?;
        let (candidates, live) = candidates(&graph.nodes, count);
        let mut router = Router::new(runtime, graph);
        let name =
            |ty: TypeId| Some(runtime.type_name(&*runtime.ty(*graph.types.get(ty.index())?)?));
        let rows = candidates.into_iter().filter_map(|it| {
            let mut holds: Vec<_> = it.holds.into_iter().collect();
            holds.sort_unstable_by_key(|&(ty, (_, size))| (Reverse(size), ty));
            let held = |(ty, (count, size))| {
                Some(Held {
                    ty: name(ty)?,
                    count,
                    size,
                })
            };
            Some(Self {
                retained: it.retained,
                percent: it.retained as f64 * 100.0 / live as f64,
                count: it.count,
                object: Brief::at(runtime, graph.address(it.largest)?),
                holds: holds.into_iter().take(3).filter_map(held).collect(),
                path: router.shortest(it.focus),
            })
        });
        Ok(rows.collect())
    }
}

/// The largest that no other object retains, and the size of all that is alive.
fn candidates(graph: &Graph, count: u8) -> (Vec<Candidate>, u64) {
    let dominators = Dominators::new(graph);
    let live = dominators.retained(graph.root);
    let key = |node, dominator| -> Option<Key> {
        let is_large = || dominators.retained(node) >= live / 100;
        let is_outermost = graph.size(dominator) == 0 && graph.size(node) != 0;
        is_outermost.then(|| {
            if is_large() {
                Ok(node)
            } else {
                Err(graph.type_of(node))
            }
        })
    };
    let mut all: HashMap<Key, Candidate> = HashMap::default();
    for (node, key) in dominators
        .tree()
        .filter_map(|it| Some((it.0, key(it.0, it.1)?)))
    {
        let (it, retained) = (all.entry(key).or_default(), dominators.retained(node));
        if it.count == 0 || retained > dominators.retained(it.largest) {
            (it.largest, it.focus) = (node, node);
        }
        it.retained += retained;
        it.count += 1;
    }
    let mut all: Vec<_> = all.into_iter().collect();
    all.sort_unstable_by_key(|(_, it)| (Reverse(it.retained), it.largest));
    let (keys, mut chosen): (Vec<_>, Vec<_>) = all.into_iter().take(count.into()).unzip();

    // Which of the chosen each node is within.
    let mut owners = vec![u8::MAX; graph.len()];
    for (node, dominator) in dominators.tree() {
        let place = |key| {
            keys.iter()
                .position(|it| *it == key)
                .map_or(u8::MAX, |it| it as u8)
        };
        let owner = key(node, dominator).map_or(owners[dominator as usize], place);
        owners[node as usize] = owner;
        let Some(it) = chosen.get_mut(usize::from(owner)) else {
            continue;
        };
        let (count, size) = it.holds.entry(graph.type_of(node)).or_default();
        (*count, *size) = (*count + 1, *size + graph.size(node));
        let has_most = || dominators.retained(node) >= dominators.retained(it.largest) / 10 * 8;
        if dominator == it.focus && graph.type_of(node) != graph.type_of(dominator) && has_most() {
            it.focus = node;
        }
    }
    (chosen, live)
}
