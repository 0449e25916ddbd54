//! The commands. Each is its arguments, whose comments are its help, and a `run` that writes rows.

mod async_stacks;
mod compose;
pub mod exceptions;
mod filter;
mod heap;
pub(crate) mod il;
mod locks;
mod memory;
mod modules;
mod objects;
pub mod pool;
pub mod retainers;
mod roots;
mod route;
pub mod shown;
mod spaces;
pub mod stacks;
mod threads;
mod types;

use anyhow::{Context as _, Result};
use clap::{Args, CommandFactory, Subcommand};
use serde::Serialize;

use crate::output::{Output, row};
use crate::session::{Context, Words};

macro_rules! commands {
    ($($(#[$setting:meta])* $name:ident($arguments:ty),)*) => {
        #[derive(Subcommand)]
        #[command(rename_all = "lower")]
        pub enum Command {
            $($(#[$setting])* $name($arguments),)*
            /// End the session
            #[command(visible_aliases = ["quit", "q"])]
            Exit,
        }

        impl Command {
            pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
                match self {
                    $(Self::$name(arguments) => arguments.run(context, output),)*
                    Self::Exit => Ok(()),
                }
            }
        }
    };
}

commands! {
    Diagnose(crate::diagnose::Diagnose),
    ClrThreads(threads::ClrThreads),
    #[command(visible_alias = "threads")]
    SetThread(threads::SetThread),
    ClrStack(stacks::ClrStack),
    #[command(visible_alias = "parallelstacks")]
    PStacks(stacks::ParallelStacks),
    #[command(visible_alias = "dumpstackobjects")]
    Dso(threads::StackObjects),
    SyncBlk(locks::SyncBlocks),
    ThreadPool(pool::ThreadPool),
    #[command(visible_alias = "tpq")]
    ThreadPoolQueue(pool::Queue),
    DumpAsync(async_stacks::DumpAsync),
    DumpHeap(heap::DumpHeap),
    #[command(visible_alias = "do")]
    DumpObj(objects::DumpObject),
    #[command(visible_alias = "da")]
    DumpArray(objects::DumpArray),
    DumpVc(objects::DumpStruct),
    GcRoot(roots::GcRoot),
    Retainers(retainers::Retainers),
    #[command(visible_alias = "pe")]
    PrintException(exceptions::PrintException),
    EeHeap(spaces::EeHeap),
    DumpDomain(modules::DumpDomain),
    DumpModule(modules::DumpModule),
    Name2Ee(modules::NameToRecords),
    DumpMt(types::DumpMethodTable),
    DumpClass(types::DumpClass),
    #[command(visible_alias = "ip2md")]
    DumpMd(types::DumpMethod),
    DumpIl(il::DumpIl),
    /// Show memory as bytes
    Db(memory::Memory<1>),
    /// Show memory as 32-bit words
    Dd(memory::Memory<4>),
    /// Show memory as 64-bit words
    #[command(visible_alias = "dp")]
    Dq(memory::Memory<8>),
    Rooted(compose::Rooted),
    Get(compose::Get),
    Where(compose::Where),
    First(compose::First),
    Count(compose::Count),
    #[command(visible_alias = "soshelp")]
    Help(Help),
}

impl Command {
    pub fn help(command: String) -> Self {
        let command = Some(command);
        Self::Help(Help { command })
    }
}

/// An address, in hexadecimal with or without `0x`.
fn address(text: &str) -> Result<u64, &'static str> {
    let digits = text.trim_start_matches("0x").replace('`', "");
    let address = u64::from_str_radix(&digits, 16).ok();
    address.ok_or("an address is hexadecimal")
}

/// A number, in decimal unless it starts with `0x`.
fn number(text: &str) -> Result<u64, std::num::ParseIntError> {
    (text.strip_prefix("0x")).map_or_else(|| text.parse(), |it| u64::from_str_radix(it, 16))
}

/// List the commands, or explain one
#[derive(Args)]
pub struct Help {
    command: Option<String>,
}

#[derive(Serialize)]
struct Summary {
    name: String,
    aliases: Vec<String>,
    summary: String,
}

row!(Summary, |it, f| {
    let names = crate::output::joined([&it.name].into_iter().chain(&it.aliases), ", ");
    writeln!(f, "  {names:25} {}", it.summary)
});

impl Help {
    fn run(self, _: &Context, output: &mut Output) -> Result<()> {
        let mut all = Words::command();
        if let Some(name) = self.command {
            let command = all.find_subcommand_mut(name.to_lowercase());
            let command = command.with_context(|| format!("there is no command `{name}`"))?;
            return output.single("help", &command.render_long_help().to_string());
        }
        output.list("commands", "Commands:")?;
        for command in all.get_subcommands() {
            output.row(&Summary {
                name: command.get_name().into(),
                aliases: command.get_visible_aliases().map(Into::into).collect(),
                summary: crate::output::or_blank(command.get_about()),
            })?;
        }
        output.note(
            "\n`|` hands objects or threads to the next command, and --json gives any answer as \
             JSON:\n  clrthreads -in Receive | rooted -type Connection | get Session.Id",
        )
    }
}
