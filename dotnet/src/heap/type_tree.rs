//! A tree of objects, merged into a tree of their types.

use foldhash::HashMap;

use super::{Graph, Node, TypeId};

/// Each branch is a sequence of types from the root. An object whose type is already on its
/// parent's branch stays there, so a linked list is one branch and not a million.
pub struct TypeTree {
    /// Each branch's parent, which comes earlier, and its last type. The first is the root's.
    pub branches: Vec<(u32, TypeId)>,
    /// By node.
    branch_of: Vec<u32>,
}

impl TypeTree {
    /// `tree` gives nodes with their parents, parents first.
    pub fn new(graph: &Graph, tree: impl Iterator<Item = (Node, Node)>) -> Self {
        let mut branches = vec![(0, graph.type_of(graph.root))];
        let mut branch_of = vec![0; graph.len()];
        let mut known = HashMap::default();
        for (node, parent) in tree {
            let step = (branch_of[parent as usize], graph.type_of(node));
            branch_of[node as usize] = *known.entry(step).or_insert_with(|| {
                let mut at = step.0;
                while at != 0 && branches[at as usize].1 != step.1 {
                    at = branches[at as usize].0;
                }
                if at != 0 {
                    return step.0;
                }
                branches.push(step);
                branches.len() as u32 - 1
            });
        }
        Self {
            branches,
            branch_of,
        }
    }

    /// The root's branch, for a node that is not in the tree.
    pub fn branch_of(&self, node: Node) -> u32 {
        self.branch_of[node as usize]
    }
}
