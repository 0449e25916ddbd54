//! The preprocessor: directives are carried out, and what is left is expanded for the parser.

mod condition;
mod include;

use std::sync::Arc;

use super::macros::{Expander, Macro};
use super::token::{Kind, Token, spell, tokenize};
use super::{Definitions, Result};
use crate::host::Host;
use crate::source::{Sources, Span};
use condition::Conditions;

/// Stands in the output for `#pragma pack`, ahead of that directive's parentheses.
pub const PACK: &str = "#pack";

pub struct Preprocessor<'a> {
    pub definitions: &'a mut Definitions,
    pub sources: &'a mut Sources,
    pub host: &'a dyn Host,
    /// How many includes led here.
    pub depth: usize,
}

impl Preprocessor<'_> {
    /// Adds the tokens of the text at `span` to `out`.
    pub fn run(&mut self, span: Span, out: &mut Vec<Token>) -> Result<()> {
        let text = self.sources.get(span.file).text.clone();
        let tokens = tokenize(&text[span.start as usize..span.end as usize], span)?;
        let mut conditions = Conditions::default();
        let mut unexpanded = Vec::new();
        for line in tokens.chunk_by(|_, next| !next.starts_line) {
            match line {
                [hash] if hash.is("#") => {}
                [hash, name, rest @ ..] if hash.is("#") => {
                    let handled = self.conditional(name, rest, &mut conditions)?;
                    if !handled && conditions.active() {
                        out.extend(self.expand(std::mem::take(&mut unexpanded))?);
                        self.directive(name, rest, out)?;
                    }
                }
                _ if conditions.active() => unexpanded.extend_from_slice(line),
                _ => {}
            }
        }
        out.extend(self.expand(unexpanded)?);
        conditions.finish()
    }

    /// The common constants are left for the parser, since a declaration may reuse their names.
    fn expand(&self, tokens: Vec<Token>) -> Result<Vec<Token>> {
        let find = |name: &str| self.definitions.own_macro(name);
        Expander::new(&find, &self.definitions.budget).expand(tokens)
    }

    fn directive(&mut self, directive: &Token, rest: &[Token], out: &mut Vec<Token>) -> Result<()> {
        match (&*directive.text, rest) {
            ("define", _) => {
                let name = macro_name(directive, rest)?.text.clone();
                let definition = Arc::new(Macro::parse(&rest[1..])?);
                self.definitions.macros.insert(name, Some(definition));
            }
            ("undef", _) => {
                let name = macro_name(directive, rest)?.text.clone();
                self.definitions.macros.insert(name, None);
            }
            ("include" | "include_next", _) => self.include(directive, rest, out)?,
            ("error", _) => return Err(directive.error(format!("#error {}", spell(rest)))),
            ("pragma", [once]) if once.is("once") => {
                let name = self.sources.get(once.span.file).name.clone();
                self.definitions.included_once.insert(name);
            }
            ("pragma", [pack, arguments @ ..]) if pack.is("pack") => {
                out.push(pack.respelled(Kind::Punctuation, PACK));
                out.extend(self.expand(arguments.to_vec())?);
            }
            ("pragma" | "warning" | "line" | "ident", _) => {}
            (other, _) => {
                let known = [
                    "define", "undef", "include", "ifdef", "ifndef", "elif", "else", "endif",
                ];
                let error = directive.error(format!("Unknown preprocessor directive '#{other}'"));
                return Err(error.with_hint(crate::diagnostic::did_you_mean(other, known)));
            }
        }
        Ok(())
    }
}

fn macro_name<'t>(directive: &Token, rest: &'t [Token]) -> Result<&'t Token> {
    let name = rest.first().filter(|name| name.kind == Kind::Name);
    name.ok_or_else(|| {
        directive.error(format!(
            "Expected a macro's name after '{}'",
            directive.text
        ))
    })
}
