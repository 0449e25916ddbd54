//! The vocabulary of the tables: what a call's arguments and result mean.

use crate::line::Line;

pub type Names = &'static [(u64, &'static str)];

/// A word made of named parts.
#[derive(Debug)]
pub struct Flags {
    /// The bits that together hold one choice, such as the access mode, and the choices.
    pub choice: (u64, Names),
    /// A name may stand for several bits; it then comes before the names of each.
    pub bits: Names,
    /// What no bits at all are called.
    pub none: &'static str,
}

/// How a word is shown.
#[derive(Debug, Clone, Copy)]
pub enum Word {
    Int,
    Uint,
    Long,
    Size,
    Hex,
    Pointer,
    Permissions,
    Descriptor,
    /// A descriptor or `AT_FDCWD`.
    Directory,
    Signal,
    /// A 32-bit choice. One with no name is a number.
    Choice(Names),
    Flags(&'static Flags),
    Custom(fn(&mut Line, u64)),
}

/// Something of a fixed size in memory.
#[derive(Debug)]
pub struct Structure {
    pub size: u16,
    pub form: Form,
}

#[derive(Debug)]
pub enum Form {
    /// One word, in square brackets.
    Boxed(Word),
    Fields(&'static [Field]),
    /// Several of another structure, in square brackets.
    Repeated(&'static Structure),
    Custom(fn(&mut Line, &[u8])),
}

/// A name, an offset, and a value. `...` stands for the fields that are left out.
#[derive(Debug)]
pub struct Field(pub &'static str, pub u16, pub Member);

#[derive(Debug)]
pub enum Member {
    /// A word of this many bytes.
    Word(u8, Word),
    Text(u16),
    Nested(&'static Structure),
    Omitted,
}

/// Where a count comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Count {
    Argument(u8),
    Result,
}

/// An argument. Numbers in it are the positions of other arguments.
#[derive(Debug, Clone, Copy)]
pub enum Argument {
    Word(Word),
    /// A file's name, shown whole.
    Path,
    Text,
    /// Bytes that the call reads.
    Bytes(u8),
    /// Bytes that the call wrote; the result says how many.
    FilledBytes,
    /// The same, in hexadecimal.
    RandomBytes,
    /// Text that the call wrote, shown whole.
    FilledPath,
    In(&'static Structure),
    Out(&'static Structure),
    /// The call changes it, and both values show.
    InOut(&'static Structure),
    /// The call may change it, and the first value shows.
    Before(&'static Structure),
    /// Written only when a signal interrupts the call.
    Remainder(&'static Structure),
    Array(&'static Structure, Count),
    /// A socket address and its length.
    Address(u8),
    /// A socket address that the call wrote, and a pointer to its length.
    FilledAddress(u8),
    /// A socket option's value and its length.
    Option(u8),
    /// The same, written by the call, and a pointer to its length.
    FilledOption(u8),
    /// `struct iovec`s, their number, and whether the call fills them.
    Vectors(u8, bool),
    /// A `struct msghdr`, and whether the call fills it.
    Message(bool),
    Strings,
    Environment,
    DirectoryEntries,
    /// An `fd_set`; the first argument says how long.
    DescriptorSet,
    /// Shown only if another argument has one of these bits.
    If(u8, u64, &'static Argument),
    /// Shown as `name=value`.
    Named(&'static str, &'static Argument),
    /// The value is at another position than the one it is shown in.
    At(u8, &'static Argument),
    Hidden,
}

#[derive(Debug, Clone, Copy)]
pub enum Outcome {
    Word(Word),
    /// In hexadecimal, then by name.
    Flags(&'static Flags),
    /// With the descriptors that `poll` found ready.
    Polled,
    /// With the descriptors that `select` found ready.
    Selected,
    /// The new process starts by returning 0 from it, which is not a call.
    Forked,
    /// It does not return to its caller if it works: the registers are then another's.
    Leaves,
}

#[derive(Debug, Clone, Copy)]
pub struct Signature {
    pub name: &'static str,
    pub(crate) arguments: &'static [Argument],
    pub(crate) outcome: Outcome,
    pub commands: Option<&'static Commands>,
}

/// The forms of a call such as `ioctl`, in which one argument decides what the others are.
#[derive(Debug)]
pub struct Commands {
    pub argument: u8,
    pub mask: u32,
    /// A command's value, and its signature. That signature's name is the command's.
    pub cases: &'static [(u32, Signature)],
}

impl Signature {
    pub(crate) const fn new(name: &'static str, arguments: &'static [Argument]) -> Self {
        Self {
            name,
            arguments,
            outcome: Outcome::Word(Word::Long),
            commands: None,
        }
    }

    pub(crate) const fn gives(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }

    pub(crate) const fn by_command(self, commands: &'static Commands) -> Self {
        Self {
            commands: Some(commands),
            ..self
        }
    }

    /// For a call with no entry in the tables.
    pub const UNKNOWN: Signature = Signature::new("", &[Argument::Word(Word::Hex); 6]);

    /// The form that these arguments select.
    pub fn form(&self, arguments: &[u64; 6]) -> &Signature {
        let case = self.commands.and_then(|commands| {
            let command = arguments[usize::from(commands.argument)] as u32 & commands.mask;
            commands.cases.iter().find(|(value, _)| *value == command)
        });
        case.map_or(self, |(_, form)| form)
    }

    pub fn forks(&self) -> bool {
        matches!(self.outcome, Outcome::Forked)
    }

    /// Each argument with the position of its value, without the wrappers that only affect text.
    pub(crate) fn plain_arguments(&self) -> impl Iterator<Item = (u8, Argument)> {
        (0..)
            .zip(self.arguments)
            .map(|(position, argument)| argument.plain(position))
    }
}

impl Argument {
    pub(crate) fn plain(self, position: u8) -> (u8, Argument) {
        match self {
            Argument::If(_, _, inner) | Argument::Named(_, inner) => inner.plain(position),
            Argument::At(position, inner) => inner.plain(position),
            plain => (position, plain),
        }
    }

    /// Whether it can be shown only once the call has returned.
    pub(crate) fn is_output(self) -> bool {
        use Argument::*;
        matches!(
            self.plain(0).1,
            FilledBytes
                | RandomBytes
                | FilledPath
                | Out(_)
                | InOut(_)
                | Remainder(_)
                | Array(_, Count::Result)
                | FilledAddress(_)
                | FilledOption(_)
                | Vectors(_, true)
                | Message(true)
                | DirectoryEntries
        )
    }
}
