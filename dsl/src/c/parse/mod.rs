//! The parser of declarations. It keeps the types that they define, and skips the rest.

mod attribute;
mod declarator;
mod expression;
mod literal;
mod tagged;

use std::sync::Arc;

use foldhash::HashMap;

use super::layout::Attributes;
use super::preprocess::PACK;
use super::token::{Kind, Token};
use super::{DEEPEST, Definitions, Result};
use crate::diagnostic::Diagnostic;
use crate::host::Host;
use crate::source::Span;
use literal::Number;

pub fn declarations(
    tokens: Vec<Token>,
    span: Span,
    definitions: &mut Definitions,
    host: &dyn Host,
) -> Result<()> {
    let mut parser = Parser::new(tokens, span, definitions, host);
    while let Some(first) = parser.peek() {
        let (start, file) = (parser.next, first.span.file);
        match parser.declaration() {
            Ok(()) => {}
            Err(_) if parser.definitions.system_files.contains(&file) => {
                (parser.next, parser.depth) = (start + 1, 0);
                parser.unfinished.clear();
                parser.skip_declaration()?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Whether the expression of an `#if` holds.
pub fn condition(
    tokens: Vec<Token>,
    span: Span,
    definitions: &mut Definitions,
    host: &dyn Host,
) -> Result<bool> {
    let mut parser = Parser::new(tokens, span, definitions, host);
    parser.narrowest = 8;
    Ok(parser.whole_expression()?.word != 0)
}

struct Parser<'a> {
    tokens: Vec<Token>,
    next: usize,
    /// Where an error goes if there is no token at all.
    span: Span,
    definitions: &'a mut Definitions,
    host: &'a dyn Host,
    depth: usize,
    /// The size of `int` in expressions.
    narrowest: u8,
    /// The variants so far of the enum that is being read.
    unfinished: HashMap<Arc<str>, Number>,
}

impl<'a> Parser<'a> {
    fn new(
        tokens: Vec<Token>,
        span: Span,
        definitions: &'a mut Definitions,
        host: &'a dyn Host,
    ) -> Self {
        Self {
            tokens,
            next: 0,
            span,
            definitions,
            host,
            depth: 0,
            narrowest: 4,
            unfinished: HashMap::default(),
        }
    }

    /// One at the top level. Whatever follows a struct's body is taken for the next declaration,
    /// which is what lets its semicolon be left out.
    fn declaration(&mut self) -> Result<()> {
        match self.text(0) {
            "typedef" => self.typedef(),
            "struct" | "union" | "enum" => self.tagged().map(drop),
            "__extension__" | "static" | "extern" | "const" => {
                self.next += 1;
                Ok(())
            }
            PACK => self.pack(),
            _ => self.skip_declaration(),
        }
    }

    fn typedef(&mut self) -> Result<()> {
        self.next += 1;
        let mut shared = Attributes::default();
        let base = self.specifiers(&mut shared)?;
        loop {
            let mut attributes = shared;
            let (name, mut ty) = self.declarator(base.clone(), &mut attributes)?;
            let name = name.ok_or_else(|| self.expected("the typedef's name"))?;
            ty.alignment = attributes.aligned.unwrap_or(ty.alignment);
            self.definitions.types.insert(name.text.to_string(), ty);
            if !self.take(",") {
                return if self.peek().is_some() {
                    self.expect(";")
                } else {
                    Ok(())
                };
            }
        }
    }

    /// A variable, a prototype or a function.
    fn skip_declaration(&mut self) -> Result<()> {
        while self.peek().is_some() && !self.take(";") {
            let is_body = self.at("{") && self.next > 0 && self.tokens[self.next - 1].is(")");
            self.skip()?;
            if is_body {
                break;
            }
        }
        Ok(())
    }

    /// One token, or one bracket with all that it encloses.
    fn skip(&mut self) -> Result<()> {
        let start = self.next;
        let mut depth = 0;
        while let Some(token) = self.tokens.get(self.next) {
            self.next += 1;
            match &*token.text {
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => depth -= 1,
                _ => {}
            }
            if depth <= 0 {
                return Ok(());
            }
        }
        Err(match self.tokens.get(start) {
            Some(open) => open.error(format!("This '{}' is never closed", open.text)),
            None => self.expected("more"),
        })
    }

    fn peek(&self) -> Option<&Token> {
        self.tokens.get(self.next)
    }

    /// Empty past the end.
    fn text(&self, ahead: usize) -> &str {
        self.tokens
            .get(self.next + ahead)
            .map_or("", |token| &token.text)
    }

    fn at(&self, text: &str) -> bool {
        self.text(0) == text
    }

    fn take(&mut self, text: &str) -> bool {
        let found = self.at(text);
        self.next += usize::from(found);
        found
    }

    fn take_name(&mut self) -> Option<Token> {
        let name = self
            .peek()
            .filter(|token| token.kind == Kind::Name)?
            .clone();
        self.next += 1;
        Some(name)
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        match self.take(text) {
            true => Ok(()),
            false => Err(self.expected(&format!("'{text}'"))),
        }
    }

    fn expected(&self, what: &str) -> Diagnostic {
        self.error(match self.peek() {
            Some(token) => format!("Expected {what}, found '{}'", token.text),
            None => format!("Expected {what} after this"),
        })
    }

    /// At the next token, or else the last.
    fn error(&self, message: impl Into<String>) -> Diagnostic {
        let token = self.peek().or(self.tokens.last());
        Diagnostic::error(token.map_or(self.span, |token| token.span), message)
    }

    /// Every recursion goes through here.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == DEEPEST {
            return Err(self.error(format!("This C is nested more than {DEEPEST} deep")));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }
}
