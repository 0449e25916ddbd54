//! What /proc says of processes and threads.
//!
//! A thread can give itself a name of any bytes, and that name is in most of these files. One that
//! has exited gives `None`, or nothing.

mod cpus;
mod memory;
mod stat;
mod status;

use std::fs::{self, File};
use std::io::Read;

pub use cpus::{CpuWatch, online_cpus, present_cpus};
pub use memory::{headroom, own_memory};
pub use stat::{Stat, Usage};
pub use status::Status;

/// One of a thread's files. `/proc/TID/stat` would give the sums of its process.
pub fn read(tid: u32, file: &str) -> Option<Vec<u8>> {
    // One call reads any of them whole, and `fs::read` makes three more.
    let mut file = File::open(format!("/proc/{tid}/task/{tid}/{file}")).ok()?;
    let mut bytes = vec![0; 4096];
    let length = file.read(&mut bytes).ok()?;
    bytes.truncate(length);
    if length == 4096 {
        file.read_to_end(&mut bytes).ok()?;
    }
    Some(bytes)
}

pub fn text(tid: u32, file: &str) -> Option<String> {
    read(tid, file).map(|bytes| String::from_utf8_lossy(&bytes).into())
}

pub fn name(tid: u32) -> Option<Vec<u8>> {
    let mut name = read(tid, "comm")?;
    name.pop();
    Some(name)
}

pub fn processes() -> Vec<u32> {
    ids_in("/proc")
}

pub fn threads(pid: u32) -> Vec<u32> {
    ids_in(&format!("/proc/{pid}/task"))
}

fn ids_in(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}
