//! What processes have used, as Linux tells it.

use std::fs::read_to_string;

use crate::Result;

/// The unit of times in `/proc`, on every architecture that PostgreSQL runs on.
const TICKS_A_SECOND: f64 = 100.0;

/// The CPU seconds of a process and all its children, living and ended.
pub(super) fn cpu_seconds(pid: u32) -> Result<f64> {
    let children = read_to_string(format!("/proc/{pid}/task/{pid}/children"))
        .map_err(|error| format!("measuring CPU time needs Linux's /proc: {error}"))?;
    // In nanoseconds, since an idle server uses too little for ticks.
    let running = |child: &str| {
        let stat = read_to_string(format!("/proc/{child}/schedstat")).ok()?;
        stat.split(' ').next()?.parse::<f64>().ok()
    };
    let living: f64 = children.split_whitespace().filter_map(running).sum();

    let stat = read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit_once(") ").map_or("", |(_, fields)| fields).split(' ');
    let own_and_ended: f64 =
        fields.skip(11).take(4).map(str::parse::<f64>).sum::<Result<_, _>>()?;
    Ok(living / 1e9 + own_and_ended / TICKS_A_SECOND)
}

/// The most memory that a process has had resident.
pub(super) fn peak_megabytes(pid: u32) -> Result<f64> {
    let status = read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes: f64 = line.ok_or("no VmHWM")?.trim_end_matches("kB").trim().parse()?;
    Ok(kibibytes * 1024.0 / 1e6)
}
