//! The Debian package, installed by dpkg under a root of its own.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use xtask::package::{Architecture, deb_file};

use super::{FOLDER, packed, runs_a_one_liner_and_a_tool};
use crate::harness::*;

fn dpkg(root: &Path) -> Cmd {
    // That root has no C library for dpkg to find, nor a shell for the package's scripts.
    let forced = "--force-depends,script-chrootless";
    let options = [forced.into(), format!("--root={}", root.display())];
    program("dpkg").args(options).arg("--log=/dev/null")
}

fn install() -> TempDir {
    let root = TempDir::new().unwrap();
    let file = packed(&deb_file(Architecture::NATIVE));
    dpkg(root.path()).args(["--install", &file]).run();
    root
}

/// What is typed, and something that a shell should then offer.
const COMPLETED: [(&str, &str); 6] = [
    ("sonde opens", "opensnoop"),
    ("sonde --cont", "--container"),
    ("sonde opensnoop --fai", "--failed"),
    ("sonde dotnet gcpa", "gcpauses"),
    ("sonde dotnet trace list-p", "list-profiles"),
    ("sonde dotnet trace collect --format spe", "speedscope"),
];

#[test]
fn it_installs_runs_and_leaves_nothing() {
    let root = install();
    let path = |name: &str| root.path().join(name).display().to_string();
    runs_a_one_liner_and_a_tool(|words| program(path("usr/bin/sonde")).args(words));

    let tools = program(path("usr/bin/sonde")).arg("tools").run();
    let tools = tools
        .lines()
        .into_iter()
        .flat_map(|it| it.split(' ').next());
    for name in tools.chain(["serve", "dtrace", "dotnet-dump-analyze"]) {
        let page = path(&format!("usr/share/man/man1/sonde-{name}.1.gz"));
        assert!(fs::exists(&page).unwrap(), "no {page}");
    }
    let man = program("man").args(["--warnings", "-M", &path("usr/share/man")]);
    let page = man.args(["sonde", "opensnoop"]).run();
    page.has("Only opens that failed").has("sonde opensnoop -x");

    let complete = r#"source "$0"; read -a COMP_WORDS <<<"$1"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _sonde sonde "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    let script = path("usr/share/bash-completion/completions/sonde");
    for (typed, offered) in COMPLETED {
        let bash = program("bash").args(["-c", complete, &script, typed]);
        bash.run().is(offered);
    }

    let notices = fs::read_to_string(path("usr/share/doc/sonde/copyright")).unwrap();
    for text in [
        "COMMON DEVELOPMENT AND DISTRIBUTION LICENSE",
        "libelf-dev: from elfutils",
        "GNU Lesser General Public License",
        "\nlibbpf-sys ",
        "\nring ",
    ] {
        assert!(
            notices.to_lowercase().contains(&text.to_lowercase()),
            "no {text}"
        );
    }
    assert!(!notices.contains("\naya "), "only tests use aya");

    assert!(!fs::exists(path("etc/systemd")).unwrap(), "it is enabled");
    dpkg(root.path()).args(["--verify", "sonde"]).run().is("");
    dpkg(root.path()).args(["--remove", "sonde"]).run();
    assert!(fs::exists(path("etc/default/sonde")).unwrap());
    dpkg(root.path()).args(["--purge", "sonde"]).run();
    let left = program("find").args([&path(""), "-type", "f", "!", "-path", "*/dpkg/*"]);
    left.run().is("");
}

#[test]
#[ignore = "cargo xtask dist runs it"]
fn lintian_apt_and_systemd_accept_it() {
    for architecture in [Architecture::X86_64, Architecture::Arm64] {
        if FOLDER.join(deb_file(architecture)).exists() {
            let lintian = program("lintian").args(["--fail-on", "error,warning"]);
            lintian
                .arg(packed(&deb_file(architecture)))
                .timeout(600)
                .run();
        }
    }
    let file = packed(&deb_file(Architecture::NATIVE));
    let apt = program("apt-get").args(["install", "--simulate", "--reinstall", &file]);
    apt.arg("--allow-downgrades").run().has("Inst sonde");

    let root = install();
    let unit = root.path().join("lib/systemd/system/sonde.service");
    let text = fs::read_to_string(&unit).unwrap();
    let moved = format!("={}/usr/bin/sonde", root.path().display());
    fs::write(&unit, text.replace("=/usr/bin/sonde", &moved)).unwrap();
    let analyze = program("systemd-analyze");
    let analyze = analyze.env("MANPATH", root.path().join("usr/share/man").display());
    let verify = analyze.clone().arg("verify").arg(unit.display());
    verify.run().stderr_lacks("sonde");
    // Its score of exposure, out of 100. A unit with no restriction has 96.
    let security = ["security", "--offline=true", "--threshold=40"];
    analyze.args(security).arg(unit.display()).run();
}

#[test]
#[ignore = "cargo xtask dist runs it"]
fn zsh_and_fish_complete() {
    let root = install();
    let share = root.path().join("usr/share").display().to_string();
    let fish = format!("source {share}/fish/vendor_completions.d/sonde.fish; complete -C $argv");
    // zsh completes only on a terminal.
    let zsh = r#"zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell "fpath+=($0/zsh/vendor-completions); autoload compinit; compinit -uD"
        zpty -w shell 'sonde() { echo "ran sonde $* ." }'
        zpty -w shell "$1"$'\t'; zpty -r shell seen '*ran sonde [a-z-]* .*'; echo "${seen##*ran }""#;
    for (typed, offered) in COMPLETED {
        let fish = program("fish").args(["--no-config", "-c", &fish, "--", typed]);
        fish.run().has(offered);
        let zsh = program("zsh").args(["-fc", zsh, &share, typed]);
        zsh.run().has(&format!("{offered} ."));
    }
}
