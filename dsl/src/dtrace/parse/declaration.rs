//! Declarations of variables, inlines and C types, and the names of types.

use super::{Parser, Result};
use crate::c::token::{Kind, Token};
use crate::diagnostic::Diagnostic;
use crate::dtrace::tree::{self, Node, Scope, TypeName, Variable};
use crate::syntax::ast::Name;

const QUALIFIERS: [&str; 4] = ["const", "volatile", "restrict", "userland"];
const TAGS: [&str; 3] = ["struct", "union", "enum"];
const WORDS: [&str; 10] = [
    "void", "char", "short", "int", "long", "signed", "unsigned", "float", "double", "string",
];

fn is_among(token: &Token, words: &[&str]) -> bool {
    words.contains(&&*token.text)
}

fn is_type_keyword(token: &Token) -> bool {
    is_among(token, &WORDS) || is_among(token, &TAGS) || is_among(token, &QUALIFIERS)
}

impl Parser<'_> {
    /// Takes a declaration, if one comes next.
    pub(super) fn declaration(&mut self, is_outer: bool) -> Result<bool> {
        let [first, second, ..] = self.tokens else {
            return Ok(false);
        };
        let scope = match &*first.text {
            "self" if !second.is("->") => Scope::Thread,
            "this" if !second.is("->") => Scope::Firing,
            _ if !is_outer => return Ok(false),
            "inline" => return self.inline().map(|()| true),
            "translator" | "provider" if second.after_space => {
                return Err(first.error(format!("A program cannot define a {}", first.text)));
            }
            "typedef" | "extern" | "#pack" => return self.c_declaration().map(|()| true),
            _ if is_among(first, &TAGS)
                && (self.is_at(1, "{") || self.is_at(2, "{") || self.is_at(2, ";")) =>
            {
                return self.c_declaration().map(|()| true);
            }
            _ if is_type_keyword(first) => Scope::Global,
            _ if first.kind == Kind::Name
                && second.after_space
                && (second.kind == Kind::Name || second.is("*"))
                && self.is_type(&first.text) =>
            {
                Scope::Global
            }
            _ => return Ok(false),
        };
        if scope != Scope::Global {
            self.advance();
        }
        self.variables(scope).map(|()| true)
    }

    fn variables(&mut self, scope: Scope) -> Result<()> {
        // `self x;` declares an int.
        let base = match [";", ",", "["].iter().any(|end| self.is_at(1, end)) {
            true => Name {
                text: "int".into(),
                span: self.previous,
            },
            false => self.base_type()?,
        };
        loop {
            let ty = self.pointers_to(base.clone());
            let name = self.name()?.text;
            let variable = Variable { scope, name };
            if self.take("[") {
                while !self.tokens.is_empty() && !self.is("]") {
                    self.advance();
                }
                self.expect("]")?;
                self.program.arrays.insert(variable.clone());
            }
            self.program.declared.insert(variable, ty);
            if !self.take(",") {
                return self.expect(";");
            }
        }
    }

    fn inline(&mut self) -> Result<()> {
        self.advance();
        let ty = self.type_name()?;
        let name = self.name()?;
        if self.is("[") {
            return Err(Diagnostic::error(name.span, "An inline cannot have keys"));
        }
        self.expect("=")?;
        let size = self.size;
        self.deepest = 0;
        let mut value = self.expression()?;
        if value.as_number().is_none() && !matches!(*value.kind, tree::Kind::String(_)) {
            value = Node::new(tree::Kind::Cast(ty, value), name.span);
        }
        let inline = (value, self.deepest, self.size - size);
        self.program.inlines.insert(name.text, inline);
        self.expect(";")
    }

    /// Hands the text up to the next outer `;` to the C parser.
    fn c_declaration(&mut self) -> Result<()> {
        let (mut tokens, mut depth) = (Vec::new(), 0);
        let (start, end) = (
            self.tokens[0].span,
            if self.is("#pack") { ")" } else { ";" },
        );
        while tokens
            .last()
            .is_none_or(|last: &Token| depth > 0 || !last.is(end))
        {
            if self.tokens.is_empty() {
                return Err(self.unexpected("';'"));
            }
            let token = self.advance();
            depth += i32::from(token.is("{")) - i32::from(token.is("}"));
            tokens.push(token.clone());
        }
        let span = self.since(start);
        self.c.declare(tokens, span, self.host)
    }

    fn is_type(&self, name: &str) -> bool {
        let variable = Variable {
            scope: Scope::Global,
            name: name.into(),
        };
        name.ends_with("_t")
            || self.c.find_type(name).is_some()
            || !self.program.assigned.contains(&variable)
                && !name.contains(['$', '@'])
                && !crate::dtrace::lower::is_built_in(name)
                && self.host.find_type(name, None).is_some()
    }

    /// Whether a `(` and the name of a type come next.
    pub(super) fn is_at_type_in_parentheses(&self) -> bool {
        match self.tokens {
            [open, ..] if !open.is("(") => false,
            [_, first, ..] if is_type_keyword(first) => true,
            [_, first, rest @ ..] if first.kind == Kind::Name => {
                let stars = rest.iter().take_while(|token| token.is("*")).count();
                self.is_at(2 + stars, ")") && (stars > 0 || self.is_type(&first.text))
            }
            _ => false,
        }
    }

    pub(super) fn type_name(&mut self) -> Result<TypeName> {
        let base = self.base_type()?;
        Ok(self.pointers_to(base))
    }

    fn base_type(&mut self) -> Result<Name> {
        self.skip_qualifiers();
        let first = self.name()?;
        let mut text = first.text.to_string();
        if TAGS.contains(&&*text) {
            // A type may say which module it is from. The kernel's are all in one namespace.
            self.take("`");
            text = format!("{text} {}", self.name()?.text);
        } else if WORDS.contains(&&*text) {
            while self
                .tokens
                .first()
                .is_some_and(|next| is_among(next, &WORDS))
            {
                text = format!("{text} {}", self.advance().text);
            }
        }
        let span = self.since(first.span);
        if text.contains("float") && !text.contains(' ') || text.ends_with("double") {
            return Err(Diagnostic::error(
                span,
                "D has no floating-point arithmetic",
            ));
        }
        let text = text.into();
        Ok(Name { text, span })
    }

    fn pointers_to(&mut self, base: Name) -> TypeName {
        let mut pointers = 0;
        self.skip_qualifiers();
        while self.take("*") {
            pointers += 1;
            self.skip_qualifiers();
        }
        TypeName { base, pointers }
    }

    fn skip_qualifiers(&mut self) {
        while QUALIFIERS.iter().any(|word| self.take(word)) {}
    }
}
