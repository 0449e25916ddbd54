//! Printing maps side by side, once or in a view that is redrawn.

use std::rc::Rc;

use super::output::{arithmetic, check_fit, send};
use super::{Builtin, Call};
use crate::check::{Checker, Result, Value};
use crate::format::{Format, Style};
use crate::ir::{Action, AfterRead, Column, Layout, MapId, MapValue, Statistic, Table, Word};
use crate::syntax::ast::{Expr, ExprKind, Name};
use crate::types::Type;

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["printa"],
        arity: 1..=129,
        doc: r#"
            void printa(string format, column, ...[, options])
            void printa(@map[, options])

            Prints a line for each key of some maps, least first. Conversions with an `@` take the
            [columns](language.md#tables), and the others take the parts of the key. With no format
            it prints as `print` does. As for `print`, a `clear` or `zero` that follows loses no
            update. Asynchronous.

            > begin { @n["a"] = 3; @sum["a"] = 10; printa("%s %@d %@.2f\n", @n, @sum / @n); clear(@n); clear(@sum); }
            < a 3 3.33
        "#,
        lower: printa,
    },
    Builtin {
        names: &["top"],
        arity: 1..=129,
        doc: "
            void top(column, ...[, options])

            Shows the keys of some maps and these [columns](language.md#tables) as a table, greatest
            first. A terminal gets as many rows as fit, redrawn in place by each call. Any other
            output gets 20 rows each time. Asynchronous.

            > begin { $size = 512; @reads[$size] = count(); top(@reads); clear(@reads); }
            < SIZE  READS
            <  512      1
        ",
        lower: top,
    },
    Builtin {
        names: &["heatmap"],
        arity: 1..=1,
        doc: "
            void heatmap(@map)

            Adds a column to the heat map of a `hist` or `lhist`: what it has counted, under all its
            keys, since the last call. A terminal gets the latest columns, redrawn in place. Any other
            output gets a page for each 60 columns, and one at the end. Asynchronous.

            > interval:ms:1 { @ = hist(rand % 64); } interval:ms:10 { heatmap(@); } interval:ms:50 { exit(); }
        ",
        lower: heat_map,
    },
];

/// A table, as its call's arguments are read.
struct Draft {
    table: Table,
    /// How many rows, then the numbers in columns.
    arguments: Vec<Value>,
}

impl Draft {
    /// `columns` may end in a record of options.
    fn new(c: &mut Checker, call: &Call, columns: &[Rc<Expr>], descending: bool) -> Result<Self> {
        let mut draft = Self {
            table: Table {
                maps: Vec::new(),
                columns: Vec::new(),
                layout: Layout::Plain,
                by: Some(0),
                descending,
            },
            arguments: vec![Value::word(Type::U64, Word::Imm(0))],
        };
        let (columns, options) = match columns.split_last().map(|(last, rest)| (&last.kind, rest)) {
            Some((ExprKind::Record(options), others)) => (others, &options[..]),
            _ => (columns, &[][..]),
        };
        for expr in columns {
            let column = draft.column(c, expr, false)?;
            draft.table.columns.push(column);
        }
        if draft.table.maps.is_empty() {
            return Err(c.error(format!("{}() expects a map", call.name)));
        }
        for (name, value) in options {
            draft.option(c, name, value)?;
        }
        Ok(draft)
    }

    fn option(&mut self, c: &mut Checker, name: &Name, value: &Expr) -> Result<()> {
        match &*name.text {
            "top" => self.arguments[0] = Value::word(Type::U64, c.scalar(value, "The top")?.0),
            "reverse" => {
                self.table.descending ^= c.number::<u64>(value, "The reverse option")? != 0
            }
            "by" if c.as_keyword(value).as_deref() == Some("key") => self.table.by = None,
            "by" => {
                let number: usize = c.number(value, "The column to sort by")?;
                let count = self.table.columns.len();
                if !(1..=count).contains(&number) {
                    let message = format!("by takes key, or a column's number from 1 to {count}");
                    return Err(c.error_at(value.span, message));
                }
                self.table.by = Some(number - 1);
            }
            _ => return Err(c.error_at(name.span, "The options are: by, reverse, top")),
        }
        Ok(())
    }

    fn column(&mut self, c: &mut Checker, expr: &Expr, is_operand: bool) -> Result<Column> {
        if let Some((arithmetic, left, right)) = arithmetic(expr) {
            let sides = [self.column(c, left, true)?, self.column(c, right, true)?];
            return Ok(Column::Formula(arithmetic, sides.into()));
        }
        let (owner, field) = match &expr.kind {
            ExprKind::Field(owner, field) => (&**owner, Some(field)),
            _ => (expr, None),
        };
        let Some(map) = c.as_whole_map(owner)? else {
            let (word, int) = c.scalar(expr, "What is not a map in a column")?;
            self.arguments.push(Value::word(Type::Int(int), word));
            return Ok(Column::Argument(self.arguments.len() - 1));
        };
        let value = c.map_value(map)?;
        let is_unfit = match &value {
            MapValue::Series(_) => true,
            MapValue::Plain(ty) => is_operand && ty.as_int().is_none() && *ty != Type::Dynamic,
            _ => false,
        };
        if is_unfit {
            return Err(c.error_at(
                owner.span,
                "This map's values cannot be used in such a column",
            ));
        }
        let statistic = field.map(|field| statistic(c, &value, field)).transpose()?;
        let maps = &mut self.table.maps;
        maps.extend((!maps.contains(&map)).then_some(map));
        let index = maps.iter().take_while(|&&own| own != map).count();
        Ok(Column::Map(index, statistic))
    }

    fn send(self, c: &mut Checker) -> Result<Value> {
        for &map in &self.table.maps {
            collect(c, map)?;
        }
        send(c, Action::Table(self.table.into()), &self.arguments)
    }
}

fn collect(c: &mut Checker, map: MapId) -> Result<Value> {
    send(c, Action::PrintMap(map, AfterRead::Keep), &[])
}

fn statistic(c: &Checker, value: &MapValue, field: &Name) -> Result<Statistic> {
    use Statistic::{Average, Count, Deviation, Quantile, Total};
    let (names, has): (_, fn(&Statistic) -> bool) = match value {
        MapValue::Average { .. } | MapValue::Stats { .. } => ("count, total, average", |it| {
            matches!(it, Count | Total | Average)
        }),
        MapValue::Deviation { .. } => ("count, total, average, stddev", |it| {
            !matches!(it, Quantile(_))
        }),
        MapValue::Quantiles => (
            "count, total, average, min, max, and percentiles such as p95 or p99_99",
            |it| *it != Deviation,
        ),
        MapValue::Histogram { .. } | MapValue::LinearHistogram { .. } => {
            ("count", |it| *it == Count)
        }
        _ => ("none", |_| false),
    };
    Statistic::named(&field.text).filter(has).ok_or_else(|| {
        c.error_at(
            field.span,
            format!("This map has no statistic '{}'", field.text),
        )
        .with_hint(format!("It has: {names}."))
    })
}

fn printa(c: &mut Checker, call: &Call) -> Result<Value> {
    if c.as_whole_map(&call[0])?.is_some() {
        let draft = Draft::new(c, call, call.arguments, false)?;
        if draft.table.columns.len() > 1 {
            return Err(c.error("printa() needs a format for more than one column"));
        }
        return draft.send(c);
    }
    let text = c.literal_bytes(&call[0], &call.role("format"))?;
    let format = Format::parse(&text).map_err(|message| c.error(format!("printa: {message}")))?;
    let mut draft = Draft::new(c, call, &call.arguments[1..], false)?;
    let key = c.common_key(&draft.table.maps)?;
    let parts = key.iter().flat_map(Type::columns);
    let (mut parts, mut columns) = (parts, draft.table.columns.iter());
    for conversion in format.conversions() {
        if !conversion.flags.column {
            let missing = || {
                c.error(
                    "printa: the format has more conversions without an @ than the key has parts",
                )
            };
            check_fit(c, call, conversion.style, parts.next().ok_or_else(missing)?)?;
            continue;
        }
        let missing =
            || c.error("printa: the format has more conversions with an @ than there are columns");
        let ty = match *columns.next().ok_or_else(missing)? {
            Column::Map(index, None) => match c.map_value(draft.table.maps[index])? {
                MapValue::Plain(ty) => ty,
                _ => Type::I64,
            },
            _ => Type::I64,
        };
        if conversion.style != Style::Text {
            check_fit(c, call, conversion.style, &ty)?;
        }
    }
    draft.table.layout = Layout::Format(format);
    draft.send(c)
}

fn top(c: &mut Checker, call: &Call) -> Result<Value> {
    let mut draft = Draft::new(c, call, call.arguments, true)?;
    let key = c.common_key(&draft.table.maps)?;
    let written = c.key_texts(draft.table.maps[0]);
    let count = key.iter().flat_map(Type::columns).count();
    let mut headings = match &key {
        Some(Type::Record(fields)) => fields.iter().map(|(name, _)| name.to_string()).collect(),
        _ if written.len() == count => written,
        _ => vec!["key".into(); count],
    };
    let columns = &call.arguments[..draft.table.columns.len()];
    headings.extend(
        columns
            .iter()
            .map(|column| c.source_text(column.span).into()),
    );
    let heading = |text: &String| match text
        .replace(['@', '$'], "")
        .replace(char::is_whitespace, "")
    {
        bare if bare.is_empty() => "VALUE".into(),
        bare => bare.trim_start_matches('.').to_uppercase(),
    };
    draft.table.layout = Layout::Live(headings.iter().map(heading).collect());
    draft.send(c)
}

fn heat_map(c: &mut Checker, call: &Call) -> Result<Value> {
    let map = c.whole_map(&call[0], "heatmap()")?;
    if !matches!(
        c.map_value(map)?,
        MapValue::Histogram { .. } | MapValue::LinearHistogram { .. }
    ) {
        return Err(c.error_at(call[0].span, "heatmap() expects a map of hist() or lhist()"));
    }
    collect(c, map)?;
    send(c, Action::HeatMap(map), &[])
}
