//! The heap as a graph: objects by address, then a node for each root, then one over all roots.

use std::cell::OnceCell;

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use sonde_dotnet::heap::{self, Node, Paths};

use super::marks::{Marks, Numbering};
use super::roots::{Holder, Root};
use super::values::Object;
use super::{Runtime, cached};

pub struct Graph {
    pub nodes: heap::Graph,
    numbers: Numbering,
    roots: Vec<Root>,
    /// The method table of each type of [`Self::nodes`] that objects have.
    pub types: Vec<u64>,
    paths: OnceCell<Paths>,
    /// Those of the walks that made it, which hold for every use of it.
    warnings: Vec<String>,
}

impl Graph {
    pub fn node(&self, address: u64) -> Option<Node> {
        self.numbers.number(address)
    }

    pub fn address(&self, node: Node) -> Option<u64> {
        self.numbers.address(node)
    }

    pub fn root(&self, node: Node) -> Option<&Root> {
        let first = self.nodes.root as usize - self.roots.len();
        self.roots.get((node as usize).checked_sub(first)?)
    }

    pub fn paths(&self) -> &Paths {
        self.paths.get_or_init(|| Paths::new(&self.nodes))
    }

    pub fn is_live(&self, address: u64) -> bool {
        (self.node(address)).is_some_and(|node| self.paths().reaches(node))
    }

    /// The shortest path to `target` from each root that has one, shortest first. Each starts with
    /// its root's node.
    pub fn all_paths(&self, target: Node) -> impl Iterator<Item = Vec<Node>> {
        let graph = &self.nodes;
        let edges = || {
            graph
                .nodes()
                .flat_map(|from| graph.edges(from).iter().map(move |&to| (from, to as usize)))
        };
        // The edges reversed: after the second pass, a node's start is at its place in `starts`.
        let mut starts = vec![0u32; graph.len() + 1];
        edges().for_each(|(_, to)| starts[to] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let mut sources = vec![0; starts[graph.len()] as usize];
        for (from, to) in edges() {
            starts[to] -= 1;
            sources[starts[to] as usize] = from;
        }
        let mut next = vec![Node::MAX; graph.len()];
        next[target as usize] = target;
        let (mut queue, mut roots) = (std::collections::VecDeque::from([target]), Vec::new());
        while let Some(to) = queue.pop_front() {
            roots.extend(self.root(to).map(|_| to));
            for &from in &sources[starts[to as usize] as usize..starts[to as usize + 1] as usize] {
                if next[from as usize] == Node::MAX {
                    next[from as usize] = to;
                    queue.push_back(from);
                }
            }
        }
        roots.into_iter().map(move |root| {
            let step = |&node: &Node| (node != target).then(|| next[node as usize]);
            std::iter::successors(Some(root), step).collect()
        })
    }
}

impl Runtime {
    pub fn graph(&self) -> Result<&Graph> {
        let graph = cached(&self.graph, || self.build_graph())?;
        graph.warnings.iter().for_each(|it| self.warn(it.clone()));
        Ok(graph)
    }

    fn build_graph(&self) -> Result<Graph> {
        let mut marks = Marks::new(self.whole_heap()?);
        let mut roots = self.roots()?;

        // A static that has a name is a root of its own, and not also part of its array.
        let named: HashSet<_> = self.static_roots().iter().map(|it| it.slot).collect();
        let arrays = roots
            .iter()
            .filter(|it| matches!(it.holder, Holder::Statics));
        let arrays: HashSet<_> = arrays.map(|it| it.object).collect();
        let dependents = self.dependents();
        let (mut nodes, mut types, mut ids) =
            (heap::Graph::default(), Vec::new(), HashMap::default());
        // Until every object has its number, an edge is its target's address in words: the low
        // bits in the graph, and the rest here.
        let (mut edges, mut high_bits) = (Vec::new(), Vec::<u16>::new());
        let mut last = 0;
        self.walk("Reading references", |object: &Object, window| {
            // In a damaged dump, segments can overlap.
            if object.ty.is_free() || object.address <= last || !marks.insert(object.address) {
                return Ok(());
            }
            last = object.address;
            // Names take time, and few are ever shown.
            let ty = *ids.entry(object.ty.address).or_insert_with(|| {
                types.push(object.ty.address);
                nodes.add_type(&object.ty.address.to_string(), "")
            });
            let has_statics = object.length > 0 && arrays.contains(&object.address);
            self.each_reference(
                object,
                &dependents,
                |at| window.word(at),
                |target, offset| {
                    let is_named = has_statics
                        && offset.is_some_and(|it| named.contains(&(object.address + it)));
                    if let Ok(high) = u16::try_from(target >> 35)
                        && target.is_multiple_of(8)
                        && !is_named
                    {
                        edges.push((target >> 3) as u32);
                        high_bits.push(high);
                    }
                },
            );
            ensure!(
                nodes.len().max(high_bits.len()) + 2 * roots.len() < heap::Graph::LIMIT,
                "the heap has too many objects or references"
            );
            nodes.add_node(ty, object.size(), edges.drain(..));
            Ok(())
        })?;
        let (numbers, mut high_bits) = (marks.numbered(), high_bits.into_iter());
        nodes.resolve_edges(|low| {
            numbers.number(u64::from(high_bits.next()?) << 35 | u64::from(low) << 3)
        });
        drop(high_bits);

        let first = nodes.len() as Node;
        let mut seen = HashSet::default();
        roots.retain(|root| {
            let kind = match &root.holder {
                Holder::Static(field) => format!("static {:x} {}", field.owner, field.name),
                Holder::Stack { code, .. } => format!("stack {code:x}"),
                Holder::Handle(kind) => format!("handle {kind}"),
                Holder::Statics => "statics".into(),
                Holder::Finalizer => "finalizer".into(),
                Holder::Frozen => "frozen".into(),
            };
            let label = nodes.add_type(&kind, "");
            let target = numbers.number(root.object);
            let is_new = target.is_some() && seen.insert((label, root.thread, target));
            is_new.then(|| nodes.add_node(label, 0, target)).is_some()
        });
        let label = nodes.add_type("roots", "");
        nodes.root = nodes.add_node(label, 0, first..nodes.len() as Node);
        Ok(Graph {
            nodes,
            numbers,
            roots,
            types,
            paths: OnceCell::new(),
            warnings: self.warnings.borrow().clone(),
        })
    }
}
