//! An agent's status as text.

use std::io::{self, Write};

use stallscope_protocol::control::{DeviceState, DeviceStatus, OutOfReach, Status};

use crate::printable;

pub fn write_text(out: &mut impl Write, status: &Status) -> io::Result<()> {
    let paused = if status.paused { ", paused" } else { "" };
    let (version, profile) = (printable(&status.version), printable(&status.profile));
    writeln!(out, "agent {version}, pid {}, profile {profile}{paused}", status.pid)?;
    writeln!(out, "history {}, incidents since the start: {}", mebibytes(status.history_bytes), status.incidents)?;
    remarks(status).iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    if status.devices.is_empty() {
        return writeln!(out, "no device is found or configured");
    }
    write_devices(out, &status.devices)?;
    write_out_of_reach(out, &status.devices)
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

/// A line for each thing that is in use or has gone wrong.
fn remarks(status: &Status) -> Vec<String> {
    let mut lines = Vec::from_iter(status.last_incident.iter().map(|path| format!("last incident {}", path.display())));
    lines.extend(status.phases.iter().map(|phase| format!("phase: {}", phase.label)));
    lines.extend(status.storage_error.iter().map(|error| format!("storage: {error}")));
    lines.extend(status.spare_copies.values().map(|copy| format!("an incident is kept in memory: {}", copy.display())));
    lines.extend((status.lost_records > 0).then(|| format!("records lost: {}", status.lost_records)));
    lines.extend(status.config_error.iter().map(|error| format!("reload refused: {error}")));
    if let Some(uplink) = &status.uplink {
        let (sent, pending) = (mebibytes(uplink.sent_bytes), mebibytes(uplink.pending_bytes));
        let lost = if uplink.lost_files > 0 { format!(", files lost: {}", uplink.lost_files) } else { String::new() };
        lines.push(format!("uplink {}: {sent} sent, {pending} waiting{lost}", uplink.url));
        lines.extend(uplink.error.iter().map(|error| format!("uplink: {error}")));
    }
    let hooks = &status.hooks;
    if hooks.succeeded > 0 || hooks.last_error.is_some() {
        let last = hooks.last_error.as_ref().map(|error| format!(" (last: {error})")).unwrap_or_default();
        lines.push(format!("hooks: {} succeeded, {} failed{last}", hooks.succeeded, hooks.failed));
    }
    lines.extend(status.metrics_address.map(|address| format!("metrics http://{address}/metrics")));
    lines
}

/// Each gap once, however many devices have it.
fn write_out_of_reach(out: &mut impl Write, devices: &[DeviceStatus]) -> io::Result<()> {
    let mut shown: Vec<&OutOfReach> = Vec::new();
    for gap in devices.iter().flat_map(|device| &device.out_of_reach) {
        if !shown.contains(&gap) {
            shown.push(gap);
            let concerned = devices.iter().filter(|device| device.out_of_reach.contains(gap));
            let names = concerned.map(|device| printable(&device.name)).collect::<Vec<_>>().join(", ");
            writeln!(out, "\nout of reach on {names}: {}\n  fix: {}", printable(&gap.detail), printable(&gap.fix))?;
        }
    }
    Ok(())
}

fn write_devices(out: &mut impl Write, devices: &[DeviceStatus]) -> io::Result<()> {
    let width = devices.iter().map(|device| printable(&device.name).len()).fold("DEVICE".len(), usize::max);
    writeln!(out, "\n{:width$}  {:10}  {:12}  {:>9}  {:>6}", "DEVICE", "ARCH", "STATE", "SWEEPS", "LOST")?;
    for device in devices {
        let still = device.still_seconds.filter(|_| device.state == DeviceState::Standstill);
        let still = still.map(|seconds| format!("still for {seconds:.0} s  ")).unwrap_or_default();
        let (name, arch, state) = (printable(&device.name), printable(&device.arch), device.state.name());
        let (sweeps, lost, detail) = (device.sweeps, device.lost_sweeps, printable(&device.detail));
        let row = format!("{name:width$}  {arch:10}  {state:12}  {sweeps:>9}  {lost:>6}  {still}{detail}");
        writeln!(out, "{}", row.trim_end())?;
    }
    Ok(())
}
