//! The Debian package. Its fixed files are in packaging/debian.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::tree::Tree;
use super::{Binary, Packer, VERSION, add_manual, deb_file, notices};
use crate::shell::{Run, repository};

const DOC: &str = "usr/share/doc/sonde";
const SETTINGS: &str = "etc/default/sonde";

/// Each file of packaging/debian, and where it goes.
const FIXED: [(&str, &str); 6] = [
    ("default", SETTINGS),
    ("sonde.service", "lib/systemd/system/sonde.service"),
    ("lintian-overrides", "usr/share/lintian/overrides/sonde"),
    ("postinst", "DEBIAN/postinst"),
    ("prerm", "DEBIAN/prerm"),
    ("postrm", "DEBIAN/postrm"),
];

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/sonde"),
    ("fish", "usr/share/fish/vendor_completions.d/sonde.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_sonde"),
];

impl Packer {
    /// `runnable` is a sonde for this machine.
    pub(super) fn deb(&self, binary: &Binary, runnable: &Path) -> Result<()> {
        let tree = Tree::new()?;
        let sources = repository().join("packaging/debian");
        binary.strip_to(&tree.place("usr/bin/sonde")?)?;
        for (source, name) in FIXED {
            tree.copy(name, &sources.join(source))?;
        }
        for (shell, name) in COMPLETIONS {
            let script = Command::new(runnable).args(["completions", shell]).read()?;
            tree.write(name, script)?;
        }
        let pages = tree.place("usr/share/man/man1")?;
        Command::new(runnable).arg("manual").arg(pages).run()?;
        add_manual(&tree, DOC)?;
        tree.write(format!("{DOC}/copyright"), notices::of(binary)?)?;
        tree.write(format!("{DOC}/changelog"), self.changelog()?)?;
        tree.copy(format!("{DOC}/NEWS"), &repository().join("CHANGELOG.md"))?;
        tree.shell(&format!(
            "gzip -9 --no-name usr/share/man/man1/* {DOC}/changelog {DOC}/NEWS
             find lib usr -type f | sort | xargs -d '\n' md5sum > DEBIAN/md5sums"
        ))?;
        tree.write("DEBIAN/conffiles", format!("/{SETTINGS}\n"))?;
        let control = fs::read_to_string(sources.join("control"))?;
        let fields = self.fields(binary, &tree)? + "Description:";
        tree.write("DEBIAN/control", control.replace("Description:", &fields))?;
        tree.settle_modes()?;
        tree.shell(&format!("find . -exec touch --date=@{} {{}} +", self.time))?;

        Command::new("dpkg-deb")
            .args(["--root-owner-group", "-Zgzip", &format!("-z{}", self.level)])
            .arg("--build")
            .arg(tree.root())
            .arg(self.folder.join(deb_file(binary.architecture)))
            .env("SOURCE_DATE_EPOCH", self.time.to_string())
            .read()
            .map(drop)
    }

    fn fields(&self, binary: &Binary, tree: &Tree) -> Result<String> {
        let sizes = tree.shell("find etc lib usr -type f -printf '%s\n'")?;
        let sizes = sizes.lines().flat_map(str::parse::<u64>);
        let kibibytes: u64 = sizes.map(|size| size.div_ceil(1024)).sum();
        let linked = binary.linked_packages()?;
        let linked = linked.iter().map(|name| binary.source_of(name));
        let fields = [
            ("Version", VERSION.into()),
            ("Architecture", binary.architecture.debian_name().into()),
            ("Maintainer", self.maintainer.clone()),
            ("Installed-Size", kibibytes.to_string()),
            ("Depends", binary.depends()?),
            (
                "Built-Using",
                linked.collect::<Result<Vec<_>>>()?.join(", "),
            ),
        ];
        let lines = fields.map(|(name, value)| format!("{name}: {value}\n"));
        Ok(lines.concat())
    }

    fn changelog(&self) -> Result<String> {
        let (maintainer, date) = (&self.maintainer, self.date("--rfc-email")?);
        Ok(format!(
            "sonde ({VERSION}) stable; urgency=medium\n\n  * See NEWS.gz.\n\n -- {maintainer}  {date}\n"
        ))
    }
}
