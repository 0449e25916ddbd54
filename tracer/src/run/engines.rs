//! Which engine runs a script: the kernel's, the one in user space, or both.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use sonde_dotnet::ipc::{Port, Runtime};
use sonde_dsl::engine::Engine;
use sonde_dsl::ir::Program;
use sonde_dsl::probe::ProbeKind;
use sonde_dsl::source::{Source, Sources};
use sonde_ebpf::Compiled;
use sonde_unprivileged::{Selection, Unprivileged};
use sonde_user::dotnet::{DotnetFeed, Names, Origin};
use sonde_user::{Feed, Split, UserEngine};

use super::child::Child;
use super::{Goal, Settings, Sink, Target, print, write_file};
use crate::dotnet::last_words::LastWords;
use crate::{limits, privileges};

/// What a run's `dotnet` probes read. It must outlive the run's [`Target`].
#[derive(Default)]
pub struct Dotnet {
    origin: Option<Origin>,
    pub names: Names,
    _last_words: Option<LastWords>,
}

impl From<Origin> for Dotnet {
    fn from(origin: Origin) -> Self {
        Self {
            origin: Some(origin),
            ..Self::default()
        }
    }
}

/// Forks a command whose runtimes wait for us as they start, and again if they crash.
fn launch(words: &[OsString], settings: &Settings) -> Result<(Target, Dotnet)> {
    let port = Port::temporary()?;
    let setting = port.setting();
    let variables = [(Port::VARIABLE, &*setting)];
    let fork = || Child::fork(words, &variables, settings.tie, settings.log);
    let (child, last_words) = LastWords::of(fork, &port).context("Failed to fork child")?;
    let mut dotnet = Dotnet::from(Origin::Starting(port));
    last_words.on_hearing(dotnet.names.refresher());
    dotnet._last_words = Some(last_words);
    Ok((Target::Child(child), dotnet))
}

/// The target of a run, and the .NET runtimes in it if the script has probes there.
pub fn open_target(script: &Source, settings: &Settings) -> Result<(Target, Dotnet)> {
    if !matches!(settings.goal, Goal::Trace | Goal::Attach) || settings.unprivileged.is_some() {
        return Ok((Target::open(settings)?, Dotnet::default()));
    }
    let permission = privileges::check();
    let may_be_dotnet = ["dotnet", "import"]
        .iter()
        .any(|it| script.text.contains(it));
    let kinds = match may_be_dotnet || permission.is_err() {
        true => probe_kinds(script, settings),
        false => Vec::new(),
    };
    let is_dotnet = |kind: &Option<ProbeKind>| *kind == Some(ProbeKind::Dotnet);
    let needs_no_kernel = |kind: &Option<_>| kind.is_some_and(ProbeKind::needs_no_kernel);
    if !settings.host.without_kernel && !kinds.iter().all(needs_no_kernel) {
        let problem = "--replay runs only dotnet probes, with begin, end and interval";
        ensure!(settings.host.replay.is_none(), problem);
        permission?;
    }
    if let Some(path) = &settings.host.replay {
        return Ok((Target::Everything, Origin::File(path.clone()).into()));
    } else if !kinds.iter().any(is_dotnet) {
        return Ok((Target::open(settings)?, Dotnet::default()));
    } else if let Some(words) = &settings.command {
        return launch(words, settings);
    }
    let pids = settings.pid.iter().chain(&settings.other_pids);
    let mut runtimes: Vec<_> = pids
        .map(|&pid| Runtime::find(pid))
        .collect::<Result<_, _>>()?;
    if runtimes.is_empty() {
        let residents = settings.host.residents.iter();
        runtimes.extend(residents.filter_map(|&pid| Runtime::find(pid).ok()));
    }
    let target = match &runtimes[..] {
        [] => return Ok((Target::Everything, Dotnet::default())),
        // The end of its events tells when it has gone.
        [only] if only.pid() == 0 => Target::Everything,
        _ => Target::open(settings)?,
    };
    Ok((target, Origin::Running(runtimes).into()))
}

/// Of each probe that the script names. None, if it does not parse: compiling it will say why.
fn probe_kinds(script: &Source, settings: &Settings) -> Vec<Option<ProbeKind>> {
    let (machine, sources) = (
        settings.machine(&Target::Everything),
        &mut Sources::default(),
    );
    let patterns = sonde_dsl::probe_patterns(script.clone(), &settings.compiler, sources, &machine);
    let patterns = patterns.unwrap_or_default();
    patterns.iter().map(|it| sonde_host::kind_of(it)).collect()
}

pub struct Loaded {
    pub engine: Box<dyn Engine>,
    /// For a recording: nanoseconds since 1970 at which its clock read zero.
    pub clock_origin: Option<u64>,
}

/// `None` if the goal is reached without loading anything.
pub fn load(
    program: &Program,
    sources: &Sources,
    settings: &Settings,
    target: &Target,
    dotnet: &mut Dotnet,
    sink: &dyn Sink,
) -> Result<Option<Loaded>> {
    let loaded = |engine: Box<dyn Engine>| Loaded {
        engine,
        clock_origin: None,
    };
    if let Some(mut threads) = settings.unprivileged.clone() {
        if let Some(child) = target.child_pid() {
            threads.selection = Selection::Command(child);
        }
        limits::raise_for_tracing();
        let log = settings.log;
        let tell = Box::new(move |line: &str| log.write(&format!("{line}\n")));
        let engine = Unprivileged::new(program, threads, settings.processes.clone(), tell)?;
        return Ok(Some(loaded(Box::new(engine))));
    }
    let runs = matches!(settings.goal, Goal::Trace | Goal::Attach);
    let origin = dotnet.origin.take();
    let has_dotnet = sonde_user::has_dotnet_probes(program);
    let needs_kernel = sonde_user::needs_kernel(program);
    let can_use_kernel = || !runs || (origin.is_none() && privileges::check().is_ok());
    if !has_dotnet && (needs_kernel || can_use_kernel()) {
        return Ok(load_kernel(program, sources, settings, target, sink)?.map(loaded));
    }

    sonde_user::check_dotnet_probes(program)?;
    if has_dotnet && matches!(settings.goal, Goal::WriteObject(_)) {
        bail!("A BPF object cannot hold dotnet probes, which run in sonde itself");
    } else if has_dotnet && runs && origin.is_none() {
        bail!("A dotnet probe needs a process: give -p PID, a command, or --replay FILE");
    }
    let mut kernel = None;
    if needs_kernel {
        let split = Split::new(program)?;
        kernel = load_kernel(&split.kernel, sources, settings, target, sink)?.zip(Some(split));
    }
    if !runs {
        return Ok(None);
    }
    let origin = origin.filter(|it| has_dotnet || matches!(it, Origin::File(_)));
    let origin = origin.unwrap_or(Origin::Running(Vec::new()));
    let feed = Box::new(DotnetFeed::new(program, origin, dotnet.names.clone())?);
    let recorded_at = feed.recorded_at();
    Ok(Some(Loaded {
        engine: Box::new(match kernel {
            Some((kernel, split)) => UserEngine::mixed(split, kernel, feed),
            None => UserEngine::new(program, feed),
        }),
        clock_origin: recorded_at.map(|(start, unix_time)| unix_time.saturating_sub(start)),
    }))
}

fn load_kernel(
    program: &Program,
    sources: &Sources,
    settings: &Settings,
    target: &Target,
    sink: &dyn Sink,
) -> Result<Option<Box<dyn Engine>>> {
    if matches!(settings.goal, Goal::Trace | Goal::Attach) {
        let problem = "--replay cannot run a script that looks into the kernel";
        ensure!(settings.host.replay.is_none(), problem);
        privileges::check()?;
    }
    let options = sonde_ebpf::Options {
        pid: settings.pid.filter(|_| !settings.script_picks_processes),
        child: target
            .child_pid()
            .filter(|_| !settings.script_picks_processes),
        user_process: settings.user_process,
        verbose: settings.log.verbose || settings.show_verifier_log,
        drained_maps: (0..)
            .map(sonde_dsl::ir::MapId)
            .zip(&program.maps)
            .filter_map(|(id, map)| sink.drains(map).then_some(id))
            .collect(),
        processes: settings.processes.clone(),
        targets: settings.pid.into_iter().chain(target.child_pid()).collect(),
    };
    let compiled = Compiled::new(program, sources, &options)?;
    if settings.show_instructions {
        print(&compiled.listing())?;
    }
    match &settings.goal {
        Goal::Trace | Goal::Attach => {}
        Goal::Compile => return Ok(None),
        Goal::WriteObject(path) => return write_file(path, &compiled.to_elf()?).map(|()| None),
    }
    limits::raise_for_tracing();
    Ok(Some(Box::new(compiled.load()?)))
}
