//! Names for the numbers in a record. Whoever knows the machine implements these traits.

/// One function on a stack.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    pub address: u64,
    pub function: Option<&'a str>,
    /// Bytes from the start of the function.
    pub offset: u64,
    /// The path of the program or library, or the name of the kernel module.
    pub module: Option<&'a str>,
    /// The source file and line.
    pub source: Option<(&'a str, u32)>,
    /// The function was inlined into that of the next frame, which has the same address.
    pub inlined: bool,
    /// The module's build id, and the address as an offset into its file.
    pub build_id: Option<(&'a [u8], u64)>,
    pub language: Language,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Language {
    /// Or any other native code whose names are not mangled.
    #[default]
    C,
    Cpp,
    Rust,
    Go,
    /// Compiled at run time.
    Jit,
    /// Named by a language's runtime. Such a frame has a file and a line, and no address.
    Managed,
}

/// How much of each [`Frame`] the caller will read. The rest may be left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Address,
    BuildId,
    /// The function, offset and module.
    Function,
    /// Those, the source line, and a frame for each inlined call.
    Source,
}

/// Where a stack's frames stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StackEnd {
    /// At the thread's entry point, or at the limit that the script asked for.
    Whole,
    /// There were callers that could not be recorded.
    Cut,
    /// The tracer fell behind, and recorded none of it.
    Lost,
}

impl StackEnd {
    /// What stands in place of the missing frames.
    pub fn mark(self) -> Option<&'static str> {
        match self {
            Self::Whole => None,
            Self::Cut => Some("[cut]"),
            Self::Lost => Some("[lost]"),
        }
    }
}

pub trait Symbols {
    /// Visits the frames of a stack, innermost first. `leaf` is the stack as a record holds it.
    fn stack(
        &mut self,
        user: bool,
        leaf: &[u8],
        detail: Detail,
        visit: &mut dyn FnMut(&Frame<'_>),
    ) -> StackEnd;

    /// Visits the symbol that holds `address`: in the kernel, or else in the user address space
    /// that [`sonde_dsl::ir::Input::AddressSpace`] named.
    fn frame(
        &mut self,
        address_space: Option<u64>,
        address: u64,
        visit: &mut dyn FnMut(&Frame<'_>),
    );

    /// Only its name.
    fn symbol(&mut self, address_space: Option<u64>, address: u64) -> Option<String> {
        let mut name = None;
        self.frame(address_space, address, &mut |frame| {
            name = frame.function.map(String::from)
        });
        name
    }
}

/// All the names that a script's output can need.
pub trait Names {
    fn symbols(&mut self) -> &mut dyn Symbols;

    fn user(&mut self, uid: u64) -> Option<&[u8]>;

    /// The cgroup's path in each hierarchy whose name matches the wildcard `filter`, as
    /// `hierarchy:path` with commas between.
    fn cgroup_paths(&mut self, id: u64, filter: &[u8]) -> &[u8];
}
