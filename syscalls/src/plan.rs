//! Which memory a tracer has to copy for a call's text.
//!
//! Almost everything is copied when the call returns. By then the kernel has touched the pages,
//! so they can be read from a probe, and inputs are still as they were.

use crate::Moment::{self, Entry, Exit};
use crate::signature::{Argument, Count, Outcome, Signature, Word};

/// How much to copy from an address. Numbers that are not sizes are positions of arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Text,
    Fixed(u16),
    /// As many elements of this size as an argument says, up to the display limit.
    Counted(u8, u16),
    /// The same, by the result.
    Returned(u16),
    /// As many bytes as an argument says, up to [`Extent::LONGEST_ADDRESS`].
    Sized(u8),
    /// The same, by the 32-bit length that an argument points to.
    SizedAt(u8),
    /// As many bits as the first argument says.
    Bits,
    /// `struct iovec`s, counted by an argument, and the start of what each points to.
    Vectors(u8),
    /// A `struct msghdr`, with its name, vectors and control data.
    Message,
    /// Each pointer up to a null one, and its text.
    Strings,
    /// Only the number of pointers before a null one.
    CountStrings,
    /// Only the number of directory entries in the result's bytes.
    CountEntries,
}

impl Extent {
    pub const LONGEST_ADDRESS: usize = 128;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capture {
    pub moment: Moment,
    /// The position of the argument that holds the address.
    pub argument: u8,
    pub extent: Extent,
    /// There is nothing to copy if the call failed.
    pub needs_success: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Plan {
    pub captures: Vec<Capture>,
    /// The call has to be noted as it starts: it may not return, or changes what it is given.
    pub needs_entry: bool,
    /// A bit for each argument that is a descriptor.
    pub descriptors: u8,
    pub returns_descriptor: bool,
}

impl Signature {
    pub fn plan(&self) -> Plan {
        let leaves = matches!(self.outcome, Outcome::Leaves);
        let mut plan = Plan {
            returns_descriptor: matches!(self.outcome, Outcome::Word(Word::Descriptor)),
            ..Plan::default()
        };
        for (position, argument) in self.plain_arguments() {
            let (moments, extent): (&[Moment], _) = match argument {
                Argument::Word(Word::Descriptor | Word::Directory) => {
                    plan.descriptors |= 1 << position;
                    continue;
                }
                Argument::Path | Argument::Text | Argument::FilledPath => (&[Exit], Extent::Text),
                Argument::Bytes(length) => (&[Exit], Extent::Counted(length, 1)),
                Argument::FilledBytes | Argument::RandomBytes => (&[Exit], Extent::Returned(1)),
                Argument::In(inner) | Argument::Out(inner) | Argument::Remainder(inner) => {
                    (&[Exit], Extent::Fixed(inner.size))
                }
                Argument::InOut(inner) | Argument::Before(inner) => {
                    (&[Entry, Exit], Extent::Fixed(inner.size))
                }
                Argument::Array(inner, Count::Argument(count)) => {
                    (&[Exit], Extent::Counted(count, inner.size))
                }
                Argument::Array(inner, Count::Result) => (&[Exit], Extent::Returned(inner.size)),
                Argument::Address(length) | Argument::Option(length) => {
                    (&[Exit], Extent::Sized(length))
                }
                Argument::FilledAddress(length) | Argument::FilledOption(length) => {
                    (&[Exit], Extent::SizedAt(length))
                }
                Argument::Vectors(count, _) => (&[Exit], Extent::Vectors(count)),
                Argument::Message(is_filled) => {
                    let header = Capture {
                        moment: Entry,
                        argument: position,
                        extent: Extent::Fixed(16),
                        needs_success: false,
                    };
                    plan.captures.extend(is_filled.then_some(header));
                    (&[Exit], Extent::Message)
                }
                Argument::Strings => (&[Exit], Extent::Strings),
                Argument::Environment => (&[Exit], Extent::CountStrings),
                Argument::DirectoryEntries => (&[Exit], Extent::CountEntries),
                Argument::DescriptorSet => (&[Entry, Exit], Extent::Bits),
                _ => continue,
            };
            let is_output = argument.is_output() && !matches!(argument, Argument::Remainder(_));
            plan.captures.extend(moments.iter().map(|&moment| Capture {
                moment: if leaves { Entry } else { moment },
                argument: position,
                extent,
                needs_success: is_output && moment == Exit,
            }));
        }
        plan.needs_entry = leaves || plan.captures.iter().any(|capture| capture.moment == Entry);
        plan
    }
}
