//! The shortest path from the root to every object, from one breadth-first pass.

use std::collections::VecDeque;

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

    /// From `node` to the root, both included. It is empty if the node cannot be reached.
    pub fn back_from(&self, node: Node) -> impl Iterator<Item = Node> {
        let up = |&node: &Node| Some(self.parents[node as usize]).filter(|&it| it != node);
        std::iter::successors(self.reaches(node).then_some(node), up)
    }

    /// From the root to `node`, both included, unless it cannot be reached.
    pub fn to(&self, node: Node) -> Option<Vec<Node>> {
        self.reaches(node).then(|| {
            let mut path: Vec<_> = self.back_from(node).collect();
            path.reverse();
            path
        })
    }

    /// The reachable nodes that are `wanted`, with the group of most bytes first.
    pub fn grouped(&self, graph: &Graph, wanted: impl Fn(Node) -> bool) -> Vec<PathGroup> {
        let mut tree = TypeTree::new(graph.type_of(graph.root));
        // Parents come in the order of their children, so only the branches between are kept.
        let (mut parent, mut branches) = (0, VecDeque::from([0]));
        let mut groups = HashMap::default();
        for &example in self.order.iter().skip(1) {
            while self.order[parent] != self.parents[example as usize] {
                parent += 1;
                branches.pop_front();
            }
            let ty = graph.type_of(example);
            let branch = tree.step(branches[0], ty);
            branches.push_back(branch);
            if !wanted(example) {
                continue;
            }
            let group = groups.entry((branch, ty)).or_insert(PathGroup {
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
