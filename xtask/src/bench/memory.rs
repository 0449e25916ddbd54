//! The memory that a running tracer answers for, in user space and in the kernel.

use std::collections::BTreeMap;
use std::fs;

/// The peak of a process's resident size and what it holds in the kernel, taken together.
#[derive(Debug, Clone, Copy, Default)]
pub struct Memory {
    pub total: f64,
    /// The kernel's part of the total.
    pub kernel: f64,
    /// Rings are the kernel's memory, but once mapped they may show in the resident size too.
    counted_twice: f64,
}

impl Memory {
    /// Takes one more look, which finds nothing if the process is exiting.
    pub fn observe(&mut self, pid: u32) -> Option<()> {
        let read = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).ok();
        let resident_peak = kibibytes(field(&read("status")?, "VmHWM")?)?;
        let mut kernel: f64 = bpf_objects(pid).values().sum();
        let mut resident_rings = 0.0;
        let mut mapping = "";
        for line in read("smaps")?.lines() {
            let is_perf_ring = mapping.ends_with("[perf_event]");
            match line.split_once(':') {
                Some(("Size", size)) if is_perf_ring => kernel += kibibytes(size)?,
                Some(("Rss", size)) if is_perf_ring || mapping.ends_with("bpf-map") => {
                    resident_rings += kibibytes(size)?;
                }
                Some((start, _)) if start.contains('-') => mapping = line,
                _ => {}
            }
        }
        // The resident peak still includes a ring that has since been unmapped.
        self.counted_twice = self.counted_twice.max(resident_rings);
        let total = resident_peak - self.counted_twice + kernel;
        if total > self.total {
            (self.total, self.kernel) = (total, kernel);
        }
        Some(())
    }
}

/// The bytes of each BPF map and program that the process has open.
pub fn bpf_objects(pid: u32) -> BTreeMap<String, f64> {
    bpf_figures(pid, "memlock")
}

/// A field of each BPF map and program that has it, among those that the process has open.
pub fn bpf_figures(pid: u32, name: &str) -> BTreeMap<String, f64> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo"))
        .into_iter()
        .flatten();
    descriptors
        .filter_map(|entry| {
            let info = fs::read_to_string(entry.ok()?.path()).ok()?;
            let is_id = |line: &&str| line.starts_with("map_id") || line.starts_with("prog_id");
            let id = info.lines().find(is_id)?.to_owned();
            Some((id, field(&info, name)?.parse().ok()?))
        })
        .collect()
}

/// The value on a `name: value` line, as in most files of /proc.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find_map(|(key, value)| (key.trim() == name).then_some(value.trim()))
}

fn kibibytes(text: &str) -> Option<f64> {
    Some(text.trim().strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0)
}
