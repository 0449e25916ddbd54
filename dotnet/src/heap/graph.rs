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
    ty: TypeId,
    /// `u32::MAX` if it is in [`Graph::huge_sizes`].
    size: u32,
    edges_end: u32,
}

#[derive(Debug, Default)]
pub struct Graph {
    /// The node from which all that is alive can be reached.
    pub root: Node,
    types: Vec<Type>,
    type_ids: HashMap<Type, TypeId>,
    entries: Vec<Entry>,
    huge_sizes: HashMap<Node, u64>,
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
        if size >= u32::MAX.into() {
            self.huge_sizes.insert(node, size);
        }
        self.entries.push(Entry {
            ty,
            size: size.try_into().unwrap_or(u32::MAX),
            edges_end: self.edges.len() as u32,
        });
        node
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
        self.entries[node as usize].ty
    }

    /// In bytes. Only a label has 0.
    pub fn size(&self, node: Node) -> u64 {
        match self.entries[node as usize].size {
            u32::MAX => self.huge_sizes[&node],
            size => size.into(),
        }
    }

    pub fn edges(&self, node: Node) -> &[Node] {
        let end = |node: Node| self.entries[node as usize].edges_end as usize;
        &self.edges[node.checked_sub(1).map_or(0, end)..end(node)]
    }
}

/// The runtime's name for a type, spelled as in C#: ``List`1[Order][]`` is `List<Order>[]`.
pub fn readable_type_name(name: &str) -> String {
    let (mut readable, mut closers) = (String::new(), Vec::new());
    let mut rest = name.chars().peekable();
    while let Some(c) = rest.next() {
        match c {
            '`' => while rest.next_if(char::is_ascii_digit).is_some() {},
            '[' if matches!(rest.peek(), Some(']' | ',' | '*')) => {
                readable.push('[');
                closers.push(']');
            }
            '[' => {
                readable.push('<');
                closers.push('>');
            }
            ']' => readable.push(closers.pop().unwrap_or(c)),
            _ => readable.push(c),
        }
    }
    readable
}
