//! D text to clauses and declarations.
//!
//! D's tokens are C's, so they come from the C preprocessor, with `#define` and `#if` carried out.
//! A probe description is a run of tokens with no space between them.

mod declaration;
mod expression;

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::Options;
use super::description::{Description, LastPart};
use super::tree::{Clause, Node, Statement, TypeName, Variable};
use crate::c::Definitions;
use crate::c::token::{Kind, Token};
use crate::diagnostic::Diagnostic;
use crate::host::Host;
use crate::source::Span;
use crate::syntax::ast::Name;

type Result<T> = std::result::Result<T, Diagnostic>;

/// How deep a tree may be. Each bracket, and each operator of a chain, is a level.
const MOST_DEPTH: usize = 1024;

/// All the texts of one program.
#[derive(Default)]
pub struct Program {
    pub clauses: Vec<Clause>,
    pub declared: HashMap<Variable, TypeName>,
    /// The variables that some clause sets.
    pub assigned: HashSet<Variable>,
    /// Those that are declared or set with keys.
    pub arrays: HashSet<Variable>,
    /// Each with the depth and the size of its tree.
    inlines: HashMap<Rc<str>, (Node, usize, usize)>,
    /// How many of the command line's operands it mentions.
    pub operands_used: usize,
}

pub struct Parser<'a> {
    tokens: &'a [Token],
    /// The last token that was taken.
    previous: Span,
    program: &'a mut Program,
    c: &'a mut Definitions,
    host: &'a dyn Host,
    options: &'a Options,
    depth: usize,
    deepest: usize,
    /// Nodes so far, with inlines expanded.
    size: usize,
    /// Whether the clause reads `args[]`.
    has_typed_arguments: bool,
}

impl<'a> Parser<'a> {
    pub fn new(
        tokens: &'a [Token],
        program: &'a mut Program,
        c: &'a mut Definitions,
        host: &'a dyn Host,
        options: &'a Options,
    ) -> Self {
        Self {
            previous: tokens.first().map(|token| token.span).unwrap_or_default(),
            tokens,
            program,
            c,
            host,
            options,
            depth: 0,
            deepest: 0,
            size: 0,
            has_typed_arguments: false,
        }
    }

    pub fn text(mut self, piece: usize, last: LastPart) -> Result<()> {
        while !self.tokens.is_empty() {
            if !self.take(";") && !self.declaration(true)? {
                let clause = self.clause(piece, last)?;
                self.program.clauses.push(clause);
            }
        }
        Ok(())
    }

    fn clause(&mut self, piece: usize, last: LastPart) -> Result<Clause> {
        let mut descriptions = vec![self.description(last)?];
        while self.take(",") {
            descriptions.push(self.description(last)?);
        }
        let mut predicate = None;
        if self.take("/") {
            predicate = Some(self.expression()?);
            self.expect("/")?;
        }
        // Only the last clause can do without braces.
        let statements = match self.tokens {
            [] => Vec::new(),
            _ => self.block()?,
        };
        Ok(Clause {
            descriptions,
            predicate,
            statements,
            piece,
            has_typed_arguments: std::mem::take(&mut self.has_typed_arguments),
        })
    }

    fn description(&mut self, last: LastPart) -> Result<Description> {
        let is_part = |token: &Token| {
            !matches!(token.kind, Kind::String | Kind::Character)
                && !token.text.starts_with(['/', ',', '{', '}', ';', '(', ')'])
        };
        let first = self.tokens.first().filter(|token| is_part(token));
        let first = first.ok_or_else(|| self.unexpected("a probe description"))?;
        let mut text = self.advance().text.to_string();
        while self
            .tokens
            .first()
            .is_some_and(|next| !next.after_space && is_part(next))
        {
            text += &self.advance().text;
        }
        let span = self.since(first.span);
        let mut pieces = text.split('$');
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces.filter(|piece| !piece.is_empty()) {
            let is_numbered = piece.starts_with(|c: char| c.is_ascii_digit());
            let end = piece.find(|c: char| match is_numbered {
                true => !c.is_ascii_digit(),
                false => !c.is_ascii_alphabetic(),
            });
            let (name, rest) = piece.split_at(end.unwrap_or(piece.len()));
            filled += &self.macro_variable(name, span)?;
            filled += rest;
        }
        Description::parse(&filled, last, span)
    }

    /// The text of `$name`.
    fn macro_variable(&mut self, name: &str, span: Span) -> Result<String> {
        let Options {
            operands,
            settings,
            target,
            process,
            ..
        } = self.options;
        let undefined =
            || Diagnostic::error(span, format!("macro variable ${name} is not defined"));
        if let Ok(number @ 1..) = name.parse::<usize>() {
            self.program.operands_used = self.program.operands_used.max(number);
            let given = operands.get(number - 1).cloned();
            return (given.or(settings.default_operands.then(String::new))).ok_or_else(|| {
                undefined()
                    .with_hint("Give it after the program, or use -x defaultargs.".to_owned())
            });
        } else if name == "target" {
            let hint = "It is the process that -p or -c names.".to_owned();
            return (target.map(|pid| pid.to_string())).ok_or_else(|| undefined().with_hint(hint));
        }
        let known = process.iter().find(|(own, _)| *own == name);
        Ok(known.ok_or_else(undefined)?.1.clone())
    }

    fn block(&mut self) -> Result<Vec<Statement>> {
        self.expect("{")?;
        let mut statements = Vec::new();
        while !self.take("}") {
            statements.extend(self.statement()?);
        }
        Ok(statements)
    }

    fn statement(&mut self) -> Result<Option<Statement>> {
        if self.take(";") || self.declaration(false)? {
            return Ok(None);
        }
        if let Some(word) = ["for", "while", "do"]
            .into_iter()
            .find(|word| self.is(word))
        {
            let error = self.tokens[0].error(format!("D has no loops, so no '{word}'"));
            return Err(error.with_hint("sonde's own language has them.".to_owned()));
        }
        if self.take("if") {
            return self.nested(1, Self::conditional).map(Some);
        }
        let expression = self.expression()?;
        if !self.is("}") {
            self.expect(";")?;
        }
        Ok(Some(Statement::of(expression)))
    }

    fn conditional(&mut self) -> Result<Statement> {
        let branch = |this: &mut Self| match this.is("{") {
            true => this.block(),
            false => this.statement().map(Vec::from_iter),
        };
        self.expect("(")?;
        let condition = self.expression()?;
        self.expect(")")?;
        let then = branch(self)?;
        let otherwise = self.take("else").then(|| branch(self)).transpose()?;
        Ok(Statement::If(
            condition,
            then,
            otherwise.unwrap_or_default(),
        ))
    }

    fn nested<T>(
        &mut self,
        levels: usize,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = self.depth;
        self.descend(levels)?;
        let parsed = parse(self);
        self.depth = outer;
        parsed
    }

    fn descend(&mut self, levels: usize) -> Result<()> {
        self.depth += levels;
        self.deepest = self.deepest.max(self.depth);
        if self.depth > MOST_DEPTH {
            let message = format!("The program is nested more than {MOST_DEPTH} levels deep");
            return Err(Diagnostic::error(self.previous, message));
        }
        Ok(())
    }

    fn is(&self, text: &str) -> bool {
        self.is_at(0, text)
    }

    fn is_at(&self, ahead: usize, text: &str) -> bool {
        self.tokens.get(ahead).is_some_and(|token| token.is(text))
    }

    /// The caller has seen that there is a token.
    fn advance(&mut self) -> &'a Token {
        let token = &self.tokens[0];
        (self.tokens, self.previous) = (&self.tokens[1..], token.span);
        token
    }

    fn take(&mut self, text: &str) -> bool {
        self.is(text).then(|| self.advance()).is_some()
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        match self.take(text) {
            true => Ok(()),
            false => Err(self.unexpected(&format!("'{text}'"))),
        }
    }

    fn name(&mut self) -> Result<Name> {
        match self.tokens.first() {
            Some(token) if token.kind == Kind::Name && !token.text.contains(['$', '@']) => {
                Ok(Name {
                    text: (*self.advance().text).into(),
                    span: token.span,
                })
            }
            _ => Err(self.unexpected("a name")),
        }
    }

    /// From `start` to the last token that was taken.
    fn since(&self, start: Span) -> Span {
        let is_in_order = start.file == self.previous.file && start.start <= self.previous.start;
        if is_in_order {
            start.to(self.previous)
        } else {
            start
        }
    }

    fn unexpected(&self, expected: &str) -> Diagnostic {
        let (near, span) = match self.tokens.first() {
            Some(token) => {
                let text: String = token.text.chars().take(40).collect();
                (format!("\"{}\"", text.escape_debug()), token.span)
            }
            None => ("end of input".into(), self.previous),
        };
        Diagnostic::error(
            span,
            format!("syntax error near {near}: expected {expected}"),
        )
    }
}
