//! The OCI image: sonde, the libraries that it and .NET's DAC need, and certificates. No shell.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::tree::Tree;
use super::{Architecture, Binary, IMAGE_FILE, Packer, VERSION, notices, sha256};
use crate::shell::{Run, is_root};

/// Debian's packages, and what is taken from each.
const LIBRARIES: [(&str, &str); 3] = [
    (
        "libc6",
        "libc.so.6 libm.so.6 libdl.so.2 libpthread.so.0 librt.so.1",
    ),
    ("libgcc-s1", "libgcc_s.so.1"),
    ("libstdc++6", "libstdc++.so.6"),
];

const MEDIA: &str = "application/vnd.oci.image";

impl Packer {
    pub(super) fn image(&self, binaries: &[&Binary]) -> Result<()> {
        let layout = Tree::new()?;
        let manifests = binaries.iter().map(|it| self.manifest(it, &layout));
        let platforms = index(manifests.collect::<Result<_>>()?);
        let mut image = add_document(&layout, "index", &platforms)?;
        image["annotations"] = json!({"org.opencontainers.image.ref.name": VERSION});
        layout.write("index.json", index(vec![image]).to_string())?;
        layout.write("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)?;
        layout.archive(&self.folder.join(IMAGE_FILE), self.time)
    }

    /// Adds the image for one platform, and returns its descriptor.
    fn manifest(&self, binary: &Binary, layout: &Tree) -> Result<Value> {
        let archive = layout.place("layer.tar")?;
        files(binary)?.archive(&archive, self.time)?;
        let unpacked = format!("sha256:{}", sha256(&archive)?);
        self.gzip().arg(&archive).run()?;
        let packed = archive.with_extension("tar.gz");
        let layer = add_blob(layout, "layer.v1.tar+gzip", &packed)?;

        let platform = json!({"os": "linux", "architecture": binary.architecture.debian_name()});
        let config = json!({
            "created": self.date("+%FT%TZ")?,
            "os": platform["os"],
            "architecture": platform["architecture"],
            "config": {
                "Entrypoint": ["/usr/bin/sonde"],
                "Env": ["PATH=/usr/bin"],
                "Labels": {
                    "org.opencontainers.image.title": "sonde",
                    "org.opencontainers.image.version": VERSION,
                },
            },
            "rootfs": {"type": "layers", "diff_ids": [unpacked]},
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": format!("{MEDIA}.manifest.v1+json"),
            "config": add_document(layout, "config", &config)?,
            "layers": [layer],
        });
        let mut descriptor = add_document(layout, "manifest", &manifest)?;
        descriptor["platform"] = platform;
        Ok(descriptor)
    }
}

/// Unpacks one platform of the image in `folder`, with tools that check each digest. Returns the
/// path of its bundle, which is `bundle` in `within`.
pub fn unpack_image(folder: &Path, architecture: Architecture, within: &Path) -> Result<PathBuf> {
    let source = format!("oci-archive:{}", folder.join(IMAGE_FILE).display());
    let mut skopeo = Command::new("skopeo");
    skopeo.args(["--override-arch", architecture.debian_name(), "copy"]);
    skopeo.args([&source, "oci:layout:sonde"]);
    skopeo.current_dir(within).read_quietly()?;
    let mut umoci = Command::new("umoci");
    umoci.args(["unpack", "--image", "layout:sonde"]);
    umoci.args((!is_root()).then_some("--rootless"));
    umoci.arg("bundle").current_dir(within).read_quietly()?;
    Ok(within.join("bundle"))
}

fn files(binary: &Binary) -> Result<Tree> {
    let tree = Tree::new()?;
    binary.strip_to(&tree.place("usr/bin/sonde")?)?;
    tree.write("usr/share/doc/sonde/copyright", notices::of(binary)?)?;
    notices::add_long_licences(&tree, "usr/share/common-licenses")?;
    tree.link("lib", "usr/lib")?;
    let folder = format!("usr/lib/{}", binary.architecture.gnu_name());
    let library = |name: &str| binary.system.join(&folder).join(name);
    let mut sources = String::new();
    for (package, names) in LIBRARIES {
        for name in names.split(' ') {
            tree.copy(format!("{folder}/{name}"), &library(name))?;
        }
        let notice = format!("usr/share/doc/{package}/copyright");
        tree.copy(&notice, &binary.system.join(&notice))?;
        sources += &format!("{package}: from Debian's {}\n", binary.source_of(package)?);
    }
    tree.write("usr/share/doc/sources", sources)?;
    let loader = binary.loader.as_deref().context("it is static")?;
    let name = loader.rsplit('/').next().unwrap_or(loader);
    tree.copy(loader.trim_start_matches('/'), &library(name))?;

    // Not this machine's bundle, which may trust authorities of its owner's.
    let authorities = tree.shell("cat /usr/share/ca-certificates/mozilla/*.crt")?;
    tree.write("etc/ssl/certs/ca-certificates.crt", authorities)?;
    let notice = "usr/share/doc/ca-certificates/copyright";
    tree.copy(notice, &Path::new("/").join(notice))?;
    let users = "root:x:0:0::/:/nonexistent\nnobody:x:65534:65534::/:/nonexistent\n";
    tree.write("etc/passwd", users)?;
    tree.write("etc/group", "root:x:0:\nnogroup:x:65534:\n")?;
    fs::create_dir(tree.place("tmp")?)?;
    Ok(tree)
}

fn index(manifests: Vec<Value>) -> Value {
    let kind = format!("{MEDIA}.index.v1+json");
    json!({"schemaVersion": 2, "mediaType": kind, "manifests": manifests})
}

fn add_document(layout: &Tree, kind: &str, document: &Value) -> Result<Value> {
    layout.write("document", document.to_string())?;
    add_blob(
        layout,
        &format!("{kind}.v1+json"),
        &layout.place("document")?,
    )
}

/// Moves a file among the blobs, and returns its descriptor.
fn add_blob(layout: &Tree, kind: &str, file: &Path) -> Result<Value> {
    let (sum, size) = (sha256(file)?, fs::metadata(file)?.len());
    fs::rename(file, layout.place(format!("blobs/sha256/{sum}"))?)?;
    let digest = format!("sha256:{sum}");
    Ok(json!({"mediaType": format!("{MEDIA}.{kind}"), "digest": digest, "size": size}))
}
