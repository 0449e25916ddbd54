//! Throwaway virtual machines on Debian's kernels.
//!
//! A guest has no disk image. It sees this machine's files read-only, under a layer in its own
//! memory, and a job folder that carries the command in and the results out. It has no network.

mod image;
mod processor;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{packages, shell};
use image::Image;
pub use image::Kernel;
pub use processor::Processor;

/// Where a guest sees [`Guest::job_file`]s.
pub const JOB_FOLDER: &str = "/run/job";
const KERNEL_OPTIONS: [&str; 4] = [
    "quiet",
    // A kernel fault ends the guest at once.
    "oops=panic panic=-1",
    // On a busy machine an emulated timer ticks late, which is not a fault.
    "no_timer_check",
    // These are slow under emulation.
    "cryptomgr.notests mitigations=off",
];
const SCRATCH_DISK_BYTES: u64 = 512 << 20;
const CONSOLE_LINES_SHOWN: usize = 40;

/// A machine that is ready to boot.
pub struct Guest {
    kernel: Kernel,
    processor: Processor,
    image: Image,
    job: TempDir,
}

impl Guest {
    pub fn prepare(kernel: Kernel, processor: Processor) -> Result<Self> {
        packages::install(packages::GUEST)?;
        let system = processor.install_system()?;
        let job = TempDir::new()?;
        let image = Image::cached(kernel, processor)?;
        image.write_initramfs(&job.path().join("initramfs"), &system)?;
        File::create(job.path().join("disk"))?.set_len(SCRATCH_DISK_BYTES)?;
        Ok(Self {
            kernel,
            processor,
            image,
            job,
        })
    }

    pub fn name(&self) -> String {
        self.processor.name_of(self.kernel)
    }

    /// The path here of a file that the guest can write too.
    pub fn job_file(&self, name: &str) -> PathBuf {
        self.job.path().join(name)
    }

    /// Runs a shell command in the current folder, and returns its exit status. Its standard
    /// output is copied to `stdout` as it comes, and its standard error to ours.
    pub fn run(&self, command: &str, limit: Duration, stdout: &mut dyn Write) -> Result<u8> {
        let folder = shell::join([std::env::current_dir()?.to_string_lossy()]);
        let path = shell::join([self.processor.search_path().to_string_lossy()]);
        let home = shell::join([std::env::var("HOME").unwrap_or_default()]);
        let script = format!("export PATH={path} HOME={home}\ncd {folder} || exit\n{command}\n");
        fs::write(self.job_file("command"), script)?;
        let mut output = File::create_new(self.job_file("stdout"))?;
        let mut errors = File::create_new(self.job_file("stderr"))?;

        let mut qemu = Emulator(self.qemu().spawn().context("cannot start QEMU")?);
        let start = Instant::now();
        let fate = loop {
            let stopped = qemu.0.try_wait()?.is_some();
            io::copy(&mut output, stdout)?;
            io::copy(&mut errors, &mut io::stderr())?;
            if stopped {
                break "crashed".to_owned();
            }
            if start.elapsed() > limit {
                break format!("was still running after {limit:?}");
            }
            std::thread::sleep(Duration::from_millis(100));
        };
        let status = fs::read_to_string(self.job_file("status")).unwrap_or_default();
        status.trim().parse().ok().with_context(|| {
            let (kernel, console) = (self.name(), self.console_tail());
            format!("the {kernel} guest {fate}; its console ends:\n{console}")
        })
    }

    fn qemu(&self) -> Command {
        let job = self.job.path().display();
        let share = |tag: &str, options: String| {
            format!("local,mount_tag={tag},security_model=none,multidevs=remap,{options}")
        };
        let console = self.processor.console();
        let mut qemu = self.processor.emulator();
        // Emulation works everywhere, nested machines included. It gets one thread: with more,
        // a guest now and then crashes while its kernel patches its own text to attach a probe.
        qemu.args(["-accel", "tcg,thread=single", "-smp", "2", "-m", "2G"])
            .args(["-nodefaults", "-no-reboot", "-display", "none"])
            .args(["-serial", &format!("file:{job}/console")])
            .args(["-drive", &format!("if=virtio,format=raw,file={job}/disk")])
            .args(["-virtfs", &share("root", "path=/,readonly=on".into())])
            .args(["-virtfs", &share("job", format!("path={job}"))])
            .args(["-initrd", &format!("{job}/initramfs")])
            .arg("-kernel")
            .arg(self.image.kernel())
            .arg("-append")
            .arg(format!("console={console} {}", KERNEL_OPTIONS.join(" ")))
            .stdin(Stdio::null());
        qemu
    }

    fn console_tail(&self) -> String {
        let console = fs::read(self.job_file("console")).unwrap_or_default();
        let console = String::from_utf8_lossy(&console);
        let lines: Vec<_> = console.lines().collect();
        lines[lines.len().saturating_sub(CONSOLE_LINES_SHOWN)..].join("\n")
    }
}

struct Emulator(Child);

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
