//! Names and calls: macro parameters, the script's macros, builtins, the standard library,
//! `#define`s and enum variants, looked up in that order.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::value::Value;
use super::{Checker, Result, Stop};
use crate::builtins::{self, Call};
use crate::ir::{MapId, SiteId, Word};
use crate::script::Macros;
use crate::source::{Source, Span};
use crate::syntax::ast::{Expr, ExprKind, Macro, Name};
use crate::types::Type;

/// Macro calls inside one another.
const MOST_FRAMES: usize = 200;

/// The names in scope in one probe, or in one expansion of a macro.
#[derive(Default)]
pub struct Frame {
    /// The call that made it; `None` for the probe's own.
    pub call: Option<SiteId>,
    /// The library's macros never see the script's.
    is_library: bool,
    /// The function whose body this is. Unlike a macro, it sees the script's maps.
    pub function: Option<Rc<Macro>>,
    expressions: Vec<(Rc<str>, Rc<Expr>)>,
    /// The frame in which `expressions` are evaluated.
    caller: usize,
    maps: Vec<(Rc<str>, MapId)>,
    /// `None` once a variable's scope has ended.
    pub variables: HashMap<Rc<str>, Option<usize>>,
    /// The variables that each open block declared.
    pub scopes: Vec<Vec<Rc<str>>>,
    /// Variables from `let` or a loop, which never outlive their block.
    pub declared: HashSet<Rc<str>>,
}

impl Frame {
    pub fn of_function(definition: &Rc<Macro>, call: SiteId) -> Self {
        Self {
            call: Some(call),
            function: Some(definition.clone()),
            ..Self::default()
        }
    }

    pub fn map(&self, name: &str) -> Option<MapId> {
        self.maps
            .iter()
            .find(|(own, _)| &**own == name)
            .map(|(_, map)| *map)
    }
}

impl Checker<'_> {
    /// Runs `check` on the argument of the macro parameter `name`, in its caller's frame.
    pub(super) fn with_argument<T>(
        &mut self,
        name: &str,
        check: impl FnOnce(&mut Self, &Expr) -> T,
    ) -> Option<T> {
        let Frame {
            expressions,
            caller,
            ..
        } = &self.frames[self.frame];
        let argument = expressions
            .iter()
            .find(|(own, _)| &**own == name)?
            .1
            .clone();
        let own = std::mem::replace(&mut self.frame, *caller);
        let result = self.at(argument.span, |this| check(this, &argument));
        self.frame = own;
        Some(result)
    }

    /// Runs `check` on `expr`, or on what it stands for if it is a macro's parameter.
    pub fn through_parameters<T>(&mut self, expr: &Expr, check: fn(&mut Self, &Expr) -> T) -> T {
        let inner = expr.as_name().and_then(|name| {
            self.with_argument(&name.text, |this, argument| {
                this.through_parameters(argument, check)
            })
        });
        inner.unwrap_or_else(|| check(self, expr))
    }

    /// The word, if `expr` is a bare name such as the `perf` of `kstack(perf)`.
    pub fn as_keyword(&mut self, expr: &Expr) -> Option<Rc<str>> {
        self.through_parameters(expr, |_, expr| expr.as_name().map(|name| name.text.clone()))
    }

    pub(super) fn call(
        &mut self,
        name: &Name,
        written: Option<&[Rc<Expr>]>,
        wanted: bool,
    ) -> Result<Value> {
        let is_bare = written.is_none();
        if is_bare
            && let Some(value) = self.with_argument(&name.text, |this, argument| {
                this.expression(argument, wanted)
            })
        {
            return value;
        }
        let arguments = written.unwrap_or_default();
        let script = self.script;
        let own = if self.frames[self.frame].is_library {
            &[]
        } else {
            script.macros.named(&name.text)
        };
        if let Some(definition) = overload(own, arguments) {
            return match &definition.signature {
                Some(signature) => self.call_function(definition, signature, arguments),
                None => self.expand(definition, arguments, false, wanted),
            };
        }

        let plain = name.text.strip_prefix("__builtin_").unwrap_or(&name.text);
        let is_taken = builtins::is_extension(&name.text) && self.is_defined_in_c(&name.text);
        if let Some(builtin) = builtins::find(plain).filter(|_| !is_taken) {
            return builtin.lower(
                self,
                &Call {
                    name: plain,
                    arguments,
                    wanted,
                },
            );
        }
        let file = builtins::library_file(plain).filter(|_| !is_taken);
        let library = file.map(|file| self.library(file)).transpose()?;
        let provided = library
            .as_ref()
            .map_or(&[][..], |library| library.named(plain));
        if let Some(definition) = overload(provided, arguments) {
            return self.expand(definition, arguments, true, wanted);
        }
        if let Some(definition) = self
            .define(&name.text)?
            .filter(|define| define.parameters.len() == arguments.len())
        {
            return self.expand(&definition, arguments, false, wanted);
        }
        if is_bare && let Some(value) = self.enumerator(&name.text) {
            return Ok(value);
        }
        Err(self.unknown(name, is_bare, own.iter().chain(provided)))
    }

    fn is_defined_in_c(&self, name: &str) -> bool {
        let c = &self.script.c;
        !self.frames[self.frame].is_library
            && (c.define(name).is_some() || c.find_enumerator(name).is_some())
    }

    /// Whether the script gives a bare name a meaning of its own.
    pub fn is_defined(&self, name: &str) -> bool {
        let frame = &self.frames[self.frame];
        frame.expressions.iter().any(|(own, _)| &**own == name)
            || (!frame.is_library && overload(self.script.macros.named(name), &[]).is_some())
            || self.is_defined_in_c(name)
    }

    /// Calls a builtin or the library, whatever the script defines.
    pub fn call_provided(&mut self, name: &str, arguments: &[Rc<Expr>]) -> Result<Value> {
        let name = self.name(&format!("__builtin_{name}"));
        self.call(&name, Some(arguments), true)
    }

    /// A name as if it stood at the expression being checked.
    pub fn name(&self, text: &str) -> Name {
        Name {
            text: text.into(),
            span: self.code.position.span,
        }
    }

    /// An argument for [`Checker::call_provided`].
    pub fn argument(&self, kind: ExprKind) -> Rc<Expr> {
        let span = self.code.position.span;
        Rc::new(Expr { kind, span })
    }

    fn unknown<'m>(
        &self,
        name: &Name,
        is_bare: bool,
        overloads: impl Iterator<Item = &'m Rc<Macro>>,
    ) -> Stop {
        let text = &name.text;
        let forms = overloads.map(|definition| {
            let parameters: Vec<_> = definition
                .parameters
                .iter()
                .map(|each| &*each.text)
                .collect();
            format!("{text}({})", parameters.join(", "))
        });
        let forms: Vec<_> = forms.collect();
        if !forms.is_empty() {
            let hint = format!(
                "It takes: {}. A $ parameter needs a variable, and an @ parameter a map.",
                forms.join(" or ")
            );
            return self
                .error(format!(
                    "Call to {text}() has the wrong number or kind of arguments"
                ))
                .with_hint(hint);
        }
        let known = builtins::names()
            .map(|name| -> &str { name })
            .chain(self.script.macros.names());
        let hint = self.suggest(text, known);
        let message = if is_bare {
            format!("Unknown identifier: '{text}'")
        } else {
            format!("Unknown function: '{text}'")
        };
        self.error_at(name.span, message).with_hint(hint)
    }

    fn expand(
        &mut self,
        definition: &Macro,
        arguments: &[Rc<Expr>],
        is_library: bool,
        wanted: bool,
    ) -> Result<Value> {
        let mut frame = Frame {
            call: Some(self.code.site()),
            is_library,
            caller: self.frame,
            ..Frame::default()
        };
        for (parameter, argument) in definition.parameters.iter().zip(arguments) {
            let own = parameter.text.clone();
            match (parameter.sigil(), &argument.kind) {
                (Some('$'), ExprKind::Variable(name)) => {
                    let variable = self.at(argument.span, |this| this.variable(name))?;
                    frame.variables.insert(own, Some(variable));
                }
                (Some('@'), ExprKind::Map { name, .. }) => {
                    frame.maps.push((own, self.mention_map(name)?))
                }
                _ => frame.expressions.push((own, argument.clone())),
            }
        }
        self.in_frame(frame, &definition.name, |this| {
            this.expression(&definition.body, wanted)
        })
    }

    /// Checks the body of the macro or function `name`.
    pub(super) fn in_frame(
        &mut self,
        frame: Frame,
        name: &Name,
        check: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<Value> {
        if self.frames.len() > MOST_FRAMES {
            let name = &name.text;
            return Err(self.fatal(format!(
                "Recursive macro call detected: {name} is over {MOST_FRAMES} calls deep"
            )));
        }
        let caller = std::mem::replace(&mut self.frame, self.frames.len());
        self.frames.push(frame);
        self.declare_hoisted();
        let value = check(self);
        self.frames.pop();
        self.frame = caller;
        value
    }

    fn library(&mut self, (name, text): (&'static str, &str)) -> Result<Rc<Macros>> {
        if !self.library.contains_key(name) {
            let macros = builtins::parse_library(name, text, &mut self.sources)
                .map_err(|error| Stop::Fatal(error.into()))?;
            self.library.insert(name, Rc::new(macros));
        }
        Ok(self.library[name].clone())
    }

    /// A `#define` is a macro whose body is one expression.
    fn define(&mut self, name: &Rc<str>) -> Result<Option<Rc<Macro>>> {
        if let Some(known) = self.defines.get(name) {
            return Ok(known.clone());
        }
        // `#define X X` marks an enum variant as present.
        let define = self
            .script
            .c
            .define(name)
            .filter(|define| define.body != **name);
        let parsed = define.map(|define| {
            let file = self
                .sources
                .add(Source::new(format!("#define {name}"), &define.body));
            let parameters = define.parameters.unwrap_or_default();
            let is_type = |word: &str| {
                !parameters.iter().any(|own| own == word)
                    && super::is_type(word, &self.script.c, self.host)
            };
            let body =
                crate::syntax::parse_expression(file, &define.body, &is_type).map_err(|_| {
                    self.error(format!(
                        "{name} does not expand to an expression: {}",
                        define.body
                    ))
                })?;
            let named = |text: &str| Name {
                text: text.into(),
                span: Span::new(file, 0, 0),
            };
            let parameters = parameters.iter().map(|each| named(each)).collect();
            Ok(Rc::new(Macro {
                name: named(name),
                parameters,
                signature: None,
                body,
            }))
        });
        let parsed = parsed.transpose()?;
        self.defines.insert(name.clone(), parsed.clone());
        Ok(parsed)
    }

    fn enumerator(&self, name: &str) -> Option<Value> {
        let definition = self
            .script
            .c
            .find_enumerator(name)
            .or_else(|| self.host.find_enumerator(name))?;
        let (_, value) = definition.variants.iter().find(|(own, _)| own == name)?;
        let word = Word::Imm(*value);
        Some(Value::word(Type::Enum(definition), word))
    }
}

/// The overload that takes these arguments. One that names a variable or a map beats one that
/// takes any expression.
fn overload<'m>(overloads: &'m [Rc<Macro>], arguments: &[Rc<Expr>]) -> Option<&'m Rc<Macro>> {
    let accepts = |(parameter, argument): (&Name, &Rc<Expr>)| {
        matches!(
            (parameter.sigil(), &argument.kind),
            (None, _)
                | (Some('$'), ExprKind::Variable(_))
                | (Some('@'), ExprKind::Map { key: None, .. })
        )
    };
    let fitting = overloads.iter().filter(|definition| {
        definition.parameters.len() == arguments.len()
            && (definition.signature.is_some()
                || definition.parameters.iter().zip(arguments).all(accepts))
    });
    fitting.min_by_key(|definition| {
        definition
            .parameters
            .iter()
            .filter(|each| each.sigil().is_none() || definition.signature.is_some())
            .count()
    })
}
