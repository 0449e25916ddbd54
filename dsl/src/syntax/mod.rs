//! Text to syntax tree.
//!
//! Parsing has two steps, because `(x) - 1` cannot be read until the script's C text has said
//! whether `x` is a type: [`Parsed::new`] checks the grammar, and [`Parsed::items`] builds the tree.

pub mod ast;
mod error;
mod expression;
mod item;
pub mod layout;
pub mod literal;
mod statement;

use pest::Parser;

use crate::diagnostic::Diagnostic;
use crate::source::{FileId, Span};
use ast::{Expr, Item, Name};

/// The largest script, in bytes.
pub const MOST_BYTES: usize = 16 << 20;
/// How deep brackets may nest.
const MOST_BRACKETS: usize = 256;
/// How deep the tree may be, where each operator of a chain and each `else if` counts as a level.
pub const MOST_DEPTH: usize = 4096;

#[derive(pest_derive::Parser)]
#[grammar = "syntax/grammar.pest"]
struct Grammar;

type Pair<'a> = pest::iterators::Pair<'a, Rule>;
type Result<T> = std::result::Result<T, Diagnostic>;

/// Tells whether a name in parentheses is a type.
pub type IsType<'a> = &'a dyn Fn(&str) -> bool;

/// Text that follows the grammar.
pub struct Parsed<'a> {
    file: FileId,
    pairs: pest::iterators::Pairs<'a, Rule>,
}

impl<'a> Parsed<'a> {
    pub fn new(file: FileId, text: &'a str) -> Result<Self> {
        Self::by_rule(Rule::script, file, text)
    }

    fn by_rule(rule: Rule, file: FileId, text: &'a str) -> Result<Self> {
        if text.len() > MOST_BYTES {
            let message = format!("A script can be at most {} MiB", MOST_BYTES >> 20);
            return Err(Diagnostic::error(Span::new(file, 0, 1), message));
        }
        let pairs =
            Grammar::parse(rule, text).map_err(|error| error::explain(&error, file, text))?;
        Ok(Self { file, pairs })
    }

    /// Each stretch of C.
    pub fn c_text(&self) -> impl Iterator<Item = Span> {
        let stretches = self
            .pairs
            .clone()
            .filter(|pair| pair.as_rule() == Rule::c_text);
        stretches.map(|pair| span_in(self.file, &pair))
    }

    pub fn items(self, is_type: IsType) -> Result<Vec<Item>> {
        let mut builder = Builder::new(self.file, is_type);
        let items = self.pairs.filter_map(|pair| builder.item(pair).transpose());
        items.collect()
    }
}

/// Parses the body of a `#define`.
pub fn parse_expression(file: FileId, text: &str, is_type: IsType) -> Result<Expr> {
    let mut parsed = Parsed::by_rule(Rule::whole_expression, file, text)?;
    Builder::new(file, is_type).expression(required(parsed.pairs.next()))
}

/// Turns the grammar's pairs into the tree.
struct Builder<'a> {
    file: FileId,
    is_type: IsType<'a>,
    /// Of the macro being built.
    parameters: Vec<Name>,
    depth: usize,
    brackets: usize,
}

impl<'a> Builder<'a> {
    fn new(file: FileId, is_type: IsType<'a>) -> Self {
        Self {
            file,
            is_type,
            parameters: Vec::new(),
            depth: 0,
            brackets: 0,
        }
    }

    fn span(&self, pair: &Pair) -> Span {
        span_in(self.file, pair)
    }

    fn name(&self, pair: &Pair) -> Name {
        Name {
            text: pair.as_str().into(),
            span: self.span(pair),
        }
    }

    /// Builds something that stands inside one more bracket and adds `levels` to the tree.
    fn nested<T>(
        &mut self,
        span: Span,
        levels: usize,
        build: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.depth += levels;
        self.brackets += 1;
        // An expression and its chain are both counted for one pair of brackets.
        if self.brackets > 2 * MOST_BRACKETS || self.depth > MOST_DEPTH {
            let message = format!(
                "The script is nested too deeply: the limit is {MOST_BRACKETS} brackets, and \
                 {MOST_DEPTH} operators or branches in a row"
            );
            return Err(Diagnostic::error(
                Span {
                    end: span.start + 1,
                    ..span
                },
                message,
            ));
        }
        let built = build(self);
        self.depth -= levels;
        self.brackets -= 1;
        built
    }
}

/// A rule's span ends at its last token, not after the blanks that it looked past.
fn span_in(file: FileId, pair: &Pair) -> Span {
    let mut last = pair.clone();
    while let Some(inner) = last.clone().into_inner().next_back() {
        // These end in a bracket that has no rule.
        if matches!(last.as_rule(), Rule::length) {
            break;
        }
        last = inner;
    }
    Span::new(file, pair.as_span().start(), last.as_span().end())
}

/// A pair's children, without punctuation and keywords.
fn parts(pair: Pair<'_>) -> impl DoubleEndedIterator<Item = Pair<'_>> {
    use Rule::*;
    pair.into_inner().filter(|part| {
        !matches!(
            part.as_rule(),
            open_brace
                | close_brace
                | open_paren
                | close_paren
                | open_bracket
                | close_bracket
                | colon
                | comma
                | slash
                | question
                | dot
                | equals
                | qualifier
                | config_word
                | else_word
                | fn_word
                | for_word
                | if_word
                | import_word
                | let_word
                | macro_word
                | offset_of_word
                | return_word
                | size_of_word
                | type_info_word
                | type_of_word
                | unroll_word
                | while_word
        )
    })
}

fn required<T>(part: Option<T>) -> T {
    part.expect("the grammar requires this part")
}
