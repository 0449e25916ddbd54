//! What to record: `--providers`, `--profile` and `--clrevents`.

use anyhow::{Context, Result, bail, ensure};
use sonde_dotnet::ipc::{Provider, RUNTIME_PROVIDER, SAMPLE_PROVIDER};
use sonde_dotnet::methods::Methods;

const INFORMATIONAL: u8 = 4;
const VERBOSE: u8 = 5;
const LEVELS: [&str; 6] = [
    "logalways",
    "critical",
    "error",
    "warning",
    "informational",
    "verbose",
];
/// With this, the events of one request share an activity id.
pub const ACTIVITIES: (&str, u64, u8) =
    ("System.Threading.Tasks.TplEventSource", 0x80, INFORMATIONAL);
const SAMPLER: (&str, u64, u8) = (SAMPLE_PROVIDER, 0xf000_0000_0000, INFORMATIONAL);

pub struct Profile {
    name: &'static str,
    summary: &'static str,
    providers: &'static [(&'static str, u64, u8)],
}

impl Profile {
    pub fn providers(&self) -> impl Iterator<Item = Provider> {
        let rows = self.providers.iter();
        rows.map(|&(name, keywords, level)| Provider::new(name, keywords, level))
    }
}

/// The first is the default.
const PROFILES: &[Profile] = &[
    Profile {
        name: "cpu-sampling",
        summary: "Every thread's stack each millisecond, and the runtime's usual events (the default)",
        providers: &[SAMPLER, (RUNTIME_PROVIDER, 0x14_c14f_ccbd, INFORMATIONAL)],
    },
    Profile {
        name: "gc-verbose",
        summary: "Collections, exceptions, and a sample of the allocations",
        providers: &[(RUNTIME_PROVIDER, 0x8003, VERBOSE)],
    },
    Profile {
        name: "gc-collect",
        summary: "Collections alone, at little cost",
        providers: &[
            (RUNTIME_PROVIDER, 0x1, INFORMATIONAL),
            ("Microsoft-Windows-DotNETRuntimePrivate", 0x1, INFORMATIONAL),
        ],
    },
    Profile {
        name: "network",
        summary: "Outgoing HTTP requests, DNS lookups, sockets and TLS handshakes",
        providers: &[
            ACTIVITIES,
            ("System.Net.Http", !0, INFORMATIONAL),
            ("System.Net.NameResolution", !0, INFORMATIONAL),
            ("System.Net.Security", !0, INFORMATIONAL),
            ("System.Net.Sockets", !0, INFORMATIONAL),
        ],
    },
    Profile {
        name: "http",
        summary: "HTTP requests, those that ASP.NET Core serves and those that the program sends",
        providers: &[
            ACTIVITIES,
            ("Microsoft.AspNetCore.Hosting", !0, INFORMATIONAL),
            ("Microsoft-AspNetCore-Server-Kestrel", !0, INFORMATIONAL),
            ("System.Net.Http", !0, INFORMATIONAL),
        ],
    },
    Profile {
        name: "dotnet-common",
        summary: "Collections, loading, compiling, exceptions and threads",
        providers: &[(RUNTIME_PROVIDER, 0x10_0003_801d, INFORMATIONAL)],
    },
    Profile {
        name: "dotnet-sampled-thread-time",
        summary: "Every thread's stack each millisecond, and nothing else",
        providers: &[SAMPLER],
    },
];

/// The bit of each of the runtime's keywords.
#[rustfmt::skip]
const CLR_KEYWORDS: &[(&str, u8)] = &[
    ("gc", 0), ("gchandle", 1), ("assemblyloader", 2), ("fusion", 2), ("loader", 3), ("jit", 4),
    ("ngen", 5), ("startenumeration", 6), ("endenumeration", 7), ("security", 10),
    ("appdomainresourcemanagement", 11), ("jittracing", 12), ("interop", 13), ("contention", 14),
    ("exception", 15), ("threading", 16), ("jittedmethodiltonativemap", 17),
    ("overrideandsuppressngenevents", 18), ("type", 19), ("gcheapdump", 20),
    ("gcsampledobjectallocationhigh", 21), ("gcheapsurvivalandmovement", 22),
    ("gcheapcollect", 23), ("managedheapcollect", 23), ("gcheapandtypenames", 24),
    ("gcsampledobjectallocationlow", 25), ("perftrack", 29), ("stack", 30), ("threadtransfer", 31),
    ("debugger", 32), ("monitoring", 33), ("codesymbols", 34), ("eventsource", 35),
    ("compilation", 36), ("compilationdiagnostic", 37), ("methoddiagnostic", 38),
    ("typediagnostic", 39), ("jitinstrumentationdata", 40), ("profiler", 41), ("waithandle", 42),
    ("allocationsampling", 43),
];

#[derive(clap::Args)]
pub struct Choice {
    /// Providers, with commas between. Keywords are in hex and default to all; the level, to verbose
    #[arg(long, value_name = "NAME[:KEYWORDS[:LEVEL[:KEY=VALUE;...]]]")]
    providers: Vec<String>,
    /// Sets of providers, which `list-profiles` describes [default: cpu-sampling]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    profile: Vec<String>,
    /// The runtime's keywords by name, as in gc+exception
    #[arg(long, value_name = "NAME+NAME", value_delimiter = '+')]
    clrevents: Vec<String>,
    /// The level for --clrevents [default: informational]
    #[arg(long, value_name = "LEVEL", requires = "clrevents")]
    clreventlevel: Option<String>,
}

impl Choice {
    /// A provider that is asked for twice gets all that was asked.
    pub fn providers(&self, needs_names: bool) -> Result<Vec<Provider>> {
        let lists = self.providers.iter().flat_map(|list| split_list(list));
        let named = lists.map(|text| provider(text).with_context(|| format!("provider '{text}'")));
        let mut all = named.collect::<Result<Vec<_>>>()?;
        if !self.clrevents.is_empty() {
            let level = (self.clreventlevel.as_deref()).map_or(Ok(INFORMATIONAL), level)?;
            all.push(Provider::new(
                RUNTIME_PROVIDER,
                clr_keywords(&self.clrevents)?,
                level,
            ));
        }
        let profiles = self.profile.iter().map(|name| profile(name));
        let mut profiles = profiles.collect::<Result<Vec<_>>>()?;
        if profiles.is_empty() && all.is_empty() {
            profiles.push(&PROFILES[0]);
        }
        all.extend(profiles.into_iter().flat_map(Profile::providers));
        // A process that is killed does no rundown, so hear of methods as they are compiled too.
        let is_terse =
            |it: &Provider| it.name == RUNTIME_PROVIDER && (1..INFORMATIONAL).contains(&it.level);
        if needs_names && !all.iter().any(is_terse) {
            all.push(Provider {
                level: INFORMATIONAL,
                ..Methods::provider()
            });
        }
        all.into_iter().try_fold(Vec::new(), merge)
    }

    /// Collections have no stacks worth naming, and listing the methods costs more than they do.
    pub fn needs_names(&self) -> bool {
        let is_only_gc = matches!(&self.profile[..], [it] if it.eq_ignore_ascii_case("gc-collect"));
        !(is_only_gc && self.providers.is_empty() && self.clrevents.is_empty())
    }
}

pub fn merge(mut all: Vec<Provider>, new: Provider) -> Result<Vec<Provider>> {
    match (all.iter_mut()).find(|old| old.name.eq_ignore_ascii_case(&new.name)) {
        None => all.push(new),
        Some(old) => {
            let has_both = !old.arguments.is_empty() && !new.arguments.is_empty();
            ensure!(!has_both, "{} is given arguments twice", new.name);
            old.arguments += &new.arguments;
            old.keywords |= new.keywords;
            // Level 0 is everything.
            old.level = if old.level.min(new.level) == 0 {
                0
            } else {
                old.level.max(new.level)
            };
        }
    }
    Ok(all)
}

/// At each comma that is not between quotes.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let parts = list.split(move |it| {
        is_quoted ^= it == '"';
        it == ',' && !is_quoted
    });
    parts.map(str::trim)
}

fn provider(text: &str) -> Result<Provider> {
    let mut parts = text
        .splitn(4, ':')
        .map(|it| Some(it.trim()).filter(|it| !it.is_empty()));
    let mut next = || parts.next().flatten();
    let name = next().context("it has no name")?;
    let keywords = match next() {
        None | Some("*" | "-1") => !0,
        Some(hex) => u64::from_str_radix(hex.to_lowercase().trim_start_matches("0x"), 16)
            .ok()
            .with_context(|| format!("keywords are a number in hex, not '{hex}'"))?,
    };
    let level = next().map_or(Ok(VERBOSE), level)?;
    // DiagnosticSource's filters go one to a line, and are usually written with escapes.
    let escapes = [("\\r", "\r"), ("\\n", "\n"), ("\\\"", "\"")].into_iter();
    let arguments = next().unwrap_or_default().to_owned();
    let arguments = escapes.fold(arguments, |text, (from, to)| text.replace(from, to));
    ensure!(
        arguments.is_empty() || arguments.contains('='),
        "arguments are written KEY=VALUE;KEY=VALUE"
    );
    Ok(Provider::new(name, keywords, level).with_arguments(arguments))
}

pub fn level(text: &str) -> Result<u8> {
    let named = LEVELS.iter().position(|it| it.eq_ignore_ascii_case(text));
    match named.or(text.parse().ok()) {
        Some(level) => Ok(level.min(VERBOSE.into()) as u8),
        None => bail!(
            "a level is 0 to 5 or one of {}, not '{text}'",
            LEVELS.join(", ")
        ),
    }
}

fn clr_keywords(names: &[String]) -> Result<u64> {
    names.iter().try_fold(0, |all, name| {
        match CLR_KEYWORDS
            .iter()
            .find(|it| it.0.eq_ignore_ascii_case(name))
        {
            Some((_, bit)) => Ok(all | 1 << bit),
            None => {
                let known: Vec<_> = CLR_KEYWORDS.iter().map(|it| it.0).collect();
                bail!(
                    "the runtime has no keyword '{name}'. It has: {}",
                    known.join(", ")
                )
            }
        }
    })
}

pub fn profile(name: &str) -> Result<&'static Profile> {
    let found = PROFILES
        .iter()
        .find(|it| it.name.eq_ignore_ascii_case(name));
    found.with_context(|| format!("there is no profile '{name}'. `list-profiles` lists them."))
}

pub fn list_profiles() -> String {
    let row = |it: &Profile| format!("{:<27} {}\n", it.name, it.summary);
    PROFILES.iter().map(row).collect()
}

/// As `--providers` takes it.
pub fn describe(provider: &Provider) -> String {
    let Provider {
        name,
        keywords,
        level,
        arguments,
    } = provider;
    let colon = if arguments.is_empty() { "" } else { ":" };
    format!("{name}:{keywords:#x}:{level}{colon}{arguments}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(providers: &str, profile: &[&str], clrevents: &[&str]) -> Result<Vec<String>> {
        let choice = Choice {
            providers: vec![providers.into()],
            profile: profile.iter().map(|it| it.to_string()).collect(),
            clrevents: clrevents.iter().map(|it| it.to_string()).collect(),
            clreventlevel: None,
        };
        Ok(choice.providers(false)?.iter().map(describe).collect())
    }

    #[test]
    fn joins_what_each_flag_asks_for() {
        let providers = r#"A,B:0XF:Warning,b:10:2,C:::k="x:1,y\n";l=2"#;
        let expected = [
            "A:0xffffffffffffffff:5",
            "B:0x1f:3",
            "C:0xffffffffffffffff:5:k=\"x:1,y\n\";l=2",
            "Microsoft-Windows-DotNETRuntime:0xc003:5",
        ];
        assert_eq!(
            chosen(providers, &["gc-verbose"], &["Contention"]).unwrap(),
            expected
        );
    }

    #[test]
    fn names_what_is_wrong() {
        let error = |providers| format!("{:#}", chosen(providers, &[], &[]).unwrap_err());
        assert_eq!(error(":1"), "provider ':1': it has no name");
        assert!(error("A:xyz").contains("in hex, not 'xyz'"));
        assert!(error("A:1:loud").contains("not 'loud'"));
        assert!(error("A:1:1:a=1,A:1:1:a=2").contains("twice"));
    }
}
