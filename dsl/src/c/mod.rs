//! C in scripts: the preprocessor, and struct, union, enum and typedef definitions.

mod builtin;
mod layout;
mod macros;
mod parse;
mod preprocess;
pub(crate) mod token;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::{HashMap, HashSet};

use crate::diagnostic::Diagnostic;
use crate::host::Host;
use crate::source::{FileId, Sources, Span};
use crate::types::{Enum, Type};
use layout::CType;
use macros::Macro;
use token::Token;

type Result<T> = std::result::Result<T, Diagnostic>;

/// The limit on every kind of nesting, and on a macro's parameters.
const DEEPEST: usize = 128;

/// The macros and types that a script's C text defines.
#[derive(Debug, Default)]
pub struct Definitions {
    /// `None` after `#undef`.
    macros: HashMap<Arc<str>, Option<Arc<Macro>>>,
    /// A header was included that stands for the common constants.
    has_constants: bool,
    /// More constants, which the machine supplied.
    borrowed: HashMap<Arc<str>, Arc<Macro>>,
    /// By a typedef's name, or a tag with its keyword.
    types: HashMap<String, CType>,
    /// The tags that the user's own text defines, which it may do only once.
    own_tags: HashSet<String>,
    enumerators: HashMap<String, (Arc<Enum>, u64)>,
    /// `#pragma pack`'s stack of limits on alignment.
    packing: Vec<Option<u32>>,
    included_once: HashSet<String>,
    /// Files that the user cannot fix, where a definition that is not understood is skipped.
    system_files: HashSet<FileId>,
    kernel_version: (u32, u32, u32),
    budget: Budget,
}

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
    pub fn read(&mut self, span: Span, sources: &mut Sources, host: &dyn Host) -> Result<()> {
        let tokens = self.preprocess(span, sources, host)?;
        self.declare(tokens, span, host)
    }

    /// The first half of [`Definitions::read`]: carries out directives and expands macros.
    pub(crate) fn preprocess(
        &mut self,
        span: Span,
        sources: &mut Sources,
        host: &dyn Host,
    ) -> Result<Vec<Token>> {
        self.kernel_version = host.kernel_version();
        let mut tokens = Vec::new();
        let mut preprocessor = preprocess::Preprocessor {
            definitions: self,
            sources,
            host,
            depth: 0,
        };
        preprocessor.run(span, &mut tokens)?;
        Ok(tokens)
    }

    /// The second half, for the tokens that came from `span`.
    pub(crate) fn declare(
        &mut self,
        tokens: Vec<Token>,
        span: Span,
        host: &dyn Host,
    ) -> Result<()> {
        parse::declarations(tokens, span, self, host)
    }

    /// A macro from the script, its headers or the common constants.
    pub fn define(&self, name: &str) -> Option<Define> {
        self.any_macro(name).map(|found| found.to_define())
    }

    /// `struct x`, `union x`, `enum x`, a typedef's name, or a C name such as `unsigned long`
    /// or `uint32_t`.
    pub fn find_type(&self, name: &str) -> Option<Type> {
        let found = self.named_type(name).or_else(|| {
            let words: Vec<_> = name.split_whitespace().collect();
            builtin::arithmetic_type(&words).map(CType::from)
        })?;
        Some(self.completed(&found).unwrap_or(found).ty)
    }

    /// The enum that has a variant of this name.
    pub fn find_enumerator(&self, name: &str) -> Option<Arc<Enum>> {
        Some(self.enumerators.get(name)?.0.clone())
    }

    fn named_type(&self, name: &str) -> Option<CType> {
        let own = self.types.get(name).cloned();
        own.or_else(|| builtin::typedef(name).map(CType::from))
    }

    /// The definition that a forward reference names, if the text has one.
    fn completed(&self, reference: &CType) -> Option<CType> {
        let Type::Forward(forward) = &reference.ty else {
            return None;
        };
        let definition = self.types.get(&forward.name)?.clone();
        Some(definition.aligned_at_least(reference.alignment))
    }

    /// A macro that is defined in the text, or needs no header.
    fn own_macro(&self, name: &str) -> Option<Arc<Macro>> {
        match self.macros.get(name) {
            Some(own) => own.clone(),
            None => builtin::predefined(name, self.kernel_version),
        }
    }

    /// A constant of the built-in headers, unless the text gives the name a meaning.
    fn common_macro(&self, name: &str) -> Option<Arc<Macro>> {
        let visible = self.has_constants
            && !self.macros.contains_key(name)
            && !self.enumerators.contains_key(name)
            && !self.types.contains_key(name);
        visible.then(|| builtin::constant(name).or_else(|| self.borrowed.get(name).cloned()))?
    }

    fn any_macro(&self, name: &str) -> Option<Arc<Macro>> {
        self.own_macro(name).or_else(|| self.common_macro(name))
    }
}

/// Counts the tokens that macros and headers add, so that runaway text is refused quickly.
#[derive(Debug, Default)]
struct Budget(AtomicUsize);

impl Budget {
    const TOKENS: usize = 1_000_000;

    fn spend(&self, tokens: usize, place: &Token) -> Result<()> {
        if self.0.fetch_add(tokens, Ordering::Relaxed) + tokens > Self::TOKENS {
            let most = Self::TOKENS;
            return Err(place.error(format!(
                "Macros and headers expand to more than {most} tokens"
            )));
        }
        Ok(())
    }
}
