//! BCC's patterns for events, as probes.

use anyhow::{Result, anyhow, bail, ensure};
use regex_lite::Regex;

/// Whether the text can stand between quotes in a script.
pub fn is_plain(text: &str) -> bool {
    text.chars().all(|c| !c.is_control() && !"\"\\".contains(c))
}

/// The probe, up to the name of the event, and that name.
pub fn split(pattern: &str) -> Result<(String, &str)> {
    ensure!(
        is_plain(pattern),
        "a pattern cannot hold quotes or backslashes"
    );
    let file = |name: &str| match name {
        // `c` is libc, but `bash` is a program.
        _ if name.contains(['/', '.']) || name.starts_with("lib") || is_on_path(name) => {
            name.into()
        }
        _ => format!("lib{name}"),
    };
    let (kind, rest) = match pattern.split_once(':') {
        Some((kind @ ("p" | "t" | "u"), rest)) if rest.contains(':') => (kind, rest),
        _ => ("p", pattern),
    };
    Ok(match (kind, rest.split_once(':').unwrap_or(("", rest))) {
        (_, (_, "")) => bail!("'{pattern}' names no event"),
        ("t", (category, name)) => (format!("tracepoint:{}:", quoted(category)), name),
        ("u", (library, name)) if name.contains(':') => {
            let (provider, name) = name.split_once(':').unwrap_or_default();
            (
                format!("usdt:{}:{}:", quoted(&file(library)), quoted(provider)),
                name,
            )
        }
        ("u", (library, name)) => (format!("usdt:{}:*:", quoted(&file(library))), name),
        (_, ("", name)) if pattern.starts_with(':') => ("uprobe:".into(), name),
        (_, ("", name)) => ("kprobe:".into(), name),
        (_, (library, name)) => (format!("uprobe:{}:", quoted(&file(library))), name),
    })
}

fn is_on_path(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| directory.join(name).is_file())
}

fn quoted(part: &str) -> String {
    match part
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_*./".contains(c))
    {
        true => part.into(),
        false => format!("\"{part}\""),
    }
}

/// The probe for a pattern whose last part may hold `*`.
pub fn by_wildcard(pattern: &str) -> Result<String> {
    let (start, name) = split(pattern)?;
    Ok(start + &quoted(name))
}

/// The probes for a pattern whose last part is a regular expression. `list` expands wildcards.
pub fn by_regex(pattern: &str, list: impl FnOnce(&str) -> Result<Vec<String>>) -> Result<String> {
    let (place, expression) = pattern.split_at(pattern.rfind(':').map_or(0, |at| at + 1));
    let regex = Regex::new(expression);
    let regex = regex.map_err(|error| anyhow!("bad regular expression '{expression}': {error}"))?;
    let (start, _) = split(&format!("{place}*"))?;
    let listed = list(&format!("{start}*"))?;
    let names = listed.iter().filter_map(|probe| probe.rsplit(':').next());
    // As in BCC, a match starts at the start of the name.
    let is_match = |name: &&str| regex.find(name).is_some_and(|found| found.start() == 0);
    let mut probes = Vec::from_iter(
        names
            .filter(is_match)
            .map(|name| start.clone() + &quoted(name)),
    );
    probes.sort();
    probes.dedup();
    ensure!(!probes.is_empty(), "nothing matches '{pattern}'");
    Ok(probes.join(", "))
}

/// The probes on the returns of the same functions.
pub fn returns(probes: &str) -> Result<String> {
    match probes.split_once("probe:") {
        Some((kind @ ("k" | "u"), _)) => {
            let [entry, exit] = ["", "ret"].map(|ret| format!(", {kind}{ret}probe:"));
            Ok(format!(", {probes}").replace(&entry, &exit)[2..].into())
        }
        _ => bail!("only a function can be timed, and '{probes}' is none"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_becomes_its_probe() {
        for (pattern, probe) in [
            ("tcp_send*", "kprobe:tcp_send*"),
            ("p::vfs_read", "kprobe:vfs_read"),
            (":main", "uprobe:main"),
            ("c:malloc", "uprobe:libc:malloc"),
            ("p:/opt/my app:main", "uprobe:\"/opt/my app\":main"),
            ("t:sched:sched_switch", "tracepoint:sched:sched_switch"),
            ("u:./node:gc__*", "usdt:./node:*:gc__*"),
        ] {
            assert_eq!(by_wildcard(pattern).unwrap(), probe);
        }
    }

    #[test]
    fn a_regular_expression_picks_from_the_list() {
        let listed = ["kprobe:tcp_send", "kprobe:do_tcp_send", "kprobe:tcp_recv"];
        let probes = by_regex(r"tcp_\w+d$", |_| Ok(listed.map(String::from).into()));
        assert_eq!(probes.unwrap(), "kprobe:tcp_send");
    }
}
