//! D's built-in variables and functions. Most are macros of the library.

use super::Lowering;
use super::build::At;
use crate::diagnostic::{Diagnostic, did_you_mean};
use crate::dtrace::providers::{Argument, Family};
use crate::dtrace::tree::{Node, Scope, Variable};
use crate::dtrace::{Result, library};
use crate::syntax::ast::{Expr, ExprKind, Name, Operator};

const OWN_VARIABLES: [&str; 10] = [
    "args",
    "errno",
    "id",
    "probeprov",
    "probemod",
    "probefunc",
    "probename",
    "timestamp",
    "walltimestamp",
    "fds",
];

const ACTIONS: [&str; 19] = [
    "setopt",
    "trace",
    "tracemem",
    "print",
    "printf",
    "printa",
    "trunc",
    "normalize",
    "denormalize",
    "clear",
    "exit",
    "system",
    "speculate",
    "commit",
    "discard",
    "raise",
    "stop",
    "copyout",
    "copyoutstr",
];

const NO_ZONES: &str =
    "Linux has cgroups and namespaces instead. sonde's own language has cgroup and container.";

const MEANINGLESS_VARIABLES: [(&str, &str); 4] = [
    ("zonename zoneid jid jailname projid", NO_ZONES),
    ("epid", "Use id, or probefunc and probename."),
    ("ipl", "Linux has no interrupt priority levels."),
    ("chip pset lgrp", "Use cpu."),
];

const MEANINGLESS_FUNCTIONS: [(&str, &str); 6] = [
    (
        "panic breakpoint chill",
        "An eBPF program can neither stop nor stall the kernel.",
    ),
    (
        "alloca bcopy copyinto",
        "An eBPF program has no heap. Use copyin().",
    ),
    (
        "msgsize msgdsize ddi_pathname",
        "Linux has no STREAMS and no DDI.",
    ),
    (
        "mutex_type_adaptive mutex_type_spin",
        "Each kind of lock has a type of its own.",
    ),
    (
        "freopen ftruncate",
        "The output is fixed when sonde starts. Use -o.",
    ),
    ("zonename2id", NO_ZONES),
];

fn argument_number(name: &str) -> Option<i64> {
    name.strip_prefix("arg")
        .filter(|digit| digit.len() == 1)?
        .parse()
        .ok()
}

/// The library's macros that are variables, or functions.
fn provided(as_functions: bool) -> impl Iterator<Item = &'static str> {
    let macros = library::macros(if as_functions { "d_" } else { "v_" });
    macros.map(|(name, _)| name)
}

pub fn is_built_in(name: &str) -> bool {
    argument_number(name).is_some()
        || OWN_VARIABLES.contains(&name)
        || library::has_macro(&format!("v_{name}"))
}

pub fn is_action(name: &str) -> bool {
    ACTIONS.contains(&name)
}

pub fn clock(at: At) -> Expr {
    at.call("nsecs", [at.word("monotonic")])
}

fn meaningless(table: &[(&str, &str)], name: &str, shown: &str, at: At) -> Result<()> {
    match table
        .iter()
        .find(|(names, _)| names.split(' ').any(|own| own == name))
    {
        Some((_, why)) => Err(
            Diagnostic::error(at.0, format!("{shown} has no meaning on Linux"))
                .with_hint(why.to_string()),
        ),
        None => Ok(()),
    }
}

impl Lowering<'_> {
    /// A name that the program neither sets nor declares.
    pub(super) fn built_in(&mut self, variable: &Variable, at: At) -> Result<Expr> {
        let (name, probe) = (&*variable.name, &self.body.probe);
        if variable.scope != Scope::Global {
            return Err(self.unknown(variable, at));
        }
        if let Some(number) = argument_number(name) {
            return self.argument(number, at);
        }
        Ok(match name {
            "probeprov" => at.string(&*probe.provider),
            "probemod" => at.string(&*probe.module),
            "probename" => at.string(&*probe.name),
            "probefunc" => self.probe_function(at),
            "id" => at.call(
                "__d_id",
                [&probe.provider, &probe.module, &probe.name].map(|part| at.string(&**part)),
            ),
            "errno" if self.body.family == (Family::Syscall { at_return: true }) => {
                self.library(at, "syscall_errno", [])
            }
            "errno" => at.cast("int32", at.integer(0)),
            "timestamp" if self.body.is_timed.is_some() => {
                self.body.is_timed = Some(true);
                at.variable("timestamp")
            }
            "timestamp" => clock(at),
            "walltimestamp" => {
                let booted_at = at.integer(self.options.booted_at.as_nanos() as i64);
                at.cast(
                    "int64",
                    at.binary(at.word("nsecs"), Operator::Add, booted_at),
                )
            }
            "args" | "fds" => {
                return Err(Diagnostic::error(at.0, format!("{name} needs an index")));
            }
            _ if is_built_in(name) => self.library(at, &format!("v_{name}"), []),
            _ if self.script.c.define(name).is_some() => at.word(name),
            _ => {
                meaningless(&MEANINGLESS_VARIABLES, name, name, at)?;
                let own = self.script.c.find_enumerator(name);
                let found = own.or_else(|| self.host.find_enumerator(name));
                let variant = found
                    .and_then(|found| found.variants.iter().find(|(own, _)| own == name).cloned());
                at.integer(variant.ok_or_else(|| self.unknown(variable, at))?.1 as i64)
            }
        })
    }

    fn unknown(&self, variable: &Variable, at: At) -> Diagnostic {
        let own = self.program.assigned.iter().map(Variable::to_string);
        let known = own.chain(provided(false).chain(OWN_VARIABLES).map(String::from));
        let message =
            format!("failed to resolve {variable}: no clause sets it, and it is not built in");
        Diagnostic::error(at.0, message).with_hint(did_you_mean(&variable.to_string(), known))
    }

    pub(super) fn probe_function(&self, at: At) -> Expr {
        match self.body.family {
            Family::Syscall { .. } | Family::Code { .. } => at.word("func"),
            _ => at.string(""),
        }
    }

    pub(super) fn stable_argument(&self, number: i64) -> Option<&'static Argument> {
        match self.body.family {
            Family::Stable(probe, _) => probe.arguments.get(usize::try_from(number).ok()?),
            _ => None,
        }
    }

    /// `arg0` and the like, which are all `int64_t`.
    fn argument(&mut self, number: i64, at: At) -> Result<Expr> {
        let value = match (self.body.family, number) {
            (Family::Syscall { at_return: true }, 0 | 1) => self.library(at, "syscall_result", []),
            (
                Family::Code {
                    at_return: true, ..
                },
                1,
            ) => at.call("__d_result", []),
            (
                Family::Syscall { at_return: false }
                | Family::Code {
                    at_return: false, ..
                },
                _,
            ) => {
                return Ok(at.call("__d_argument", [at.integer(number)]));
            }
            (Family::Timer, 0) => self.library(at, "kernel_address", []),
            (Family::Timer, 1) => self.library(at, "user_address", []),
            _ => match self.stable_argument(number) {
                Some(Argument(_, text)) => {
                    let value = self.snippet(at, text)?;
                    self.library(at, "as_word", [value])
                }
                None => at.integer(0),
            },
        };
        Ok(at.cast("int64", value))
    }

    /// `args[index]`.
    pub(super) fn typed_argument(&mut self, index: &Node, at: At) -> Result<Expr> {
        let number = index.as_number().filter(|number| *number >= 0);
        let number = number.ok_or_else(|| {
            Diagnostic::error(index.span, "The index of args[] must be a constant")
        })?;
        Ok(match (self.body.family, number) {
            (
                Family::Code {
                    at_return: true, ..
                },
                1,
            ) => at.word("retval"),
            (
                Family::Syscall { at_return: true }
                | Family::Code {
                    at_return: true, ..
                },
                0 | 1,
            ) => self.argument(number, at)?,
            (
                Family::Syscall { at_return: false }
                | Family::Code {
                    at_return: false, ..
                },
                _,
            ) => at.call("__d_typed_argument", [at.integer(number)]),
            _ => {
                let Some(Argument(ty, text)) = self.stable_argument(number) else {
                    let message = format!("{} has no args[{number}]", self.body.probe);
                    return Err(Diagnostic::error(at.0, message));
                };
                let value = self.snippet(at, text)?;
                if *ty == "string" {
                    at.call("str", [value])
                } else {
                    value
                }
            }
        })
    }

    /// A call that gives a value.
    pub(super) fn function(&mut self, name: &Name, arguments: &[Node], at: At) -> Result<Expr> {
        let text = &*name.text;
        let mut values = self.values(arguments)?;
        let settings = &self.layout.settings;
        let stack = match text {
            "stack" => Some(("kstack", settings.kernel_frames)),
            "ustack" | "jstack" => Some(("ustack", settings.user_frames)),
            _ => None,
        };
        if let Some((function, frames)) = stack {
            let frames = frames.map(|frames| at.expr(ExprKind::Integer(frames)));
            return Ok(at.call(function, values.into_iter().next().or(frames)));
        }
        if text == "copyinstr"
            && self.body.family == (Family::Syscall { at_return: false })
            && let Some(number) = arguments
                .first()
                .and_then(Node::as_global)
                .and_then(argument_number)
        {
            values[0] = at.call("__d_path_argument", [at.integer(number)]);
        }
        let own = format!("d_{text}");
        let forms = library::macros(&own).filter(|(rest, _)| rest.is_empty());
        let written = |(_, parameters): (_, &'static str)| {
            Vec::from_iter(
                parameters
                    .split_terminator(", ")
                    .filter(|it| !library::is_state(it)),
            )
        };
        let forms: Vec<_> = forms.map(written).collect();
        if forms
            .iter()
            .any(|parameters| parameters.len() == values.len())
        {
            return Ok(self.library(at, &own, values));
        } else if !forms.is_empty() {
            let forms: Vec<_> = forms
                .iter()
                .map(|parameters| format!("{text}({})", parameters.join(", ")))
                .collect();
            let message = format!("{text}() cannot take {} arguments", values.len());
            return Err(Diagnostic::error(at.0, message)
                .with_hint(format!("It takes: {}", forms.join(" or "))));
        } else if self.script.c.define(text).is_some() {
            return Ok(at.call(text, values));
        }
        let at = At(name.span);
        meaningless(&MEANINGLESS_FUNCTIONS, text, &format!("{text}()"), at)?;
        let aggregating = super::aggregate::FUNCTIONS;
        Err(match text {
            _ if is_action(text) => {
                Diagnostic::error(at.0, format!("{text}() is an action, and has no value"))
            }
            _ if aggregating.contains(&text) => Diagnostic::error(
                at.0,
                format!("{text}() must be assigned to an aggregation, such as @"),
            ),
            _ => Diagnostic::error(at.0, format!("undefined function name: {text}")).with_hint(
                did_you_mean(
                    text,
                    provided(true)
                        .chain(ACTIONS)
                        .chain(["stack", "ustack"])
                        .chain(aggregating),
                ),
            ),
        })
    }
}
