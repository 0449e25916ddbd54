//! `gcroot`.

use anyhow::{Context as _, Result};
use clap::Args;
use serde::Serialize;

use super::address;
use super::filter::TypeFilter;
use super::route::{Route, Router};
use super::shown::Brief;
use crate::output::{Output, counted, grouped, row};
use crate::runtime::Runtime;
use crate::session::Context;

/// Show what keeps objects alive
///
/// For one object: a path from each root that reaches it. For several: the shortest path to each.
/// For a type: its objects grouped by the types along their paths. The heap is read once.
#[derive(Args)]
pub struct GcRoot {
    #[arg(value_parser = address)]
    addresses: Vec<u64>,
    #[command(flatten)]
    filter: TypeFilter,
    /// Only the shortest path, even for one object
    #[arg(long)]
    shortest: bool,
    /// Group the objects that are given, as those of a type are
    #[arg(long)]
    stat: bool,
    /// For one object: leave out the roots on stacks
    #[arg(long)]
    nostacks: bool,
    /// All roots are shown in any case
    #[arg(long, hide = true)]
    all: bool,
}

#[derive(Serialize)]
struct PathRow {
    #[serde(flatten)]
    object: Brief,
    /// `None` for garbage.
    path: Option<Route>,
}

row!(
    PathRow,
    |it, f| match &it.path {
        Some(path) => writeln!(f, "{path}"),
        None => writeln!(f, "{} has no root\n", it.object.title()),
    },
    it.object.subject()
);

#[derive(Serialize)]
struct Group {
    count: u64,
    size: u64,
    /// To the one that is nearest to its root.
    path: Route,
}

row!(Group, |it, f| {
    let objects = counted(it.count as usize, "object");
    writeln!(
        f,
        "{objects}, {} bytes, kept like this:\n{:2}",
        grouped(it.size),
        it.path
    )
});

#[derive(Serialize)]
#[serde(transparent)]
struct Garbage(usize);

row!(Garbage, |it, f| writeln!(
    f,
    "{} with no root",
    counted(it.0, "object")
));

impl GcRoot {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let is_given =
            context.input.is_some() || !self.addresses.is_empty() || !self.filter.is_set();
        let objects = is_given
            .then(|| context.objects(&self.addresses))
            .transpose()?;
        let given: Vec<_> = objects.into_iter().flatten().collect::<Result<_>>()?;
        let graph = runtime.graph()?;
        let node = |address| {
            graph
                .node(address)
                .with_context(|| format!("no object of the heap starts at {address:x}"))
        };
        if self.stat || self.filter.is_set() {
            let nodes = given.iter().map(|it| node(it.1.address));
            let nodes: foldhash::HashSet<_> = nodes.collect::<Result<_>>()?;
            return self.groups(runtime, |node| !is_given || nodes.contains(&node), output);
        }
        let mut router = Router::new(runtime, graph);
        output.list("paths", "")?;
        for (subject, object) in &given {
            let target = node(object.address)?;
            let row = |path| PathRow {
                object: Brief::new(runtime, object).from(*subject),
                path,
            };
            if given.len() > 1 || self.shortest || !graph.is_live(object.address) {
                output.row(&row(router.shortest(target)))?;
                continue;
            }
            let mut count = 0;
            for path in graph.all_paths(target) {
                if !(self.nostacks && graph.root(path[0]).is_some_and(|it| it.is_on_stack())) {
                    output.row(&row(router.along(&path)))?;
                    count += 1;
                }
            }
            output.note(format_args!("Found {}.", counted(count, "unique root")))?;
        }
        Ok(())
    }

    fn groups(
        &self,
        runtime: &Runtime,
        is_given: impl Fn(u32) -> bool,
        output: &mut Output,
    ) -> Result<()> {
        let graph = runtime.graph()?;
        let admits = |&address| {
            runtime
                .ty(address)
                .is_some_and(|ty| self.filter.admits(runtime, &ty))
        };
        let types: Vec<_> = graph.types.iter().map(admits).collect();
        let is_wanted =
            |node| types.get(graph.nodes.type_of(node).index()) == Some(&true) && is_given(node);
        let mut garbage = graph.nodes.nodes().filter(|&node| is_wanted(node)).count();
        let mut router = Router::new(runtime, graph);
        output.list("groups", "")?;
        for group in graph.paths().grouped(&graph.nodes, is_wanted) {
            let path = router
                .shortest(group.example)
                .context("the dump changed while it was read")?;
            garbage -= group.count as usize;
            output.row(&Group {
                count: group.count,
                size: group.size,
                path,
            })?;
        }
        output.single("garbage", &Garbage(garbage))
    }
}
