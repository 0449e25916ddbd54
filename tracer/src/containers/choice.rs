//! `--container` and `--pod`: from a name to a cgroup.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use sonde_dsl::diagnostic::did_you_mean;
use sonde_report::profile::printable;

use super::{Container, host_root, of_cgroup};
use crate::directory;
use crate::tools::cgroup_directory;

/// Shorter ones match by chance.
const SHORTEST_ID: usize = 4;

pub struct Chosen {
    /// The directory of the cgroup that holds all of it and nothing else.
    pub cgroup: PathBuf,
    /// Its processes now.
    pub residents: Vec<u32>,
}

impl Chosen {
    pub fn cgroup_id(&self) -> Result<u64> {
        Ok(self.cgroup.metadata()?.ino())
    }
}

/// A container by its name or the start of its id, in a pod by `NAMESPACE/NAME` or `NAME`.
pub fn choose(container: Option<&str>, pod: Option<&str>) -> Result<Option<Chosen>> {
    if container.is_none() && pod.is_none() {
        return Ok(None);
    }
    let all = running();
    let path = pick(&all, container, pod)?;
    let cgroup = cgroup_directory(&path.to_string_lossy())?;
    let mut residents = sonde_unprivileged::cgroup_members(&cgroup);
    residents.sort_unstable();
    Ok(Some(Chosen { cgroup, residents }))
}

/// Each container with its outermost cgroup.
fn running() -> Vec<(PathBuf, Container)> {
    let paths = directory::cgroups().into_iter();
    let mut paths =
        Vec::from_iter(paths.map(|(_, path)| PathBuf::from(&*String::from_utf8_lossy(&path))));
    paths.sort();
    let mut found: Vec<(PathBuf, Container)> = Vec::new();
    for path in paths {
        // One that has been restarted can leave an empty cgroup behind.
        let is_populated = || {
            let directory = cgroup_directory(&path.to_string_lossy());
            let events = directory.and_then(|it| Ok(fs::read_to_string(it.join("cgroup.events"))?));
            events.is_ok_and(|events| events.contains("populated 1"))
        };
        if let Some(container) = of_cgroup(host_root(), &path.to_string_lossy())
            && found.iter().all(|(_, known)| *known != container)
            && is_populated()
        {
            found.push((path, container));
        }
    }
    found
}

fn pick<'a>(
    all: &'a [(PathBuf, Container)],
    container: Option<&str>,
    pod: Option<&str>,
) -> Result<&'a Path> {
    let mut left = Vec::from_iter(all);
    let list = |left: &[&(PathBuf, Container)], show: fn(&Container) -> String| {
        let mut names = Vec::from_iter(left.iter().map(|(_, it)| show(it)));
        names.dedup();
        printable(&names.join(", ")).into_owned()
    };
    let hint = |wanted, names: Vec<&str>| {
        let usual = "sonde must see the host's cgroups, and its container runtime's files.";
        printable(&did_you_mean(wanted, names).unwrap_or(usual.into())).into_owned()
    };
    if let Some(pod) = pod {
        let short = |it: &'a Container| it.pod.rsplit('/').next().unwrap_or_default();
        left.retain(|(_, it)| !it.pod.is_empty() && (it.pod == pod || short(it) == pod));
        let Some((_, first)) = left.first() else {
            let names = all.iter().map(|(_, it)| short(it)).collect();
            bail!("No pod called '{pod}' is running. {}", hint(pod, names));
        };
        ensure!(
            left.iter().all(|(_, it)| it.pod == first.pod),
            "Several pods are called '{pod}': {}",
            list(&left, |it| it.pod.clone())
        );
    }
    let Some(name) = container else {
        // The pod's own cgroup also holds the containers that start later.
        let holds_pod = |path: &&Path| left.iter().all(|(own, _)| own.starts_with(path));
        let cgroup = left[0]
            .0
            .ancestors()
            .skip(1)
            .find(holds_pod)
            .unwrap_or("/".as_ref());
        let inside = all.iter().filter(|(path, _)| path.starts_with(cgroup));
        ensure!(
            inside.count() == left.len() && cgroup.parent().is_some(),
            "That pod has no cgroup of its own: choose one of its containers with --container"
        );
        return Ok(cgroup);
    };
    let names = left.iter().map(|(_, it)| &*it.name).collect();
    let has_name = left.iter().any(|(_, it)| it.name == name);
    left.retain(|(path, it)| match has_name {
        true => it.name == name,
        false if name.len() < SHORTEST_ID => false,
        false => {
            it.id.starts_with(name)
                || name.starts_with(&it.id) && path.to_string_lossy().contains(name)
        }
    });
    match left[..] {
        [(path, _)] => Ok(path),
        [] => bail!(
            "No container called '{name}' is running. {}",
            hint(name, names)
        ),
        _ => bail!(
            "Several containers are called '{name}'. Give an id, or --pod: {}",
            list(&left, |it| format!("{} {}", it.id, it.pod)
                .trim_end()
                .into())
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_mean_one_thing() {
        let all = [
            ("/k/pod1/aaaa1111", "web", "shop/front"),
            ("/k/pod1/bbbb2222", "proxy", "shop/front"),
            ("/k/pod2/cccc3333", "web", "test/front"),
        ];
        let all = all.map(|(path, name, pod)| {
            let (name, id, pod) = (name.into(), path[8..14].into(), pod.into());
            (PathBuf::from(path), Container { name, id, pod })
        });
        for (container, pod, expected) in [
            (Some("proxy"), None, "/k/pod1/bbbb2222"),
            (Some("cccc"), None, "/k/pod2/cccc3333"),
            (Some("cccc3333"), None, "/k/pod2/cccc3333"),
            (Some("web"), Some("test/front"), "/k/pod2/cccc3333"),
            (None, Some("shop/front"), "/k/pod1"),
            (None, Some("test/front"), "/k/pod2"),
            (
                Some("web"),
                None,
                "Give an id, or --pod: aaaa11 shop/front, cccc33 test/front",
            ),
            (
                None,
                Some("front"),
                "called 'front': shop/front, test/front",
            ),
            (Some("proxi"), None, "proxy"),
        ] {
            let said = pick(&all, container, pod)
                .map_or_else(|it| it.to_string(), |it| it.display().to_string());
            assert!(
                said == expected || !said.starts_with('/') && said.contains(expected),
                "{said}"
            );
        }
    }
}
