//! The flags that run a script: bpftrace's.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{ArgAction, Parser, ValueEnum};
use sonde_ebpf::Feature;
use sonde_report::script::OutputFormat;

use crate::run::Buffering;

const HELP: &str = "\
sonde - {about}

USAGE:
    {usage}

    sonde TOOL [flags]                      run a packaged tool, such as profile
    sonde tools                             list them
    sonde dotnet TOOL                       diagnose .NET programs
    sonde dtrace -n 'program'               run a DTrace program
    sonde serve SCRIPT|TOOL...              serve metrics and profiles until stopped
    sonde stack PID                         print the stack of each thread
    sonde doctor                            say what works here, and how to get the rest
    sonde report FILE -o NAME               convert or compare profiles
    sonde fmt, lsp, completions, manual     support editors, shells and man

{all-args}{after-help}";

const USAGE: &str = "\
sonde [options] FILE [parameters]
    sonde [options] - [parameters]          the script is standard input
    sonde [options] -e 'program' [parameters]
    Named parameters follow a double dash: sonde FILE -- --name=value";

const EXAMPLES: &str = "\
EXAMPLES:
    sonde -e 'tracepoint:raw_syscalls:sys_enter { @[comm] = count(); }'
    sonde -e 'uprobe:libc:malloc { @[ustack(5)] = sum(arg0); }' -c 'ls /'
    sonde -lv 'tracepoint:syscalls:sys_enter_open*'";

/// The largest pid that a kernel can be set to give.
const PID_LIMIT: u64 = 1 << 22;

#[derive(Debug, Parser)]
#[command(about = "a system-wide tracer for Linux that runs bpftrace scripts")]
#[command(override_usage = USAGE, after_help = EXAMPLES)]
#[command(help_template = HELP, next_help_heading = "OPTIONS", disable_help_flag = true)]
#[command(group = clap::ArgGroup::new("target").args(["pid", "command"]).multiple(true))]
#[command(infer_long_args = true, args_override_self = true)]
pub struct Arguments {
    /// Run this program
    #[arg(short = 'e', value_name = "PROGRAM", allow_hyphen_values = true)]
    pub program: Option<String>,
    /// List the probes that match a pattern, or those that a script uses
    #[arg(short, long)]
    pub list: bool,
    /// Say more; with -l, show each probe's arguments
    #[arg(short, long)]
    pub verbose: bool,
    /// Show this help
    #[arg(short, long)]
    pub help: bool,
    /// Show the version
    #[arg(short = 'V', long)]
    pub version: bool,
    /// Show what this kernel supports
    #[arg(long)]
    pub info: bool,

    /// Trace only this process, until it exits
    #[arg(short, long, value_name = "PID", allow_hyphen_values = true)]
    pid: Option<String>,
    /// Run this command, and trace until it exits
    #[arg(short = 'c', long = "cmd", value_name = "COMMAND")]
    command: Option<String>,
    /// Run the dotnet probes on this nettrace file
    #[arg(long, value_name = "FILE")]
    pub replay: Option<PathBuf>,
    /// With -p or -c: trace that process and its descendants, and no other
    #[arg(long, requires = "target")]
    pub follow: bool,
    /// Trace only this cgroup and those under it
    #[arg(long, value_name = "PATH", conflicts_with_all = ["target", "container", "pod"])]
    pub cgroup: Option<String>,
    /// Trace only this container, by name or id; probes' paths are its own
    #[arg(long, value_name = "NAME", conflicts_with = "target")]
    pub container: Option<String>,
    /// Trace only this pod, as NAME or NAMESPACE/NAME
    #[arg(long, value_name = "NAME", conflicts_with = "target")]
    pub pod: Option<String>,

    /// Write the script's output to this file
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Output format: text or json
    #[arg(short = 'f', value_name = "FORMAT")]
    format: Option<String>,
    /// Output buffering: line, full or none
    #[arg(short = 'B', value_name = "MODE")]
    buffering: Option<String>,
    /// Leave out status messages
    #[arg(short, long)]
    pub quiet: bool,
    /// Warn at once of failed reads, and of reads of missing map keys
    #[arg(short = 'k', long, action = ArgAction::Count)]
    pub warnings: u8,
    /// Leave out warnings
    #[arg(long)]
    pub no_warnings: bool,

    /// Look for headers in this directory too
    #[arg(short = 'I', value_name = "DIR")]
    pub include_directories: Vec<PathBuf>,
    /// Include this header ahead of the script
    #[arg(long = "include", value_name = "FILE")]
    pub includes: Vec<String>,
    /// Look for debug files in these directories too
    #[arg(long = "debuginfo", value_name = "DIR[:DIR]", value_delimiter = ':')]
    debug_directories: Vec<PathBuf>,
    /// Read the kernel functions that can be traced from this file
    #[arg(long, value_name = "FILE")]
    pub traceable_functions: Option<PathBuf>,
    /// Allow functions that change the system, such as system() and signal()
    #[arg(long = "unsafe")]
    pub allow_unsafe: bool,
    /// Do without these: kprobe_multi, kprobe_session, uprobe_multi
    #[arg(long, value_name = "FEATURE[,FEATURE]", value_delimiter = ',')]
    no_feature: Vec<String>,

    /// Run the script's test probes
    #[arg(long)]
    test: bool,
    /// Run the script's bench probes
    #[arg(long)]
    bench: bool,
    /// Print the script, laid out in the standard style
    #[arg(long)]
    fmt: bool,
    /// test, bench, format, or codegen, which only compiles
    #[arg(long, value_name = "MODE")]
    mode: Option<String>,
    /// Use only the probes whose names match, and begin and end
    #[arg(long, value_name = "REGEX")]
    pub probe_filter: Option<String>,
    /// Exit as soon as the probes are attached
    #[arg(long)]
    pub dry_run: bool,
    /// Show a stage of the compiler: types, codegen, codegen-opt, dis, verifier or all
    #[arg(short, long, value_name = "STAGE", value_delimiter = ',')]
    debug: Vec<String>,
    /// Write the BPF object to this file, and exit
    #[arg(long, value_name = "FILE")]
    pub emit_elf: Option<PathBuf>,

    // These ask for what sonde always does.
    #[arg(long, hide = true)]
    usdt_file_activation: bool,
    #[arg(long, hide = true)]
    dwarf_pid: Vec<String>,
    #[arg(short, long, hide = true)]
    btf: bool,
    #[arg(long, hide = true)]
    verify_llvm_ir: bool,

    // These are refused by name.
    #[arg(long, hide = true)]
    emit_llvm: Option<OsString>,
    #[arg(long, hide = true)]
    aot: Option<OsString>,

    /// The script's file, unless there is `-e`, and its parameters.
    #[arg(hide = true, allow_negative_numbers = true)]
    pub operands: Vec<OsString>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Run(sonde_dsl::Mode),
    CompileOnly,
    Format,
}

/// bpftrace's names for what `-d` shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Stage {
    /// The typed IR stands in for every stage before code generation.
    #[value(name = "types", aliases = ["ast", "parse", "codegen", "codegen-opt"])]
    Ir,
    #[value(name = "dis")]
    Instructions,
    #[value(alias = "libbpf")]
    Verifier,
}

impl Arguments {
    /// Refuses the flags that cannot be honoured, alone or together.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.emit_llvm.is_none(),
            "--emit-llvm: sonde does not use LLVM. For its own IR use -d codegen."
        );
        ensure!(
            self.aot.is_none(),
            "--aot is not supported. For a BPF object use --emit-elf."
        );
        ensure!(
            self.pid.is_none() || self.command.is_none(),
            "USAGE: Cannot use both -c and -p."
        );
        ensure!(
            self.replay.is_none() || (self.pid.is_none() && self.command.is_none()),
            "USAGE: Cannot use --replay with -c or -p."
        );
        ensure!(
            self.warnings == 0 || !self.no_warnings,
            "USAGE: -k, --warnings conflicts with --no-warnings"
        );
        ensure!(
            self.warnings < 2,
            "USAGE: -kk has been deprecated. Use a single -k."
        );
        Ok(())
    }

    pub fn refused_features(&self) -> Result<Vec<Feature>> {
        let mut features = Vec::new();
        for name in &self.no_feature {
            features.extend_from_slice(match name.trim() {
                "kprobe_multi" => &[Feature::KprobeBatches],
                "uprobe_multi" => &[Feature::UprobeBatches, Feature::UprobeBatchesByProcess],
                "kprobe_session" => &[],
                _ => bail!("USAGE: --no-feature can only have values 'kprobe_multi,kprobe_session,uprobe_multi'."),
            });
        }
        Ok(features)
    }

    pub fn mode(&self) -> Result<Mode> {
        let flags = [
            self.test.then_some("test"),
            self.bench.then_some("bench"),
            self.fmt.then_some("format"),
        ];
        let mut chosen = [self.mode.as_deref()].into_iter().chain(flags).flatten();
        let mode = chosen.next();
        if let Some(second) = chosen.next() {
            bail!("USAGE: --{second} conflicts with existing --mode");
        }
        Ok(match mode {
            None => Mode::Run(sonde_dsl::Mode::Trace),
            Some("test") => Mode::Run(sonde_dsl::Mode::Test),
            Some("bench") => Mode::Run(sonde_dsl::Mode::Bench),
            Some("codegen") => Mode::CompileOnly,
            Some("format") => Mode::Format,
            Some(_) => bail!("USAGE: --mode can only be 'codegen', 'bench', 'test' or 'format'."),
        })
    }

    // A `#!` line passes "-f json" as one word, hence the trimming here and below.
    pub fn format(&self) -> Result<OutputFormat> {
        match self.format.as_deref().map(str::trim) {
            None | Some("text") => Ok(OutputFormat::Text),
            Some("json") => Ok(OutputFormat::Json),
            Some(other) => bail!("Invalid output format {other:?}\nValid formats: 'text', 'json'"),
        }
    }

    pub fn buffering(&self) -> Result<Buffering> {
        match self.buffering.as_deref().map(str::trim) {
            None | Some("line") => Ok(Buffering::UntilIdle),
            Some("full") => Ok(Buffering::Full),
            Some("none") => Ok(Buffering::None),
            Some(_) => bail!("USAGE: -B must be either 'line', 'full', or 'none'."),
        }
    }

    pub fn stages(&self) -> Result<Vec<Stage>> {
        let mut stages = Vec::new();
        for name in self.debug.iter().map(|name| name.trim()) {
            match Stage::from_str(name, false) {
                Ok(stage) => stages.push(stage),
                Err(_) if name == "all" => stages.extend(Stage::value_variants()),
                Err(_) => bail!("USAGE: invalid option for -d: {name}"),
            }
        }
        Ok(stages)
    }

    pub fn pid(&self) -> Result<Option<u32>> {
        let Some(text) = self.pid.as_deref().map(str::trim) else {
            return Ok(None);
        };
        let pid: u64 = text.parse().map_err(|_| {
            let has_digits = text.starts_with(|c: char| c.is_ascii_digit());
            let fault = if has_digits {
                "invalid trailing bytes"
            } else {
                "invalid integer"
            };
            anyhow!("Failed to parse pid: {fault}: {text}")
        })?;
        ensure!((1..=PID_LIMIT).contains(&pid), "Pid out of range: {pid}");
        Ok(Some(pid as u32))
    }

    /// The words of `-c`'s command.
    pub fn command_words(&self) -> Option<Vec<OsString>> {
        self.command.as_deref().map(split_command)
    }

    /// A leading `+` asks bpftrace to check a debug file's checksum, which is not optional here.
    pub fn debug_directories(&self) -> Vec<PathBuf> {
        let plain = |path: &PathBuf| match path.to_str().and_then(|text| text.strip_prefix('+')) {
            Some(rest) => rest.into(),
            None => path.clone(),
        };
        self.debug_directories.iter().map(plain).collect()
    }
}

/// Splits at spaces. Quotes group only where they enclose whole words, so that a command that
/// bpftrace runs, such as `python3 -c print("a")`, means the same here.
pub fn split_command(mut rest: &str) -> Vec<OsString> {
    let mut words = Vec::new();
    loop {
        rest = rest.trim_start_matches(' ');
        let Some(first) = rest.chars().next() else {
            return words;
        };
        let quoted = rest
            .strip_prefix(['"', '\''])
            .and_then(|inside| inside.split_once(first));
        let quoted = quoted.filter(|(_, after)| after.is_empty() || after.starts_with(' '));
        let (word, after) = quoted.or(rest.split_once(' ')).unwrap_or((rest, ""));
        words.push(word.into());
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::split_command;

    #[test]
    fn quotes_group_only_whole_words() {
        assert_eq!(split_command(" a  b "), ["a", "b"]);
        assert_eq!(
            split_command(r#"sh -c 'echo "a b"' """#),
            ["sh", "-c", r#"echo "a b""#, ""]
        );
        assert_eq!(
            split_command(r#"py print("a") 'it "x"y"#),
            ["py", r#"print("a")"#, "'it", r#""x"y"#]
        );
    }
}
