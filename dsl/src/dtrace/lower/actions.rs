//! Statements. What a run of them prints is sent as one event, so that lines never mix.

use super::aggregate::{Update, view};
use super::build::At;
use super::{Lowering, names};
use crate::diagnostic::Diagnostic;
use crate::dtrace::layout::{Field, Format, Record, Step};
use crate::dtrace::tree::{Kind, Node, Statement};
use crate::dtrace::{Result, Settings};
use crate::syntax::ast::{Expr, ExprKind, Name};

/// A call to an action.
struct Action<'n> {
    name: &'n str,
    arguments: &'n [Node],
    at: At,
}

impl Action<'_> {
    fn refuse(&self, why: &str) -> Diagnostic {
        Diagnostic::error(self.at.0, format!("{}() {why}", self.name))
    }

    fn option(&self) -> Result<Step> {
        let text = |node: &Node| match &*node.kind {
            Kind::String(text) => Ok(String::from_utf8_lossy(text).into_owned()),
            _ => Err(self.refuse("needs string constants")),
        };
        let option = self
            .arguments
            .iter()
            .map(text)
            .collect::<Result<Vec<_>>>()?
            .join("=");
        Settings::default()
            .set(&option)
            .map_err(|why| Diagnostic::error(self.at.0, why))?;
        match option.starts_with("aggsort") {
            true => Ok(Step::SetOption(option)),
            false => {
                Err(self.refuse("can change only the order of rows. Use -x for other options."))
            }
        }
    }

    fn format(&self) -> Result<Option<Format>> {
        let Some(Node { kind, span }) = self.arguments.first() else {
            return Ok(None);
        };
        let Kind::String(text) = &**kind else {
            return Ok(None);
        };
        let format = Format::parse(text).map_err(|why| Diagnostic::error(*span, why));
        format.map(Some)
    }
}

impl Lowering<'_> {
    pub(super) fn statements(&mut self, statements: &[Statement], at: At) -> Result<Vec<Expr>> {
        let (mut code, mut exit) = (Vec::new(), None);
        for statement in statements {
            match statement {
                Statement::If(condition, then, otherwise) => {
                    self.send(&mut code, at);
                    let condition = self.value(condition)?;
                    let then = at.block(self.statements(then, at)?, None);
                    let otherwise = at.block(self.statements(otherwise, at)?, None);
                    code.push(at.choose(condition, then, Some(otherwise)));
                }
                Statement::Expression(node) => match &*node.kind {
                    // The rest of the clause still runs.
                    Kind::Call(name, status) if &*name.text == "exit" && status.len() <= 1 => {
                        let status = self.values(status)?.pop().unwrap_or(at.integer(0));
                        exit = Some(At(node.span).call("exit", [self.keep(status, &mut code)]));
                        self.body.record.get_or_insert_default();
                    }
                    _ => self.statement(node, &mut code)?,
                },
            }
        }
        self.send(&mut code, at);
        code.extend(exit);
        Ok(code)
    }

    fn statement(&mut self, node: &Node, code: &mut Vec<Expr>) -> Result<()> {
        if let Some(update) = Update::of(node)? {
            code.push(self.update(&update)?);
            return Ok(());
        }
        match &*node.kind {
            Kind::Call(Name { text, .. }, arguments) if names::is_action(text) => {
                let action = Action {
                    name: text,
                    at: At(node.span),
                    arguments,
                };
                self.action(&action, code)?;
            }
            Kind::Assign { .. } | Kind::Step { .. } => code.push(self.effect(node)?),
            Kind::Sequence(first, second) => {
                self.statement(first, code)?;
                self.statement(second, code)?;
            }
            // Any other expression is traced, which is how `stack()` prints.
            _ => {
                let value = self.value(node)?;
                self.add_step(Step::Trace(view(node)), vec![value], code);
            }
        }
        Ok(())
    }

    fn action(&mut self, action: &Action, code: &mut Vec<Expr>) -> Result<()> {
        let Action {
            name,
            arguments,
            at,
        } = *action;
        let (step, values) = match (name, arguments) {
            ("trace" | "print", [value]) => (Step::Trace(view(value)), self.values(arguments)?),
            ("tracemem", [_, _] | [_, _, _]) => {
                let values = self.values(arguments)?;
                (
                    Step::Trace(Default::default()),
                    vec![self.library(at, "traced_memory", values)],
                )
            }
            ("printf", [_, ..]) => self.printf(action)?,
            ("printa", [_, ..]) => (self.printa(action)?, Vec::new()),
            ("setopt", [_] | [_, _]) => (action.option()?, Vec::new()),
            ("clear", [map]) => (Step::Clear(self.aggregation(map)?), Vec::new()),
            ("trunc", [map]) => (Step::Truncate(self.aggregation(map)?), vec![at.integer(0)]),
            ("trunc", [map, rows]) => (
                Step::Truncate(self.aggregation(map)?),
                vec![self.number(rows)?],
            ),
            ("normalize", [map, by]) => (
                Step::Normalize(self.aggregation(map)?),
                vec![self.number(by)?],
            ),
            ("denormalize", [map]) => {
                (Step::Normalize(self.aggregation(map)?), vec![at.integer(1)])
            }
            ("speculate" | "commit" | "discard", [id]) => {
                self.send(code, at);
                code.push(at.call(name, [self.number(id)?]));
                return Ok(());
            }
            ("system", [_, ..])
            | ("raise", [_])
            | ("stop", [])
            | ("copyout" | "copyoutstr", [_, _, _]) => {
                if !self.layout.settings.destructive {
                    let hint = "Allow it with -w, or with #pragma D option destructive.".to_owned();
                    return Err(action.refuse("is a destructive action").with_hint(hint));
                }
                let values = self.values(arguments)?;
                if name == "system" {
                    self.send(code, at);
                    code.push(at.call(name, values));
                } else {
                    code.push(self.library(at, &format!("action_{name}"), values));
                }
                return Ok(());
            }
            _ => return Err(action.refuse(&format!("cannot take {} arguments", arguments.len()))),
        };
        self.add_step(step, values, code);
        Ok(())
    }

    fn number(&mut self, node: &Node) -> Result<Expr> {
        Ok(At(node.span).cast("int64", self.value(node)?))
    }

    fn printf(&mut self, action: &Action) -> Result<(Step, Vec<Expr>)> {
        let format = action
            .format()?
            .ok_or_else(|| action.refuse("needs a string constant as its format"))?;
        let stars = |field: &Field| field.stars.iter().filter(|&&star| star).count();
        let (expected, given) = (
            format.fields().map(|field| 1 + stars(field)).sum::<usize>(),
            &action.arguments[1..],
        );
        if format.fields().any(|field| field.is_total) {
            return Err(action.refuse("cannot print an aggregation. Use printa()."));
        } else if expected != given.len() {
            return Err(action.refuse(&format!(
                "needs {expected} values for this format, and has {}",
                given.len()
            )));
        }
        let (mut given, mut values) = (given.iter(), Vec::new());
        for field in format.fields() {
            for star in given.by_ref().take(stars(field)) {
                values.push(self.number(star)?);
            }
            for node in given.by_ref().take(1) {
                let conversion = match field.letter {
                    _ if field.takes_number() => "as_number",
                    b'a' => "d_sym",
                    b'A' => "d_uaddr",
                    _ => "as_text",
                };
                let value = self.value(node)?;
                values.push(self.library(At(node.span), conversion, [value]));
            }
        }
        Ok((Step::Printf(format), values))
    }

    fn printa(&mut self, action: &Action) -> Result<Step> {
        let format = action.format()?;
        let named = action.arguments[format.is_some().into()..].iter();
        let columns = named
            .map(|node| self.aggregation(node))
            .collect::<Result<Vec<_>>>()?;
        let mut keys = columns
            .iter()
            .map(|&index| self.layout.aggregations[index].views.len());
        let first = keys
            .next()
            .ok_or_else(|| action.refuse("needs an aggregation"))?;
        let fields = || format.iter().flat_map(Format::fields);
        if keys.any(|count| count != first) {
            Err(action.refuse("needs aggregations that have the same keys"))
        } else if fields().filter(|field| !field.is_total).count() > first {
            Err(action.refuse(&format!(
                "has more conversions than the {first} keys. Write %@d for the value."
            )))
        } else if columns.len() > 1
            && fields().filter(|field| field.is_total).count() > columns.len()
        {
            Err(action.refuse("has more conversions with @ than aggregations"))
        } else if fields().any(|field| field.stars.contains(&true)) {
            Err(action.refuse("cannot take a width from an argument"))
        } else {
            Ok(Step::Printa(format, columns))
        }
    }

    /// Evaluates `value` now, and gives an expression for what it was.
    fn keep(&mut self, value: Expr, code: &mut Vec<Expr>) -> Expr {
        self.body.temporaries += 1;
        let (at, name) = (At(value.span), format!("${}", self.body.temporaries));
        code.push(at.declare(&name, Some(value)));
        at.variable(&name)
    }

    fn add_step(&mut self, step: Step, values: Vec<Expr>, code: &mut Vec<Expr>) {
        let values: Vec<_> = values
            .into_iter()
            .map(|value| self.keep(value, code))
            .collect();
        let record = self.body.record.get_or_insert_default();
        record.0.push(step);
        record.1.extend(values);
    }

    /// Sends the steps so far, after the rows of each aggregation that they need. One that is
    /// ever cut or cleared is moved out of the kernel, so that no update is lost in between.
    fn send(&mut self, code: &mut Vec<Expr>, at: At) {
        let Some((steps, values)) = self.body.record.take() else {
            return;
        };
        let needed = steps.iter().flat_map(|step| match step {
            Step::Printa(_, columns) => &columns[..],
            Step::Truncate(index) | Step::Clear(index) => std::slice::from_ref(index),
            _ => &[],
        });
        for index in needed.collect::<std::collections::BTreeSet<_>>() {
            let name = &*self.layout.aggregations[*index].name;
            code.push(at.call("print", [at.map(name, Vec::new())]));
            if self.emptied.contains(name) {
                code.push(at.call("clear", [at.map(name, Vec::new())]));
            }
        }
        let (cpu, function) = match self.layout.settings.quiet {
            true => (at.integer(0), at.string("")),
            false if self.layout.settings.flow_indent => (
                self.library(at, "thread_and_cpu", []),
                self.probe_function(at),
            ),
            false => (at.word("cpu"), self.probe_function(at)),
        };
        let head = [at.integer(self.layout.records.len() as i64), cpu, function];
        let tuple = ExprKind::Tuple(head.into_iter().chain(values).collect());
        code.push(at.call("print", [at.expr(tuple)]));
        let probe = self.body.probe.clone();
        self.layout.records.push(Record { probe, steps });
    }
}
