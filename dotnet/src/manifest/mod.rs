//! The runtime's own events, which a trace does not describe.

use crate::nettrace::EventType;

/// Gives a type the name and fields that its trace left out.
pub(crate) fn complete(_: &mut EventType) {}
