//! The shortest path from the root to every object, from one breadth-first pass.

use foldhash::HashMap;

use super::{Graph, Node, TypeTree};

const UNREACHED: Node = Node::MAX;

pub struct Paths {
    /// The reachable nodes, nearest first.
    order: Vec<Node>,
    /// By node. The root has itself.
    parents: Vec<Node>,
}

/// Objects whose paths pass through the same types.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PathGroup {
    /// The one nearest to the root.
    pub example: Node,
    pub count: u64,
    pub size: u64,
}

impl Paths {
    pub fn new(graph: &Graph) -> Self {
        let (mut order, mut parents) = (Vec::new(), vec![UNREACHED; graph.len()]);
        if let Some(parent) = parents.get_mut(graph.root as usize) {
            *parent = graph.root;
            order.push(graph.root);
        }
        let mut next = 0;
        while let Some(&from) = order.get(next) {
            next += 1;
            for &node in graph.edges(from) {
                if parents[node as usize] == UNREACHED {
                    parents[node as usize] = from;
                    order.push(node);
                }
            }
        }
        Self { order, parents }
    }

    pub fn reaches(&self, node: Node) -> bool {
        self.parents[node as usize] != UNREACHED
    }

    /// From the root to `node`, both included, unless it cannot be reached.
    pub fn to(&self, node: Node) -> Option<Vec<Node>> {
        let up = |&node: &Node| Some(self.parents[node as usize]).filter(|&it| it != node);
        self.reaches(node).then(|| {
            let mut path: Vec<_> = std::iter::successors(Some(node), up).collect();
            path.reverse();
            path
        })
    }

    /// The reachable nodes that are `wanted`, with the group of most bytes first.
    pub fn grouped(&self, graph: &Graph, wanted: impl Fn(Node) -> bool) -> Vec<PathGroup> {
        let nodes = || self.order.iter().copied().skip(1);
        let with_parents = nodes().map(|node| (node, self.parents[node as usize]));
        let tree = TypeTree::new(graph, with_parents);
        let mut groups = HashMap::default();
        for example in nodes().filter(|&node| wanted(node)) {
            let key = (tree.branch_of(example), graph.type_of(example));
            let group = groups.entry(key).or_insert(PathGroup {
                example,
                count: 0,
                size: 0,
            });
            group.count += 1;
            group.size = group.size.saturating_add(graph.size(example));
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_unstable_by_key(|group| (std::cmp::Reverse(group.size), group.example));
        groups
    }
}
