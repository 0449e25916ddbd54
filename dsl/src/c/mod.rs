//! C in scripts: the preprocessor, and struct, union, enum and typedef definitions.

use std::sync::Arc;

use crate::diagnostic::Diagnostic;
use crate::host::Host;
use crate::source::{Sources, Span};
use crate::types::{Enum, Type};

/// The macros and types that a script's C text defines.
#[derive(Debug, Default)]
pub struct Definitions {}

/// A `#define`, for the script's parser to expand.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Define {
    /// `None` for a macro without parentheses.
    pub parameters: Option<Vec<String>>,
    /// The replacement, unexpanded, on one line and without comments.
    pub body: String,
}

impl Definitions {
    /// Reads the C text at `span`: directives and definitions, in order. The semicolon after a
    /// top-level definition, and after its last field, is optional. Adds headers to `sources`.
    pub fn read(
        &mut self,
        _span: Span,
        _sources: &mut Sources,
        _host: &dyn Host,
    ) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// A macro from the script, its headers or the common constants.
    pub fn define(&self, _name: &str) -> Option<Define> {
        None
    }

    /// `struct x`, `union x`, `enum x`, a typedef's name, or a C name such as `unsigned long`
    /// or `uint32_t`.
    pub fn find_type(&self, _name: &str) -> Option<Type> {
        None
    }

    /// The enum that has a variant of this name.
    pub fn find_enumerator(&self, _name: &str) -> Option<Arc<Enum>> {
        None
    }
}
