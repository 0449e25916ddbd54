//! A tool with its flags: the script that they make, and the run of it.

use anyhow::{Context, Result, anyhow, ensure};
use sonde_dsl::host::Host;
use sonde_dsl::ir::Program;
use sonde_dsl::probe::ProbeKind;
use sonde_dsl::source::Source;
use sonde_report::profile::rows::expand;
use sonde_report::profile::{Profile, printable};

use sonde_stacks::Processes;

use super::flags::Flags;
use super::header::Header;
use super::means::Means;
use super::stacks::Stacks;
use super::strace::Strace;
use super::table::Table;
use super::target::{Target, what_is_left_out};
use super::{LIBRARIES, Tool, pattern};
use crate::run::{self, Settings};

pub struct Invocation {
    tool: Tool,
    header: Header,
    pub flags: Flags,
    pub processes: Processes,
    target: Target,
    /// The processes of the container or pod that is the target.
    residents: Vec<u32>,
}

impl Invocation {
    pub fn new(tool: Tool, header: Header, mut flags: Flags) -> Result<Self> {
        if let [Some(least), Some(most)] =
            ["min-block-time", "max-block-time"].map(|n| flags.number(n))
        {
            ensure!(least <= most, "-m {least} is more than -M {most}");
        }
        if flags.is_set("follow") {
            flags.values.insert("follow-forks", None);
        }
        let mut residents = Vec::new();
        if let Some(chosen) = crate::containers::choose(flags.text("container"), flags.text("pod"))?
        {
            flags
                .values
                .insert("cgroup", Some(chosen.cgroup.display().to_string()));
            residents = chosen.residents;
        }
        Ok(Self {
            residents,
            target: Target::new(&flags)?,
            processes: Processes::default(),
            tool,
            header,
            flags,
        })
    }

    /// The values of a header key that apply with these flags.
    pub fn entries(&self, key: &'static str) -> impl Iterator<Item = &'static str> {
        self.header.values(key, |flag| match flag {
            "kprobes" => self
                .settings()
                .machine(&run::Target::Everything)
                .supports(ProbeKind::Kprobe),
            _ => self.flags.is_set(flag),
        })
    }

    /// What `{name}` stands for in the header's texts.
    pub fn describe(&self, name: &str) -> String {
        let flags = &self.flags;
        if let Some(text) = flags.text(name) {
            return printable(text).into();
        }
        let text = match (name, flags.text("duration")) {
            ("target", _) => &self.target.name,
            ("stacks", _) if flags.is_set("user-stacks-only") => "user",
            ("stacks", _) if flags.is_set("kernel-stacks-only") => "kernel",
            ("stacks", _) => "user + kernel",
            ("until", Some(seconds)) => &format!(" for {seconds} secs."),
            ("until", None) => "... Hit Ctrl-C to end.",
            _ => "",
        };
        printable(text).into()
    }

    /// How many probes are of the first one's type.
    pub fn points(program: &Program) -> usize {
        let own = program.probes.iter().filter(|probe| !probe.is_implicit());
        let points = own.flat_map(|probe| &probe.points);
        let mut kinds = points.map(|point| point.kind);
        let first = kinds.next();
        1 + kinds.filter(|&kind| Some(kind) == first).count()
    }

    fn probes_user_code(&self) -> bool {
        let uses_pthread = self
            .header
            .all("use")
            .any(|libraries| libraries.contains("pthread"));
        self.flags.pattern.is_some() || self.tool.text.contains("\nuprobe:") || uses_pthread
    }

    fn settings(&self) -> Settings {
        let pid = match self.flags.ids("pid")[..] {
            [pid] => Some(pid),
            _ => None,
        };
        Settings {
            pid,
            command: self.flags.command.clone(),
            tie: crate::run::Tie::Free,
            duration: self.flags.seconds("duration"),
            script_picks_processes: match self.entries("scope").next() {
                _ if pid.is_some() && self.flags.is_set("follow") => true,
                Some("process") => pid.is_none() && self.flags.command.is_none(),
                Some(_) => true,
                // Probes in a process's own code are best set in that process alone.
                None => pid.is_none() || !self.probes_user_code(),
            },
            processes: self.processes.clone(),
            host: sonde_host::Settings {
                residents: self.residents.clone(),
                ..Default::default()
            },
            ..Settings::default()
        }
    }

    /// What `$1` stands for at the start of a line.
    fn probe(&self, template: &str) -> Result<String> {
        let pattern = self.flags.pattern.and_then(|name| self.flags.text(name));
        let events = match pattern {
            Some(pattern) if self.flags.is_set("regexp") => pattern::by_regex(pattern, |query| {
                let machine = self.settings().machine(&run::Target::Everything);
                machine
                    .list(query, false)
                    .map_err(|error| anyhow!("{error}"))
            })?,
            Some(pattern) => pattern::by_wildcard(pattern)?,
            None => "$1".into(),
        };
        Ok(expand(template, |name| match self.flags.pattern {
            Some(pattern) if pattern == name => events.clone(),
            _ => self.describe(name),
        }))
    }

    /// The tool's own text, then the target's macros and the libraries: one whole script.
    fn script(&self, means: &Means) -> Result<String> {
        let mut text = self.tool.text.to_owned();
        if let Some(template) = self.entries("probe").next() {
            let probe = self.probe(template)?;
            // `--show` needs no pattern, and then leaves both to the command line.
            let pattern = self.flags.pattern.and_then(|name| self.flags.text(name));
            if pattern.is_some() && text.contains("\n$2") {
                text = text.replace("\n$2", &format!("\n{}", pattern::returns(&probe)?));
            }
            text = text.replace("\n$1", &format!("\n{probe}"));
        }
        for name in &self.flags.names {
            let value = self.flags.text(name).unwrap_or_default();
            text = text.replace(&format!("{{{name}}}"), value);
        }
        text += "\n";
        let libraries = match means {
            Means::Kernel => {
                text += &self.target.macros();
                text += &format!("macro page_size() {{ {} }}\n", rustix::param::page_size());
                Vec::from_iter(["tasks"].into_iter().chain(self.entries("use")))
            }
            Means::EventPipe(_) if self.tool.is_for_dotnet() => self.entries("use").collect(),
            Means::EventPipe(_) => {
                Vec::from_iter(["eventpipe"].into_iter().chain(self.entries("eventpipe")))
            }
            Means::Process(_) => {
                Vec::from_iter(["unprivileged"].into_iter().chain(self.entries("fallback")))
            }
        };
        if self.entries("syscalls").next().is_some() {
            text += &Strace::table(&self.flags)?.macros();
        }
        for name in libraries.into_iter().flat_map(str::split_whitespace) {
            let library = LIBRARIES.iter().find(|(known, _)| *known == name);
            let (_, library) = library.with_context(|| format!("no library is called {name}"))?;
            text += &format!("\n// ---- lib/{name}.bt\n\n{library}");
        }
        Ok(text)
    }

    /// The flags that the script reads with `getopt`.
    fn named_parameters(&self, script: &str) -> Vec<(String, Option<String>)> {
        let flags = self.flags.values.iter();
        let read = flags.filter(|(name, _)| script.contains(&format!("getopt(\"{name}\"")));
        read.map(|(name, value)| (name.to_string(), value.clone()))
            .collect()
    }

    pub fn show(self) -> Result<u8> {
        let script = self.script(&match self.tool.is_for_dotnet() {
            true => Means::EventPipe(Vec::new()),
            false => Means::Kernel,
        })?;
        let words = self
            .named_parameters(&script)
            .into_iter()
            .map(|named| match named {
                (name, Some(value)) => format!(" --{name}={}", printable(&value)),
                (name, None) => format!(" --{name}"),
            });
        let (name, words) = (self.tool.name, String::from_iter(words));
        let child = if self.flags.command.is_some() {
            " -c COMMAND"
        } else {
            ""
        };
        let probe = if script.contains("\n$2") {
            " ENTRY RETURN"
        } else if script.contains("\n$1") {
            " PROBE"
        } else {
            ""
        };
        let dashes = if words.is_empty() { "" } else { " --" };
        run::print(&format!(
            "{script}\n// Run it with: sonde{child} {name}.bt{probe}{dashes}{words}\n"
        ))
    }

    pub fn prepare(&self) -> Result<(Source, Settings)> {
        let means = Means::choose(self.tool, &self.header, &self.flags)?;
        let text = self.script(&means)?;
        let script = Source::new(format!("{}.bt", self.tool.name), &text);
        let mut settings = self.settings();
        settings.compiler.named = self.named_parameters(&text);
        if !matches!(means, Means::Kernel) && !self.tool.is_for_dotnet() {
            let setting = ("BPFTRACE_MISSING_PROBES".into(), "ignore".into());
            settings.compiler.environment.push(setting);
            // The source announces itself.
            settings.log.quiet = true;
        }
        match means {
            Means::Kernel => {}
            Means::Process(target) => settings.unprivileged = Some(target),
            Means::EventPipe(pids) => {
                settings.host.without_kernel = true;
                settings.host.replay = self.flags.text("replay").map(Into::into);
                settings.pid.take_if(|_| self.flags.is_set("follow"));
                settings.other_pids = if settings.pid.is_none() {
                    pids
                } else {
                    Vec::new()
                };
            }
        }
        if !self.flags.is_set("inlines") {
            // Reading one library's debug info can cost more than all the rest of a run.
            let setting = ("BPFTRACE_SHOW_DEBUG_INFO".into(), "0".into());
            settings.compiler.environment.push(setting);
        }
        Ok((script, settings))
    }

    pub fn run(self) -> Result<u8> {
        let (script, mut settings) = self.prepare()?;
        if settings.unprivileged.is_none() && !self.tool.is_for_dotnet() {
            sonde_ebpf::read_types_ahead();
        }
        let is_strace = self.entries("syscalls").next().is_some();
        if let Some(note) = what_is_left_out(&self.flags, is_strace) {
            settings.log.write(&note);
        }
        let Some(words) = self.entries("stacks").next() else {
            settings.output.clone_from(&self.flags.output);
            if is_strace {
                settings.log.quiet |= self.flags.command.is_some();
                settings.prints_to_stderr = !self.flags.is_set("json");
                return run::run(script, &settings, &mut Strace::new(&self.flags)?);
            }
            return run::run(script, &settings, &mut Table::new(&self)?);
        };
        let mut stacks = Stacks::new(&self, words)?;
        if stacks.has_timeline() && script.text.contains("getopt(\"slice\"") {
            let slice = Some(Profile::SLICE.to_string());
            settings.compiler.named.push(("slice".into(), slice));
        }
        let status = run::run(script, &settings, &mut stacks)?;
        Ok(stacks.status().max(status))
    }
}
