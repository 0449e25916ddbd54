//! What every end-to-end test uses.
//!
//! ```ignore
//! use crate::harness::*;
//!
//! #[test]
//! fn counts_every_call() {
//!     on_every_kernel();
//!     let out = trace(
//!         "t:syscalls:sys_enter_getppid /pid == $1/ { @calls = count(); }",
//!         workload("getppid").args([1000, 2]),
//!     );
//!     assert_eq!(out.value("@calls"), 2000);
//! }
//! ```
//!
//! Tests run side by side on a machine that does other work, so a script must filter by pid,
//! command or cgroup. One that cannot, or that changes the system, starts with `needs!(Guest)`.

mod command;
mod kernel;
mod output;
mod process;
mod runtimes;
mod workloads;

use std::path::{Path, PathBuf};

pub use command::Cmd;
pub use kernel::{Need, in_guest, kernel_version, on_every_kernel, satisfied};
pub use output::Output;
pub use process::Process;
pub use runtimes::{DOTNET_VERSIONS, USER, conda, dotnet, user_folder};
pub use rustix::process::Signal;
pub use workloads::{all_workloads, workload_path};

/// The binary under test.
pub const SONDE: &str = env!("CARGO_BIN_EXE_sonde");

/// Ends the test as skipped unless the machine meets each [`Need`], and fails it where the kernel
/// should have met it. `cargo xtask test` runs the test in every guest too.
#[macro_export]
macro_rules! needs {
    ($($need:expr),+ $(,)?) => {
        if !$crate::harness::satisfied(&{
            use $crate::harness::Need::*;
            [$($need),+]
        }) {
            return;
        }
    };
}

/// `sonde ARGS`.
pub fn sonde<T: ToString>(args: impl IntoIterator<Item = T>) -> Cmd {
    program(SONDE).args(args)
}

/// `sonde -e TEXT`.
pub fn script(text: impl ToString) -> Cmd {
    sonde(["-e"]).arg(text)
}

/// A program from tests/workloads, named as for [`workload_path`].
pub fn workload(name: &str) -> Cmd {
    program(workload_path(name))
}

/// Any program, by its path or its name on `PATH`.
pub fn program(name: impl ToString) -> Cmd {
    Cmd::new(name.to_string())
}

/// Runs a script for the whole life of `target`, whose pid is the script's `$1`.
#[track_caller]
pub fn trace(text: impl ToString, target: Cmd) -> Output {
    script(text).tracing(target)
}

/// A path from the root of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// Puts in getppid's number, and the fields of `struct pt_regs` for a call's number and argument.
pub fn for_this_processor(text: &str) -> String {
    let (number, first) = match cfg!(target_arch = "x86_64") {
        true => ("orig_ax", "di"),
        false => ("syscallno", "orig_x0"),
    };
    let text = text.replace("GETPPID", &libc::SYS_getppid.to_string());
    text.replace("NUMBER", number).replace("FIRST", first)
}
