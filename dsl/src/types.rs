//! The language's types: their C layout in traced memory, and their leaves in the IR.

use std::fmt;
use std::sync::Arc;

use crate::ir::Shape;

/// An integer's size and sign.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Int {
    /// 1, 2, 4 or 8.
    pub bytes: u8,
    pub signed: bool,
}

impl Int {
    pub const I8: Int = Int::new(1, true);
    pub const I16: Int = Int::new(2, true);
    pub const I32: Int = Int::new(4, true);
    pub const I64: Int = Int::new(8, true);
    pub const U8: Int = Int::new(1, false);
    pub const U16: Int = Int::new(2, false);
    pub const U32: Int = Int::new(4, false);
    pub const U64: Int = Int::new(8, false);

    pub const fn new(bytes: u8, signed: bool) -> Self {
        Self { bytes, signed }
    }

    pub const fn bits(self) -> u32 {
        self.bytes as u32 * 8
    }

    /// The low bytes of `word`, extended to 64 bits by this type's sign.
    pub const fn wrap(self, word: u64) -> u64 {
        let unused = 64 - self.bits();
        if self.signed {
            ((word << unused) as i64 >> unused) as u64
        } else {
            word << unused >> unused
        }
    }

    /// The number that `word` stands for.
    pub const fn number(self, word: u64) -> i128 {
        if self.signed {
            self.wrap(word) as i64 as i128
        } else {
            self.wrap(word) as i128
        }
    }

    pub const fn holds(self, number: i128) -> bool {
        self.number(number as u64) == number
    }

    /// Whether every value of `other` is a value of this type.
    pub const fn contains(self, other: Int) -> bool {
        if self.signed == other.signed {
            self.bytes >= other.bytes
        } else {
            self.signed && self.bytes > other.bytes
        }
    }
}

impl fmt::Display for Int {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.signed { "" } else { "u" };
        write!(f, "{prefix}int{}", self.bits())
    }
}

/// Each variant's comment gives its leaves: how it appears in a [`crate::record::Record`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Type {
    /// No leaves.
    Void,
    /// A word, 0 or 1.
    Bool,
    /// A word.
    Int(Int),
    /// A word.
    Enum(Arc<Enum>),
    /// A word.
    Pointer(Arc<Type>),
    /// Text, from anywhere. The size counts the terminator, as in C.
    /// Text longer than [`crate::config::Config::max_strlen`] was cut there.
    String(u32),
    /// A string that the script itself spelled: a word that indexes
    /// [`crate::ir::Program::constants`]. To the script it is a string like any other.
    Interned(u32),
    /// Up to this many bytes.
    Buffer(u32),
    /// A block in C layout. A `char` array stays an array here; reading it gives a string.
    Array(Arc<Type>, u32),
    /// A block in C layout.
    Struct(Arc<Struct>),
    /// A struct or union behind a pointer, looked up when a script follows the pointer.
    Forward(Arc<Forward>),
    /// The leaves of each element, in order.
    Tuple(Arc<[Type]>),
    /// The leaves of each field, in order.
    Record(Arc<[(Arc<str>, Type)]>),
    /// A stack.
    Stack(Stack),
    /// A word: the address.
    KernelSymbol,
    /// Two words: [`crate::ir::Input::AddressSpace`] and the address.
    UserSymbol,
    /// A word, the address family; then up to 16 bytes in network order.
    Inet,
    /// A block of 6 bytes.
    MacAddress,
    /// Two words: the interned `strftime` format, and nanoseconds on the clock.
    Timestamp(Clock),
    /// Two words: the interned filter on hierarchies, and the cgroup's id.
    CgroupPath,
    /// A word: the user's id.
    Username,
    /// A field whose type is known only when its event arrives: a word for each
    /// [`crate::ir::FieldPart`], then its text.
    Dynamic,
    /// The leaves of two numbers, which are combined with no rounding as they are printed.
    Formula(Arithmetic, Arc<[Type; 2]>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// What a [`Type::Dynamic`] turned out to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DynamicKind {
    /// The event has no such field.
    Absent,
    /// A number or a truth, whose text is as JSON spells it.
    Literal,
    Text,
    /// An object or an array, whose text is JSON with no spaces.
    Composite,
}

impl DynamicKind {
    pub fn of(word: u64) -> Self {
        let all = [Self::Absent, Self::Literal, Self::Text, Self::Composite];
        all.get(word as usize).copied().unwrap_or(Self::Absent)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Clock {
    Monotonic,
    Boot,
    Tai,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stack {
    pub user: bool,
    pub mode: StackMode,
    /// The most frames that the script asked for.
    pub limit: Option<u32>,
}

/// How a stack is printed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub enum StackMode {
    #[default]
    Bpftrace,
    Perf,
    Raw,
    BuildId,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Enum {
    /// Without the keyword; empty when anonymous.
    pub name: String,
    pub int: Int,
    /// Values are wrapped to `int`.
    pub variants: Vec<(String, u64)>,
}

/// A C struct or union.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Struct {
    /// With the keyword: `struct file`. Empty when anonymous.
    pub name: String,
    pub size: u32,
    /// The fields of anonymous members stand here directly, at their offsets in the whole.
    pub fields: Vec<Field>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub offset: u32,
    pub bits: Option<Bits>,
}

/// Where a bitfield lies, counted from the lowest bit of the byte at its field's offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bits {
    pub shift: u8,
    pub width: u8,
}

#[derive(Debug, Clone, Eq)]
pub struct Forward {
    /// With the keyword: `struct file`.
    pub name: String,
    /// The host's own handle on the definition, for [`crate::host::Host::complete`].
    pub key: Option<u64>,
}

impl PartialEq for Forward {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Type {
    pub const I64: Type = Type::Int(Int::I64);
    pub const U64: Type = Type::Int(Int::U64);
    pub const U32: Type = Type::Int(Int::U32);
    /// Bytes in the text of a [`Type::Dynamic`]: more than any event has.
    pub const LONGEST_DYNAMIC: u32 = 1 << 24;

    /// A `float` or a `double`. To a script it is an array of one word, its bits, and the name of
    /// that word's type has it printed as the number that it is.
    pub fn float(bytes: u8) -> Type {
        let bits = Enum {
            name: if bytes == 4 { "float" } else { "double" }.into(),
            int: Int::new(bytes, false),
            variants: Vec::new(),
        };
        Type::Array(Arc::new(Type::Enum(bits.into())), 1)
    }

    /// `float` or `double`, for what [`Self::float`] makes.
    pub fn float_name(&self) -> Option<&str> {
        let Type::Array(element, 1) = self else {
            return None;
        };
        match &**element {
            Type::Enum(bits) if ["float", "double"].contains(&&*bits.name) => Some(&bits.name),
            _ => None,
        }
    }

    pub fn pointer_to(self) -> Type {
        Type::Pointer(Arc::new(self))
    }

    /// The integer that holds a value of this type, if it is one word to C.
    pub fn as_int(&self) -> Option<Int> {
        match self {
            Type::Bool => Some(Int::U8),
            Type::Int(int) => Some(*int),
            Type::Enum(definition) => Some(definition.int),
            Type::Pointer(_) => Some(Int::U64),
            _ => None,
        }
    }

    /// The types of a tuple's or a record's parts.
    pub fn parts(&self) -> Vec<&Type> {
        match self {
            Type::Tuple(elements) => elements.iter().collect(),
            Type::Record(fields) => fields.iter().map(|(_, ty)| ty).collect(),
            _ => Vec::new(),
        }
    }

    /// The parts of a key as a table shows them: a tuple's or a record's, or else the whole.
    pub fn columns(&self) -> Vec<&Type> {
        match self {
            Type::Tuple(_) | Type::Record(_) => self.parts(),
            _ => vec![self],
        }
    }

    /// What `sizeof` gives.
    pub fn size(&self) -> u32 {
        match self {
            Type::Void | Type::Forward(_) => 0,
            Type::Bool => 1,
            Type::Int(int) => int.bytes.into(),
            Type::Enum(definition) => definition.int.bytes.into(),
            Type::Pointer(_) | Type::KernelSymbol | Type::Username => 8,
            Type::UserSymbol | Type::Timestamp(_) | Type::CgroupPath => 16,
            Type::String(size) | Type::Interned(size) | Type::Buffer(size) => *size,
            Type::Array(element, length) => element.size().saturating_mul(*length),
            Type::Struct(definition) => definition.size,
            Type::Tuple(_) | Type::Record(_) => self.part_offsets().1,
            Type::Stack(stack) => stack.limit.unwrap_or(127).saturating_mul(8),
            Type::Formula(_, sides) => sides[0].size().saturating_add(sides[1].size()),
            Type::Inet => 24,
            // As the string that it can turn into.
            Type::Dynamic => 1026,
            Type::MacAddress => 6,
        }
    }

    pub fn alignment(&self) -> u32 {
        match self {
            Type::Bool | Type::Int(_) | Type::Enum(_) => self.size(),
            Type::Void | Type::Forward(_) | Type::MacAddress => 1,
            Type::String(_) | Type::Interned(_) | Type::Buffer(_) => 1,
            Type::Array(element, _) => element.alignment(),
            Type::Struct(definition) => {
                let natural = definition.fields.iter().map(|field| field.ty.alignment());
                // A packed struct's size need not be a multiple of its fields' alignment.
                let by_size = 1 << definition.size.trailing_zeros().min(3);
                natural.max().unwrap_or(1).min(by_size)
            }
            Type::Tuple(_) | Type::Record(_) => {
                let parts = self.parts().into_iter();
                parts.map(Type::alignment).max().unwrap_or(1)
            }
            _ => 8,
        }
    }

    /// The offset of each of [`Type::parts`], laid out as a C struct, and the size of the whole.
    pub fn part_offsets(&self) -> (Vec<u32>, u32) {
        let align = |end: u32, to| end.checked_next_multiple_of(to).unwrap_or(u32::MAX);
        let mut offsets = Vec::new();
        let mut end = 0u32;
        for part in self.parts() {
            let offset = align(end, part.alignment());
            offsets.push(offset);
            end = offset.saturating_add(part.size());
        }
        (offsets, align(end, self.alignment()))
    }

    /// The leaves that a value of this type is made of.
    pub fn shapes(&self) -> Vec<Shape> {
        match self {
            Type::Void | Type::Forward(_) => vec![],
            Type::Bool | Type::Int(_) | Type::Enum(_) | Type::Pointer(_) => vec![Shape::Word],
            Type::Interned(_) | Type::KernelSymbol | Type::Username => vec![Shape::Word],
            Type::UserSymbol | Type::Timestamp(_) | Type::CgroupPath => vec![Shape::Word; 2],
            Type::String(size) => vec![Shape::Text(size.saturating_sub(1))],
            Type::Buffer(size) => vec![Shape::Bytes(*size)],
            Type::Array(..) | Type::Struct(_) | Type::MacAddress => vec![Shape::Block(self.size())],
            Type::Tuple(_) | Type::Record(_) => {
                self.parts().into_iter().flat_map(Type::shapes).collect()
            }
            Type::Stack(Stack { user, limit, .. }) => vec![Shape::Stack {
                user: *user,
                limit: *limit,
            }],
            Type::Formula(_, sides) => sides.iter().flat_map(Type::shapes).collect(),
            Type::Inet => vec![Shape::Word, Shape::Bytes(16)],
            Type::Dynamic => {
                let text = Shape::Text(Self::LONGEST_DYNAMIC);
                vec![Shape::Word, Shape::Word, Shape::Word, text]
            }
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.float_name() {
            return f.write_str(name);
        }
        match self {
            Type::Void => f.write_str("void"),
            Type::Bool => f.write_str("bool"),
            Type::Int(int) => int.fmt(f),
            Type::Enum(definition) => write!(f, "enum {}", definition.name),
            Type::Pointer(target) => write!(f, "{target} *"),
            Type::String(size) | Type::Interned(size) => write!(f, "string[{size}]"),
            Type::Buffer(size) => write!(f, "buffer[{size}]"),
            Type::Array(element, length) => write!(f, "{element}[{length}]"),
            Type::Struct(definition) if definition.name.is_empty() => f.write_str("struct <anon>"),
            Type::Struct(definition) => f.write_str(&definition.name),
            Type::Forward(forward) => f.write_str(&forward.name),
            Type::Tuple(elements) => {
                let elements: Vec<_> = elements.iter().map(Type::to_string).collect();
                write!(f, "({})", elements.join(","))
            }
            Type::Record(fields) => {
                let field = |(name, ty): &(Arc<str>, Type)| format!(".{name} = {ty}");
                let fields: Vec<_> = fields.iter().map(field).collect();
                write!(f, "record {{ {} }}", fields.join(", "))
            }
            Type::Stack(stack) => f.write_str(if stack.user { "ustack" } else { "kstack" }),
            Type::KernelSymbol => f.write_str("ksym_t"),
            Type::UserSymbol => f.write_str("usym_t"),
            Type::Formula(..) => f.write_str("formula"),
            Type::Inet => f.write_str("inet"),
            Type::Dynamic => f.write_str("dynamic"),
            Type::MacAddress => f.write_str("macaddr_t"),
            Type::Timestamp(_) => f.write_str("timestamp"),
            Type::CgroupPath => f.write_str("cgroup_path_t"),
            Type::Username => f.write_str("username_t"),
        }
    }
}
