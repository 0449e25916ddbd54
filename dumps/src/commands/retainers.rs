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
    pub percent: f64,
    /// How many objects share that. The largest is the one that is named.
    count: u64,
    #[serde(flatten)]
    object: Brief,
    /// The largest types within.
    holds: Vec<Held>,
    /// To an object of the first of those.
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
            1 => it.object.brief_title(),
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
        it.path.iter().try_for_each(|path| writeln!(f, "{path:#2}"))
    },
    it.object.subject()
);

/// One large object, or all the small ones of a type.
type Key = Result<Node, TypeId>;

#[derive(Default)]
struct Candidate {
    retained: u64,
    count: u64,
    /// What it retains, and which it is.
    largest: (u64, Node),
    /// The count, the size and an object of each type. Each byte has the same chance to be that
    /// object's, so that a stray one does not stand for those that pile up.
    holds: HashMap<TypeId, (u64, u64, Node)>,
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
            holds.sort_unstable_by_key(|&(ty, (_, size, _))| (Reverse(size), ty));
            let (&(ty, (.., example)), (_, largest)) = (holds.first()?, it.largest);
            let end = if ty == graph.nodes.type_of(largest) {
                largest
            } else {
                example
            };
            let held = |(ty, (count, size, _))| {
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
                object: Brief::at(runtime, graph.address(largest)?),
                holds: holds.into_iter().take(3).filter_map(held).collect(),
                path: router.shortest(end),
            })
        });
        Ok(rows.collect())
    }
}

/// A smaller graph with the same outermost retainers. Most objects have one reference to them, and
/// live and die with its holder, so each node here is an object with all such that hang from it.
struct Folded {
    graph: Graph,
    /// By node here: the object at its top.
    tops: Vec<Node>,
    /// By object: its node here, if it has one.
    places: Vec<Node>,
}

impl Folded {
    fn new(whole: &Graph) -> Self {
        let mut references = vec![0u8; whole.len()];
        references[whole.root as usize] = 2;
        for from in whole.nodes() {
            // Roots, and the objects that they hold, stay apart.
            let weight = if whole.size(from) == 0 { 2 } else { 1 };
            for &to in whole.edges(from) {
                references[to as usize] = references[to as usize].saturating_add(weight);
            }
        }
        let is_top = |node: Node| references[node as usize] > 1;
        let tops: Vec<_> = whole.nodes().filter(|&node| is_top(node)).collect();
        let mut places = vec![Node::MAX; whole.len()];
        (tops.iter().zip(0..)).for_each(|(&top, place)| places[top as usize] = place);
        let mut graph = Graph::default();
        let (ty, mut pending, mut edges) = (graph.add_type("", ""), Vec::new(), Vec::new());
        for &top in &tops {
            let mut size = 0;
            pending.push(top);
            while let Some(node) = pending.pop() {
                places[node as usize] = graph.len() as Node;
                size += whole.size(node);
                for &to in whole.edges(node) {
                    match is_top(to) {
                        true => edges.push(places[to as usize]),
                        false => pending.push(to),
                    }
                }
            }
            edges.sort_unstable();
            edges.dedup();
            graph.add_node(ty, size, edges.drain(..));
        }
        graph.root = places[whole.root as usize];
        Self {
            graph,
            tops,
            places,
        }
    }
}

/// The largest that no other object retains, and the size of all that is alive.
fn candidates(whole: &Graph, count: u8) -> (Vec<Candidate>, u64) {
    let Folded {
        graph,
        tops,
        places,
    } = Folded::new(whole);
    let dominators = Dominators::new(&graph);
    let live = dominators.retained(graph.root);
    let key = |node: Node, dominator| -> Option<Key> {
        let is_outermost = graph.size(dominator) == 0 && graph.size(node) != 0;
        is_outermost.then(|| match dominators.retained(node) >= live / 100 {
            true => Ok(node),
            false => Err(whole.type_of(tops[node as usize])),
        })
    };
    let mut all: HashMap<Key, Candidate> = HashMap::default();
    for (node, dominator) in dominators.tree() {
        if let Some(key) = key(node, dominator) {
            let (it, retained) = (all.entry(key).or_default(), dominators.retained(node));
            it.largest = it.largest.max((retained, tops[node as usize]));
            it.retained += retained;
            it.count += 1;
        }
    }
    let mut all: Vec<_> = all.into_iter().collect();
    all.sort_unstable_by_key(|(_, it)| (Reverse(it.retained), it.largest));
    let (keys, mut chosen): (Vec<_>, Vec<_>) = all.into_iter().take(count.into()).unzip();

    // Which of the chosen each node is within.
    let mut owners = vec![u8::MAX; graph.len()];
    let place = |key| {
        keys.iter()
            .position(|it| *it == key)
            .map_or(u8::MAX, |it| it as u8)
    };
    for (node, dominator) in dominators.tree() {
        owners[node as usize] = key(node, dominator).map_or(owners[dominator as usize], place);
    }
    let mut random = fastrand::Rng::with_seed(0);
    for (object, &place) in whole.nodes().zip(&places) {
        let owner = owners.get(place as usize).map(|&it| usize::from(it));
        if let Some(it) = owner.and_then(|owner| chosen.get_mut(owner)) {
            let (count, size, example) = it
                .holds
                .entry(whole.type_of(object))
                .or_insert((0, 0, object));
            (*count, *size) = (*count + 1, *size + whole.size(object));
            if random.u64(..=*size) < whole.size(object) {
                *example = object;
            }
        }
    }
    (chosen, live)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_changes_no_outermost_retainer() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let mut graph = Graph::default();
            let ty = graph.add_type("", "");
            for _ in 0..30 {
                let edges: Vec<_> = (0..random.u32(..4)).map(|_| random.u32(..30)).collect();
                graph.add_node(ty, random.u64(100..150), edges);
            }
            let roots = [(); 3].map(|()| graph.add_node(ty, 0, [random.u32(..30)]));
            graph.root = graph.add_node(ty, 0, roots);
            let dominators = Dominators::new(&graph);
            let outermost = dominators.largest(&graph, usize::MAX).into_iter();
            let expected: Vec<_> = outermost.map(|it| (dominators.retained(it), it)).collect();
            let (found, _) = candidates(&graph, 100);
            assert_eq!(Vec::from_iter(found.iter().map(|it| it.largest)), expected);
            let held = |it: &Candidate| it.holds.values().map(|it| it.1).sum::<u64>();
            assert!(found.iter().all(|it| held(it) == it.retained));
        }
    }
}
