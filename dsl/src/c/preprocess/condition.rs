//! `#if` and its relatives.

use super::{Preprocessor, macro_name};
use crate::c::Result;
use crate::c::macros::{Expander, Macro};
use crate::c::parse;
use crate::c::token::{Kind, Token};
use std::sync::Arc;

/// The conditionals that are open, outermost first.
#[derive(Default)]
pub struct Conditions(Vec<Condition>);

struct Condition {
    opener: Token,
    active: bool,
    /// No later branch can be taken.
    settled: bool,
    seen_else: bool,
}

impl Conditions {
    pub fn active(&self) -> bool {
        self.0.last().is_none_or(|condition| condition.active)
    }

    pub fn finish(mut self) -> Result<()> {
        let Some(Condition { opener, .. }) = self.0.pop() else {
            return Ok(());
        };
        let hint = "A conditional can hold only C: for probes, use 'if comptime'".to_string();
        Err(opener
            .error(format!("This #{} has no #endif", opener.text))
            .with_hint(hint))
    }
}

impl Preprocessor<'_> {
    /// Carries out `directive` if it is a conditional one, and says whether it was.
    pub fn conditional(
        &mut self,
        directive: &Token,
        rest: &[Token],
        open: &mut Conditions,
    ) -> Result<bool> {
        let name = &*directive.text;
        match name {
            "if" | "ifdef" | "ifndef" => open.0.push(Condition {
                opener: directive.clone(),
                active: false,
                settled: !open.active(),
                seen_else: false,
            }),
            "elif" | "elifdef" | "elifndef" | "else" => {}
            "endif" if open.0.pop().is_some() => return Ok(true),
            "endif" => {}
            _ => return Ok(false),
        }
        let condition = match open.0.last_mut() {
            None => return Err(directive.error(format!("#{name} without #if"))),
            Some(last) if last.seen_else => {
                return Err(directive.error(format!("#{name} after #else")));
            }
            Some(last) => last,
        };
        condition.active = match name {
            _ if condition.settled => false,
            "ifdef" | "elifdef" => self.is_defined(macro_name(directive, rest)?),
            "ifndef" | "elifndef" => !self.is_defined(macro_name(directive, rest)?),
            "else" => true,
            _ => self.evaluate(directive, rest)?,
        };
        condition.settled |= condition.active;
        condition.seen_else = name == "else";
        Ok(true)
    }

    /// The system's headers go on to define the common constants themselves, so they see none.
    fn visible_macro(&self, name: &str, place: &Token) -> Option<Arc<Macro>> {
        match self.definitions.system_files.contains(&place.span.file) {
            true => self.definitions.own_macro(name),
            false => self.definitions.any_macro(name),
        }
    }

    fn is_defined(&self, name: &Token) -> bool {
        name.is("__has_include") || self.visible_macro(&name.text, name).is_some()
    }

    fn evaluate(&mut self, directive: &Token, tokens: &[Token]) -> Result<bool> {
        let find = |name: &str| self.visible_macro(name, directive);
        let mut expander = Expander::new(&find, &self.definitions.budget);
        // A macro may itself ask a question.
        let mut tokens =
            self.answer_questions(&expander.expand(self.answer_questions(tokens)?)?)?;
        for token in tokens.iter_mut().filter(|token| token.kind == Kind::Name) {
            *token = truth(token, token.is("true"));
        }
        parse::condition(tokens, directive.span, self.definitions, self.host)
    }

    /// Replaces each `defined` and `__has_...` with its answer.
    fn answer_questions(&self, mut rest: &[Token]) -> Result<Vec<Token>> {
        let mut out = Vec::new();
        while let Some(token) = rest.split_off_first() {
            let parenthesized = rest.first().is_some_and(|open| open.is("("));
            if !(token.is("defined") || token.text.starts_with("__has_") && parenthesized) {
                out.push(token.clone());
                continue;
            }
            let operand = if parenthesized {
                let close = rest.iter().position(|close| close.is(")"));
                let close = close.ok_or_else(|| rest[0].error("This '(' has no ')'"))?;
                let inside = &rest[1..close];
                rest = &rest[close + 1..];
                inside
            } else {
                rest.split_off(..1).unwrap_or_default()
            };
            let answer = match &*token.text {
                "defined" => self.is_defined(macro_name(token, operand)?),
                "__has_include" => self.has_header(token, operand)?,
                _ => false,
            };
            out.push(truth(token, answer));
        }
        Ok(out)
    }
}

fn truth(place: &Token, value: bool) -> Token {
    place.respelled(Kind::Number, if value { "1" } else { "0" })
}
