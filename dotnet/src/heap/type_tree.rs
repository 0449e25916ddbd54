//! A tree of objects, merged into a tree of their types.

use foldhash::HashMap;

use super::TypeId;

/// Each branch is a sequence of types from the root. An object whose type is already on its
/// parent's branch stays there, so a linked list is one branch and not a million.
pub struct TypeTree {
    /// Each branch's parent, which comes earlier, and its last type. The first is the root's.
    pub branches: Vec<(u32, TypeId)>,
    steps: HashMap<(u32, TypeId), u32>,
}

impl TypeTree {
    pub fn new(root: TypeId) -> Self {
        Self {
            branches: vec![(0, root)],
            steps: HashMap::default(),
        }
    }

    /// The branch of an object of type `ty`, whose parent is on the branch `from`.
    pub fn step(&mut self, from: u32, ty: TypeId) -> u32 {
        let branches = &mut self.branches;
        *self.steps.entry((from, ty)).or_insert_with(|| {
            let mut at = from;
            while at != 0 && branches[at as usize].1 != ty {
                at = branches[at as usize].0;
            }
            if at != 0 {
                return from;
            }
            branches.push((from, ty));
            branches.len() as u32 - 1
        })
    }
}
