//! D's operators, casts and members.

use super::Lowering;
use super::build::At;
use crate::diagnostic::{Diagnostic, did_you_mean};
use crate::dtrace::tree::{Kind, Node, TypeName};
use crate::dtrace::{Result, library};
use crate::syntax::ast::{self, Expr, ExprKind, Name, Operator, UnaryOperator};

/// The kernel keeps this much of a process's name.
const LONGEST_NAME: usize = 15;

/// Members that the library lacks, and why.
const MEANINGLESS: [(&str, &str); 4] = [
    (
        "cs_pid",
        "Linux does not record which process a connection belongs to.",
    ),
    (
        "pr_stype pr_wchan",
        "Linux does not record what a thread sleeps on. Use stack().",
    ),
    (
        "pr_zoneid cs_zoneid pr_projid pr_taskid pr_poolid",
        "Linux has cgroups instead.",
    ),
    (
        "cpu_pset cpu_chip cpu_lgrp cpu_info pr_bindpro pr_bindpset",
        "Linux has no processor sets.",
    ),
];

/// The translated type of this name.
pub fn translated_type(name: &str) -> Option<&'static str> {
    let mut types = library::macros("").filter_map(|(own, _)| Some(own.split_once("__")?.0));
    // `curthread` keeps its own members too.
    types.find(|own| *own == name && name != "kthread_t")
}

impl Lowering<'_> {
    pub(super) fn value(&mut self, node: &Node) -> Result<Expr> {
        let at = At(node.span);
        if let Some(place) = self.place(node)? {
            return self.read(&place);
        }
        Ok(match &*node.kind {
            Kind::Integer(number) => at.expr(ExprKind::Integer(*number)),
            Kind::String(text) => at.string(&**text),
            Kind::Variable(variable) => self.built_in(variable, at)?,
            Kind::Aggregation(name, _) => {
                let message =
                    format!("{name} can only be given an aggregating function, or be printed");
                return Err(Diagnostic::error(node.span, message));
            }
            Kind::KernelSymbol(name) => self.library(at, "kernel_variable", [at.string(&**name)]),
            Kind::Call(name, arguments) => self.function(name, arguments, at)?,
            Kind::Index(array, keys) => self.element(array, keys, at)?,
            Kind::Member(owner, name) => self.member(owner, name, at)?,
            Kind::Unary(operator, operand) => match (operator, &*operand.kind) {
                (UnaryOperator::AddressOf, Kind::KernelSymbol(name)) => {
                    at.call("kaddr", [at.string(&**name)])
                }
                _ => at.unary(*operator, self.value(operand)?),
            },
            Kind::Binary(operator, left, right) => self.binary(*operator, left, right, at)?,
            Kind::Step {
                target,
                operator,
                prefix,
            } => at.expr(ExprKind::Step {
                target: self.target(target)?.into(),
                operator: *operator,
                prefix: *prefix,
            }),
            Kind::Assign { target, .. } => {
                let assignment = self.effect(node)?;
                at.block(vec![assignment], Some(self.value(target)?))
            }
            Kind::Choice(condition, then, otherwise) => {
                let mut side = |own: &Node, other: &Node| match &*other.kind {
                    Kind::String(_) if own.is_zero() => Ok(at.string("")),
                    _ => self.value(own),
                };
                let (then, otherwise) = (side(then, otherwise)?, side(otherwise, then)?);
                at.choose(self.value(condition)?, then, Some(otherwise))
            }
            Kind::Sequence(first, second) => {
                at.block(vec![self.effect(first)?], Some(self.value(second)?))
            }
            Kind::Cast(ty, operand) => {
                let operand = self.value(operand)?;
                self.cast(ty, operand, at)
            }
            Kind::SizeOf(operand) => at.expr(ExprKind::SizeOf(self.value(operand)?.into())),
            Kind::SizeOfType(ty) => at.expr(ExprKind::SizeOf(subject(ty).into())),
            Kind::OffsetOf(ty, member) => {
                at.expr(ExprKind::OffsetOf(subject(ty).into(), vec![member.clone()]))
            }
        })
    }

    pub(super) fn values(&mut self, nodes: &[Node]) -> Result<Vec<Expr>> {
        nodes.iter().map(|node| self.value(node)).collect()
    }

    pub(super) fn cast(&mut self, ty: &TypeName, operand: Expr, at: At) -> Expr {
        match (&*ty.base.text, ty.pointers) {
            ("string", 0) => self.library(at, "d_stringof", [operand]),
            (name, _) if translated_type(name).is_some() => operand,
            _ => at.expr(ExprKind::Cast(type_name(ty), operand.into())),
        }
    }

    fn binary(&mut self, operator: Operator, left: &Node, right: &Node, at: At) -> Result<Expr> {
        let not = |operand| at.unary(UnaryOperator::Not, operand);
        if !matches!(operator, Operator::Equal | Operator::NotEqual) {
            let is_text = |side: &Node| matches!(*side.kind, Kind::String(_));
            let sides = [self.value(left)?, self.value(right)?];
            if operator.compares() && (is_text(left) || is_text(right)) {
                return Ok(at.binary(self.library(at, "d_strcmp", sides), operator, at.integer(0)));
            }
            let [left, right] = sides;
            return Ok(at.binary(left, operator, right));
        }
        let is_literal = |side: &Node| side.is_zero() || matches!(*side.kind, Kind::String(_));
        let (subject, other) = if is_literal(left) {
            (right, left)
        } else {
            (left, right)
        };
        let value = self.value(subject)?;
        let equal = match &*other.kind {
            // A string that is not set equals NULL.
            Kind::Integer(0) => not(value),
            Kind::String(text) if is_process_name(subject) => at.binary(
                value,
                Operator::Equal,
                at.string(&text[..text.len().min(LONGEST_NAME)]),
            ),
            Kind::String(text) if is_address(text) => {
                self.library(at, "is_address", [value, at.string(&**text)])
            }
            _ => return Ok(at.binary(value, operator, self.value(other)?)),
        };
        Ok(if operator == Operator::Equal {
            equal
        } else {
            not(equal)
        })
    }

    fn element(&mut self, array: &Node, keys: &[Node], at: At) -> Result<Expr> {
        let [index] = keys else {
            return Err(Diagnostic::error(
                at.0,
                "This is not an associative array, so it takes one index",
            ));
        };
        let table = array.as_global().map(|name| format!("table_{name}"));
        match table.filter(|table| library::has_macro(table)) {
            _ if array.as_global() == Some("args") => self.typed_argument(index, at),
            Some(table) => {
                let index = self.value(index)?;
                Ok(self.library(at, &table, [index]))
            }
            None => Ok(at.expr(ExprKind::Index(
                self.value(array)?.into(),
                self.value(index)?.into(),
            ))),
        }
    }

    /// The type, if `node` is a kernel object that stands for one of DTrace's stable structs.
    pub(super) fn translation(&self, node: &Node) -> Option<&'static str> {
        match &*node.kind {
            Kind::Variable(variable) => {
                self.translated
                    .get(variable)
                    .copied()
                    .or(match node.as_global()? {
                        "curpsinfo" => Some("psinfo_t"),
                        "curlwpsinfo" => Some("lwpsinfo_t"),
                        "curcpu" => Some("cpuinfo_t"),
                        _ => None,
                    })
            }
            Kind::Index(array, keys) => match array.as_global() {
                Some("fds") => Some("fileinfo_t"),
                Some("args") => {
                    translated_type(self.stable_argument(keys.first()?.as_number()?)?.0)
                }
                _ => self.translation(array),
            },
            Kind::Cast(ty, operand) => self.translation(operand).or(translated_type(&ty.base.text)),
            Kind::Unary(UnaryOperator::Dereference, inner)
            | Kind::Choice(_, inner, _)
            | Kind::Sequence(_, inner) => self.translation(inner),
            _ => None,
        }
    }

    fn member(&mut self, mut owner: &Node, name: &Name, at: At) -> Result<Expr> {
        let is_foreign = owner.as_global() == Some("curthread")
            && matches!(name.text.split_once('_'), Some(("t" | "td", _)));
        if is_foreign && !library::has_macro(&format!("kthread_t__{}", name.text)) {
            let error =
                Diagnostic::error(name.span, format!("{} has no meaning on Linux", name.text));
            return Err(error.with_hint(
                "curthread is a struct task_struct: see sonde -lv 'struct task_struct'.".to_owned(),
            ));
        }
        let Some(ty) = self
            .translation(owner)
            .or(is_foreign.then_some("kthread_t"))
        else {
            return Ok(at.expr(ExprKind::Field(self.value(owner)?.into(), name.clone())));
        };
        if let Kind::Unary(UnaryOperator::Dereference, pointer) = &*owner.kind {
            owner = pointer;
        }
        let (prefix, member) = (format!("{ty}__"), &*name.text);
        if library::has_macro(&format!("{prefix}{member}")) {
            let owner = self.value(owner)?;
            return Ok(self.library(at, &format!("{prefix}{member}"), [owner]));
        }
        let is_named = |(names, _): &&(&str, &str)| names.split(' ').any(|own| own == member);
        if let Some((_, why)) = MEANINGLESS.iter().find(is_named) {
            let error = Diagnostic::error(name.span, format!("{member} has no meaning on Linux"));
            return Err(error.with_hint(why.to_string()));
        }
        let members: Vec<_> = library::macros(&prefix).map(|(own, _)| own).collect();
        let hint =
            did_you_mean(member, &members).unwrap_or(format!("It has: {}.", members.join(", ")));
        let message = format!(
            "{member} is not a member of {} on Linux",
            ty.trim_start_matches("bio_")
        );
        Err(Diagnostic::error(name.span, message).with_hint(hint))
    }
}

fn is_process_name(node: &Node) -> bool {
    node.as_global() == Some("execname")
        || matches!(&*node.kind, Kind::Member(_, name) if &*name.text == "pr_fname")
}

fn is_address(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| text.parse::<std::net::IpAddr>().is_ok())
}

fn type_name(ty: &TypeName) -> Box<ast::TypeName> {
    At(ty.base.span).type_name(ty.base.clone(), ty.pointers)
}

fn subject(ty: &TypeName) -> Expr {
    At(ty.base.span).expr(ExprKind::Type(type_name(ty)))
}
