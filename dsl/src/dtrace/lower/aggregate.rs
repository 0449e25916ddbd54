//! Aggregations. Each is a map, and a distribution is a sum with its bucket as the last key.

use super::Lowering;
use super::build::At;
use crate::diagnostic::{Diagnostic, did_you_mean};
use crate::dtrace::Result;
use crate::dtrace::layout::{Aggregation, Fold, Scale, View};
use crate::dtrace::tree::{Kind, Node, Statement};
use crate::syntax::ast::{Expr, Name, Operator};

pub const FUNCTIONS: [&str; 9] = [
    "count",
    "sum",
    "min",
    "max",
    "avg",
    "stddev",
    "quantize",
    "lquantize",
    "llquantize",
];

const MOST_BUCKETS: i64 = 65_535;

/// `@name[keys] = function(arguments)`.
pub struct Update<'n> {
    name: &'n str,
    keys: &'n [Node],
    function: &'n Name,
    arguments: &'n [Node],
    at: At,
}

/// Buckets of one width.
#[derive(Clone, Copy)]
struct Run {
    start: i64,
    width: i64,
    count: i64,
}

pub fn view(node: &Node) -> View {
    match &*node.kind {
        Kind::Call(name, _) if matches!(&*name.text, "func" | "sym" | "ufunc" | "usym") => {
            View::Function
        }
        Kind::Call(name, _) if matches!(&*name.text, "mod" | "umod") => View::Module,
        _ => View::Whole,
    }
}

impl<'n> Update<'n> {
    pub fn of(node: &'n Node) -> Result<Option<Self>> {
        let Kind::Assign {
            target,
            operator,
            value,
        } = &*node.kind
        else {
            return Ok(None);
        };
        let Kind::Aggregation(name, keys) = &*target.kind else {
            return Ok(None);
        };
        match &*value.kind {
            Kind::Call(function, arguments)
                if operator.is_none() && FUNCTIONS.contains(&&*function.text) =>
            {
                let at = At(node.span);
                Ok(Some(Self {
                    name,
                    keys,
                    function,
                    arguments,
                    at,
                }))
            }
            other => {
                let near = if let Kind::Call(function, _) = other {
                    did_you_mean(&function.text, FUNCTIONS)
                } else {
                    None
                };
                let message = format!("{name} must be assigned an aggregating function");
                let hint = near.unwrap_or(format!("They are: {}.", FUNCTIONS.join(", ")));
                Err(Diagnostic::error(value.span, message).with_hint(hint))
            }
        }
    }

    fn refuse(&self, why: &str) -> Diagnostic {
        Diagnostic::error(self.at.0, format!("{}() {why}", self.function.text))
    }

    /// What it keeps, and which argument would be its weight.
    fn fold(&self) -> Result<(Fold, usize)> {
        let edges = |runs: Vec<Run>| {
            let starts = runs
                .iter()
                .flat_map(|run| (0..run.count).map(|index| run.start + index * run.width));
            let end = runs.last().map(|run| run.end());
            Fold::Distribution(Scale::Edges(starts.chain(end).collect()))
        };
        Ok(match (&*self.function.text, self.arguments.len()) {
            ("count", 0) => (Fold::Count, 0),
            ("sum", 1) => (Fold::Sum, 0),
            ("min", 1) => (Fold::Min, 0),
            ("max", 1) => (Fold::Max, 0),
            ("avg", 1) => (Fold::Average, 0),
            ("stddev", 1) => (Fold::Deviation, 0),
            ("quantize", 1..=2) => (Fold::Distribution(Scale::Powers), 1),
            ("lquantize", 3..=5) => (edges(self.runs()?), 4),
            ("llquantize", 5..=6) => (edges(self.runs()?), 5),
            (_, count) => return Err(self.refuse(&format!("cannot take {count} arguments"))),
        })
    }

    fn constant(&self, index: usize) -> Result<i64> {
        let argument = self.arguments.get(index);
        argument.map_or(Ok(1), |argument| {
            let message = format!(
                "This argument of {}() must be a constant",
                self.function.text
            );
            argument
                .as_number()
                .ok_or_else(|| Diagnostic::error(argument.span, message))
        })
    }

    fn runs(&self) -> Result<Vec<Run>> {
        let too_many = || self.refuse(&format!("can have at most {MOST_BUCKETS} buckets"));
        let mut runs = Vec::new();
        if &*self.function.text == "lquantize" {
            let (start, end, width) = (self.constant(1)?, self.constant(2)?, self.constant(3)?);
            let range = end
                .checked_sub(start)
                .filter(|range| (1..=*range).contains(&width));
            let range = range
                .ok_or_else(|| self.refuse("needs a step above 0 that fits between its bounds"))?;
            runs.push(Run {
                start,
                width,
                count: range / width,
            });
        } else {
            let (factor, steps) = (self.constant(1)?, self.constant(4)?);
            let (low, high) = (self.constant(2)?, self.constant(3)?);
            if factor < 2 || !(0..=high).contains(&low) || steps < factor || steps % factor != 0 {
                return Err(self.refuse("needs a factor above 1, magnitudes in order, and steps that the factor divides"));
            }
            for magnitude in low..=high {
                let power = |exponent: i64| factor.checked_pow(exponent.try_into().ok()?);
                let (start, end) = power(magnitude)
                    .zip(power(magnitude.saturating_add(1)))
                    .ok_or_else(|| self.refuse("reaches past 64 bits"))?;
                let width = end / steps.min(end);
                if (end - start) % width != 0 {
                    return Err(self.refuse("needs steps that divide each power of the factor"));
                }
                runs.push(Run {
                    start,
                    width,
                    count: (end - start) / width,
                });
            }
        }
        let count = runs
            .iter()
            .fold(0, |count, run| run.count.saturating_add(count));
        if count > MOST_BUCKETS {
            Err(too_many())
        } else {
            Ok(runs)
        }
    }
}

impl Run {
    fn end(self) -> i64 {
        self.start + self.width * self.count
    }
}

impl Lowering<'_> {
    /// An action may name an aggregation before any clause has updated it.
    pub(super) fn find_aggregations(&mut self) -> Result<()> {
        let mut clauses = self.program.clauses.iter();
        clauses.try_for_each(|clause| self.find_in(&clause.statements))
    }

    fn find_in(&mut self, statements: &[Statement]) -> Result<()> {
        for statement in statements {
            let node = match statement {
                Statement::Expression(node) => node,
                Statement::If(_, then, otherwise) => {
                    self.find_in(then)?;
                    self.find_in(otherwise)?;
                    continue;
                }
            };
            if let Kind::Call(name, arguments) = &*node.kind
                && matches!(&*name.text, "trunc" | "clear")
                && let Some(Kind::Aggregation(name, _)) =
                    arguments.first().map(|first| &*first.kind)
            {
                self.emptied.insert(name.clone());
            }
            let Some(update) = Update::of(node)? else {
                continue;
            };
            let (name, (fold, _)) = (update.name, update.fold()?);
            let problem = match self
                .layout
                .aggregations
                .iter()
                .find(|known| known.name == name)
            {
                Some(known) if known.fold != fold => "another function, or other buckets",
                Some(known) if known.views.len() != update.keys.len() => "another number of keys",
                Some(_) => continue,
                None => {
                    let (name, views) = (name.into(), update.keys.iter().map(view).collect());
                    self.layout
                        .aggregations
                        .push(Aggregation { name, fold, views });
                    continue;
                }
            };
            return Err(Diagnostic::error(
                node.span,
                format!("{name} was first used with {problem}"),
            ));
        }
        Ok(())
    }

    /// The index of the aggregation that `node` names.
    pub(super) fn aggregation(&self, node: &Node) -> Result<usize> {
        let known = || self.layout.aggregations.iter().map(|each| &*each.name);
        match &*node.kind {
            Kind::Aggregation(name, keys) if keys.is_empty() => {
                known().position(|own| own == &**name).ok_or_else(|| {
                    Diagnostic::error(node.span, format!("undefined aggregation: {name}"))
                        .with_hint(did_you_mean(name, known()))
                })
            }
            _ => Err(Diagnostic::error(
                node.span,
                "This must be an aggregation, with no key",
            )),
        }
    }

    pub(super) fn update(&mut self, update: &Update) -> Result<Expr> {
        let (at, (fold, weight)) = (update.at, update.fold()?);
        let mut keys = self.values(update.keys)?;
        let mut number = |index: usize| {
            let node = update.arguments.get(index)?;
            Some(
                self.value(node)
                    .map(|value| At(node.span).cast("int64", value)),
            )
        };
        let operand = number(weight).transpose()?;
        let mut function = &*update.function.text;
        let operand = match fold {
            Fold::Distribution(scale) => {
                let value = number(0).transpose()?;
                keys.push(match scale {
                    Scale::Powers => at.call("__d_power", value),
                    Scale::Edges(_) => bucket(&update.runs()?, value, at),
                });
                function = "sum";
                operand.or(Some(at.cast("int64", at.integer(1))))
            }
            _ => operand,
        };
        Ok(at.assign(at.map(update.name, keys), None, at.call(function, operand)))
    }
}

fn bucket(runs: &[Run], value: Option<Expr>, at: At) -> Expr {
    let below = |edge| at.binary(at.variable("$value"), Operator::Less, at.integer(edge));
    let mut first = 1 + runs.iter().map(|run| run.count).sum::<i64>();
    let mut choice = at.integer(first);
    for run in runs.iter().rev() {
        first -= run.count;
        let distance = at.binary(
            at.variable("$value"),
            Operator::Subtract,
            at.integer(run.start),
        );
        let steps = at.binary(
            at.cast("uint64", distance),
            Operator::Divide,
            at.integer(run.width),
        );
        let index = at.binary(steps, Operator::Add, at.integer(first));
        choice = at.choose(below(run.end()), index, Some(choice));
    }
    let choice = at.choose(below(runs[0].start), at.integer(0), Some(choice));
    at.block(vec![at.declare("$value", value)], Some(choice))
}
