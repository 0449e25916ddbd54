//! Macros: their definitions, and their expansion as the C standard has it.

use std::sync::Arc;

use foldhash::HashSet;

use super::token::{Kind, Token, spell, tokenize};
use super::{Budget, DEEPEST, Define, Result};

#[derive(Debug)]
pub struct Macro {
    parameters: Option<Vec<Arc<str>>>,
    /// The last parameter takes all the arguments that are left.
    variadic: bool,
    body: Vec<Token>,
}

impl Macro {
    /// From what follows the name in a `#define`.
    pub fn parse(mut rest: &[Token]) -> Result<Macro> {
        let (mut parameters, mut variadic) = (None, false);
        if let Some(open) = rest.first().filter(|t| t.is("(") && !t.after_space) {
            let malformed = || open.error("Expected a list of parameter names, then ')'");
            let close = rest.iter().position(|t| t.is(")")).ok_or_else(malformed)?;
            let names: &mut Vec<_> = parameters.insert(Vec::new());
            for parameter in rest[1..close].split(|t| t.is(",")).filter(|_| close > 1) {
                let (name, dots) = match parameter {
                    _ if variadic || names.len() == DEEPEST => return Err(malformed()),
                    [dots] if dots.is("...") => ("__VA_ARGS__".into(), true),
                    [name, dots] if dots.is("...") => (name.text.clone(), true),
                    [name] if name.kind == Kind::Name => (name.text.clone(), false),
                    _ => return Err(malformed()),
                };
                names.push(name);
                variadic = dots;
            }
            rest = &rest[close + 1..];
        }
        if let Some(paste) = [rest.first(), rest.last()]
            .into_iter()
            .flatten()
            .find(|t| t.is("##"))
        {
            return Err(paste.error("'##' needs a token on each side"));
        }
        Ok(Macro {
            parameters,
            variadic,
            body: rest.to_vec(),
        })
    }

    /// From the text that follows the name in a `#define` that is known to be right.
    pub fn from_text(text: &str) -> Option<Arc<Macro>> {
        let tokens = tokenize(text, Default::default()).ok()?;
        Macro::parse(&tokens).ok().map(Arc::new)
    }

    pub fn to_define(&self) -> Define {
        let spelled = |names: &Vec<Arc<str>>| names.iter().map(|name| name.to_string()).collect();
        Define {
            parameters: self.parameters.as_ref().map(spelled),
            body: spell(&self.body),
        }
    }

    fn parameter(&self, token: &Token) -> Option<usize> {
        self.parameters
            .as_ref()?
            .iter()
            .position(|name| *name == token.text)
    }
}

/// What is still to be scanned.
enum Pending {
    Token(Token),
    /// The end of this macro's replacement.
    End(Arc<str>),
}

pub struct Expander<'a> {
    find: &'a dyn Fn(&str) -> Option<Arc<Macro>>,
    budget: &'a Budget,
    /// The macros whose replacements are being scanned.
    active: HashSet<Arc<str>>,
    depth: usize,
}

impl<'a> Expander<'a> {
    pub fn new(find: &'a dyn Fn(&str) -> Option<Arc<Macro>>, budget: &'a Budget) -> Self {
        Self {
            find,
            budget,
            active: HashSet::default(),
            depth: 0,
        }
    }

    pub fn expand(&mut self, tokens: Vec<Token>) -> Result<Vec<Token>> {
        let mut out: Vec<Token> = Vec::with_capacity(tokens.len());
        // Last first.
        let mut pending: Vec<_> = tokens.into_iter().rev().map(Pending::Token).collect();
        while let Some(name) = self.next(&mut pending) {
            let is_asked_about = match &out[..] {
                [.., last, open] if open.is("(") => last.is("defined"),
                before => before.last().is_some_and(|last| last.is("defined")),
            };
            let expandable = name.kind == Kind::Name && !name.frozen && !is_asked_about;
            let Some(definition) = expandable.then(|| (self.find)(&name.text)).flatten() else {
                out.push(name);
                continue;
            };
            let mut arguments = Vec::new();
            if definition.parameters.is_some() {
                match self.next(&mut pending) {
                    Some(open) if open.is("(") => {}
                    other => {
                        pending.extend(other.map(Pending::Token));
                        out.push(name);
                        continue;
                    }
                }
                arguments = self.arguments(&name, &definition, &mut pending)?;
            }
            let mut replacement = self.substitute(&name, &definition, &arguments)?;
            if let Some(first) = replacement.first_mut() {
                first.after_space = name.after_space;
            }
            self.active.insert(name.text.clone());
            pending.push(Pending::End(name.text));
            pending.extend(replacement.into_iter().rev().map(Pending::Token));
        }
        Ok(out)
    }

    fn next(&mut self, pending: &mut Vec<Pending>) -> Option<Token> {
        loop {
            match pending.pop()? {
                Pending::End(name) => self.active.remove(&name),
                Pending::Token(mut token) => {
                    token.frozen |= self.active.contains(&token.text);
                    return Some(token);
                }
            };
        }
    }

    /// Takes the arguments and the closing parenthesis.
    fn arguments(
        &mut self,
        name: &Token,
        definition: &Macro,
        pending: &mut Vec<Pending>,
    ) -> Result<Vec<Vec<Token>>> {
        let wanted = definition.parameters.as_ref().map_or(0, Vec::len);
        let (mut arguments, mut current) = (Vec::new(), Vec::new());
        let mut depth = 0;
        loop {
            let unclosed = || name.error(format!("The call of macro '{}' has no ')'", name.text));
            let token = self.next(pending).ok_or_else(unclosed)?;
            self.budget.spend(1, name)?;
            match &*token.text {
                ")" if depth == 0 => break,
                "," if depth == 0 && !(definition.variadic && arguments.len() + 1 == wanted) => {
                    arguments.push(std::mem::take(&mut current));
                    continue;
                }
                "(" => depth += 1,
                ")" => depth -= 1,
                _ => {}
            }
            current.push(token);
        }
        if wanted > 0 || !arguments.is_empty() || !current.is_empty() {
            arguments.push(current);
        }
        if definition.variadic && arguments.len() + 1 == wanted {
            arguments.push(Vec::new());
        }
        if arguments.len() != wanted {
            let (text, given) = (&name.text, arguments.len());
            return Err(name.error(format!(
                "Macro '{text}' takes {wanted} argument(s), not {given}"
            )));
        }
        Ok(arguments)
    }

    fn substitute(
        &mut self,
        name: &Token,
        definition: &Macro,
        arguments: &[Vec<Token>],
    ) -> Result<Vec<Token>> {
        let mut out: Vec<Token> = Vec::new();
        let mut expanded = vec![None; arguments.len()];
        let mut body = definition.body.iter().peekable();
        // Whether `##` came before this piece, and whether its left side gave any token.
        let (mut pasting, mut has_left) = (false, false);
        while let Some(token) = body.next() {
            if token.is("##") {
                pasting = true;
                continue;
            }
            let quoted = body
                .peek()
                .filter(|_| token.is("#"))
                .and_then(|next| definition.parameter(next));
            let parameter = definition.parameter(token);
            let mut piece = match (quoted, parameter) {
                (Some(index), _) => {
                    body.next();
                    let text = spell(&arguments[index])
                        .replace('\\', "\\\\")
                        .replace('"', "\\\"");
                    vec![name.respelled(Kind::String, &format!("\"{text}\""))]
                }
                (_, Some(index)) if pasting || body.peek().is_some_and(|next| next.is("##")) => {
                    arguments[index].clone()
                }
                (_, Some(index)) => match &expanded[index] {
                    Some(tokens) => Vec::clone(tokens),
                    None => expanded[index]
                        .insert(self.expand_argument(name, &arguments[index])?)
                        .clone(),
                },
                _ => vec![Token {
                    span: name.span,
                    ..token.clone()
                }],
            };
            self.budget
                .spend(1 + piece.iter().map(cost).sum::<usize>(), name)?;
            if let Some(first) = piece.first_mut() {
                first.after_space = token.after_space;
            }
            let is_rest = definition.variadic && parameter == Some(arguments.len() - 1);
            let joins = std::mem::take(&mut pasting) && has_left;
            has_left = joins || !piece.is_empty();
            match (out.pop_if(|_| joins), piece.first_mut()) {
                // GNU's `, ## __VA_ARGS__` drops the comma when there are no more arguments.
                (Some(comma), first) if is_rest && comma.is(",") => {
                    out.extend(first.map(|_| comma))
                }
                (Some(left), Some(right)) => {
                    self.budget.spend(cost(&left), name)?;
                    *right = paste(&left, right)?;
                }
                (left, _) => out.extend(left),
            }
            out.append(&mut piece);
        }
        Ok(out)
    }

    fn expand_argument(&mut self, name: &Token, argument: &[Token]) -> Result<Vec<Token>> {
        if self.depth == DEEPEST {
            return Err(name.error(format!("Macro calls are nested more than {DEEPEST} deep")));
        }
        self.depth += 1;
        let expanded = self.expand(argument.to_vec());
        self.depth -= 1;
        expanded
    }
}

fn cost(token: &Token) -> usize {
    1 + token.text.len() / 16
}

fn paste(left: &Token, right: &Token) -> Result<Token> {
    let text = format!("{}{}", left.text, right.text);
    match tokenize(&text, left.span).as_deref() {
        Ok([token]) => Ok(left.respelled(token.kind, &text)),
        _ => Err(left.error(format!("'##' makes '{text}', which is not one token"))),
    }
}
