//! Objects and their references, in few bytes each.

use foldhash::HashMap;

/// An object, or a label over some roots. Nodes are numbered in the order that they are added.
pub type Node = u32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TypeId(pub(super) u32);

impl TypeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Type {
    pub name: String,
    /// The assembly's path, or empty.
    pub module: String,
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    /// An index of [`Graph::shapes`].
    shape: u32,
    edges_end: u32,
}

/// A type and a size. Few differ, however many objects there are.
type Shape = (TypeId, u64);

#[derive(Debug, Default)]
pub struct Graph {
    /// The node from which all that is alive can be reached.
    pub root: Node,
    types: Vec<Type>,
    type_ids: HashMap<Type, TypeId>,
    entries: Vec<Entry>,
    shapes: Vec<Shape>,
    shape_ids: HashMap<Shape, u32>,
    edges: Vec<Node>,
}

impl Graph {
    /// The most nodes, and the most edges.
    pub const LIMIT: usize = u32::MAX as usize - 1;

    /// The same name and module give the same id.
    pub fn add_type(&mut self, name: &str, module: &str) -> TypeId {
        let (name, module) = (name.to_owned(), module.to_owned());
        let known = self.type_ids.entry(Type { name, module });
        *known.or_insert_with_key(|ty| {
            self.types.push(ty.clone());
            TypeId(self.types.len() as u32 - 1)
        })
    }

    /// Edges may lead to nodes that are added later.
    pub fn add_node(
        &mut self,
        ty: TypeId,
        size: u64,
        edges: impl IntoIterator<Item = Node>,
    ) -> Node {
        let node = self.entries.len() as Node;
        self.edges.extend(edges);
        let shape = *self.shape_ids.entry((ty, size)).or_insert_with(|| {
            self.shapes.push((ty, size));
            self.shapes.len() as u32 - 1
        });
        let edges_end = self.edges.len() as u32;
        self.entries.push(Entry { shape, edges_end });
        node
    }

    /// For edges that were added before their targets had numbers. `target` is given each in turn,
    /// and drops it with `None`.
    pub fn resolve_edges(&mut self, mut target: impl FnMut(u32) -> Option<Node>) {
        let (mut read, mut written) = (0, 0);
        for entry in &mut self.entries {
            for at in read..entry.edges_end as usize {
                if let Some(node) = target(self.edges[at]) {
                    self.edges[written] = node;
                    written += 1;
                }
            }
            read = std::mem::replace(&mut entry.edges_end, written as u32) as usize;
        }
        self.edges.truncate(written);
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn nodes(&self) -> std::ops::Range<Node> {
        0..self.len() as Node
    }

    pub fn types(&self) -> &[Type] {
        &self.types
    }

    pub fn ty(&self, id: TypeId) -> &Type {
        &self.types[id.index()]
    }

    pub fn type_of(&self, node: Node) -> TypeId {
        self.shape(node).0
    }

    fn shape(&self, node: Node) -> Shape {
        self.shapes[self.entries[node as usize].shape as usize]
    }

    /// In bytes. Only a label has 0.
    pub fn size(&self, node: Node) -> u64 {
        self.shape(node).1
    }

    pub fn edges(&self, node: Node) -> &[Node] {
        let end = |node: Node| self.entries[node as usize].edges_end as usize;
        &self.edges[node.checked_sub(1).map_or(0, end)..end(node)]
    }
}
