//! What each object alone keeps alive.
//!
//! A node dominates another if every path from the root to the other passes through it, and it
//! retains the bytes of all that it dominates. This is the Semi-NCA algorithm of Georgiadis, on
//! nodes renumbered in depth-first order and with no recursion, since a list can be millions long.

use super::{Graph, Node, TypeId};

const UNREACHED: u32 = u32::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TypeTotals {
    pub ty: TypeId,
    pub count: u64,
    pub size: u64,
    /// The bytes that at least one of its objects retains, each counted once.
    pub retained: u64,
}

pub struct Dominators {
    /// The reachable nodes, each after its dominators. A position here is a node's rank.
    order: Vec<Node>,
    /// By rank: the rank of the nearest dominator. The root has its own.
    dominator: Vec<u32>,
    /// By node.
    retained: Vec<u64>,
}

impl Dominators {
    pub fn new(graph: &Graph) -> Self {
        let Search {
            order,
            parent: mut dominator,
            other_edges,
        } = Search::run(graph);
        let semi = semidominators(&dominator, other_edges);
        find_nearest(&mut dominator, semi);

        let mut retained: Vec<u64> = graph.nodes().map(|node| graph.size(node)).collect();
        for rank in (1..order.len()).rev() {
            let owner = order[dominator[rank] as usize] as usize;
            retained[owner] = retained[owner].saturating_add(retained[order[rank] as usize]);
        }
        Self {
            order,
            dominator,
            retained,
        }
    }

    /// The bytes that would be freed with `node`, its own included.
    pub fn retained(&self, node: Node) -> u64 {
        self.retained[node as usize]
    }

    /// Each reachable node but the root, with its nearest dominator, which comes earlier.
    pub fn tree(&self) -> impl Iterator<Item = (Node, Node)> {
        let ranks = self.order.iter().zip(&self.dominator).skip(1);
        ranks.map(|(&node, &dominator)| (node, self.order[dominator as usize]))
    }

    /// By [`TypeId::index`]. Objects that cannot be reached are counted, and retain nothing.
    pub fn by_type(&self, graph: &Graph) -> Vec<TypeTotals> {
        let none = |ty| TypeTotals {
            ty: TypeId(ty),
            count: 0,
            size: 0,
            retained: 0,
        };
        let mut totals: Vec<_> = (0..graph.types().len() as u32).map(none).collect();
        for node in graph.nodes() {
            let of_type = &mut totals[graph.type_of(node).index()];
            of_type.count += 1;
            of_type.size = of_type.size.saturating_add(graph.size(node));
        }
        // Within an object's subtree, others of its type add nothing.
        let mut covered_until = vec![0; totals.len()];
        for (position, (node, length)) in self.subtrees().into_iter().enumerate() {
            let ty = graph.type_of(node).index();
            if position >= covered_until[ty] {
                covered_until[ty] = position + length as usize;
                totals[ty].retained = totals[ty].retained.saturating_add(self.retained(node));
            }
        }
        totals
    }

    /// The nodes of the dominator tree in preorder, each with the length of its subtree.
    fn subtrees(&self) -> Vec<(Node, u32)> {
        let mut lengths = vec![1u32; self.order.len()];
        for rank in (1..lengths.len()).rev() {
            lengths[self.dominator[rank] as usize] += lengths[rank];
        }
        let mut preorder = vec![(0, 0); lengths.len()];
        // Once a node is placed, its length gives way to where its next child goes.
        for rank in 0..lengths.len() {
            let (length, mut position) = (lengths[rank], 0);
            if rank != 0 {
                let next = &mut lengths[self.dominator[rank] as usize];
                (position, *next) = (*next, *next + length);
            }
            preorder[position as usize] = (self.order[rank], length);
            lengths[rank] = position + 1;
        }
        preorder
    }

    /// The objects that retain most, largest first. No other object retains any of them.
    pub fn largest(&self, graph: &Graph, count: usize) -> Vec<Node> {
        let outermost = self
            .tree()
            .filter(|&(node, dominator)| graph.size(dominator) == 0 && graph.size(node) != 0);
        let mut nodes: Vec<_> = outermost.map(|(node, _)| node).collect();
        nodes.sort_unstable_by_key(|&node| (std::cmp::Reverse(self.retained(node)), node));
        nodes.truncate(count);
        nodes
    }
}

/// A depth-first search from the root. All but `order` speak of ranks.
struct Search {
    order: Vec<Node>,
    parent: Vec<u32>,
    /// The edges that are not in the search's tree, as (to, from). A heap has few.
    other_edges: Vec<(u32, u32)>,
}

impl Search {
    fn run(graph: &Graph) -> Self {
        let mut ranks = vec![UNREACHED; graph.len()];
        let (mut order, mut parent, mut other_edges) = (Vec::new(), Vec::new(), Vec::new());
        // For each node on the way down that has edges left: its rank, and how many are done.
        let mut pending = Vec::new();
        if let Some(rank) = ranks.get_mut(graph.root as usize) {
            *rank = 0;
            order.push(graph.root);
            parent.push(0);
            pending.push((0u32, 0u32));
        }
        while let Some((from, done)) = pending.pop() {
            let edges = &graph.edges(order[from as usize])[done as usize..];
            for (index, &node) in edges.iter().enumerate() {
                let rank = &mut ranks[node as usize];
                if *rank != UNREACHED {
                    other_edges.push((*rank, from));
                    continue;
                }
                *rank = order.len() as u32;
                order.push(node);
                parent.push(from);
                if index + 1 < edges.len() {
                    pending.push((from, done + index as u32 + 1));
                }
                pending.push((*rank, 0));
                break;
            }
        }
        Self {
            order,
            parent,
            other_edges,
        }
    }
}

/// For each rank, the lowest from which a path leads to it through higher ranks only.
fn semidominators(parent: &[u32], mut other_edges: Vec<(u32, u32)>) -> Vec<u32> {
    other_edges.sort_unstable_by_key(|&(to, _)| to);
    let mut semi = parent.to_vec();
    // A forest of the ranks that are done. `lowest` is the least `semi` on the way to `ancestor`.
    let (mut ancestor, mut lowest) = (parent.to_vec(), parent.to_vec());
    let mut way = Vec::new();
    for rank in (1..parent.len() as u32).rev() {
        while let Some((_, from)) = other_edges.pop_if(|(to, _)| *to == rank) {
            let mut candidate = from;
            if from > rank {
                let mut top = from as usize;
                while ancestor[top] > rank {
                    way.push(top as u32);
                    top = ancestor[top] as usize;
                }
                while let Some(below) = way.pop().map(|below| below as usize) {
                    lowest[below] = lowest[below].min(lowest[top]);
                    ancestor[below] = ancestor[top];
                    top = below;
                }
                candidate = lowest[from as usize];
            }
            semi[rank as usize] = semi[rank as usize].min(candidate);
        }
        lowest[rank as usize] = semi[rank as usize];
    }
    semi
}

/// Turns each parent into the nearest dominator: the first of the parent's dominators, itself
/// included, that is not below the semidominator.
///
/// Climbing one at a time is quadratic for a long list whose nodes an array also holds, so each
/// rank has a jump too, laid out as in Myers' random-access stacks.
fn find_nearest(dominator: &mut [u32], semi: Vec<u32>) {
    // A rank's semidominator is needed only once, and its depth takes that place.
    let mut depth = semi;
    let mut jump = vec![0u32; dominator.len()];
    for rank in 1..dominator.len() {
        let (mut at, limit) = (dominator[rank], depth[rank]);
        while at > limit {
            let far = jump[at as usize];
            at = if far > limit {
                far
            } else {
                dominator[at as usize]
            };
        }
        dominator[rank] = at;
        let (once, at) = (jump[at as usize] as usize, at as usize);
        let twice = jump[once];
        let is_even = depth[at] - depth[once] == depth[once] - depth[twice as usize];
        jump[rank] = if is_even { twice } else { at as u32 };
        depth[rank] = depth[at] + 1;
    }
}
