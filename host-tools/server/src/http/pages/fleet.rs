//! The fleet, and one device as it is now.

use std::time::Duration;

use itertools::Itertools;
use maud::{Markup, html};
use serde::Deserialize;
use stallscope_protocol::control::DeviceState;
use stallscope_protocol::uplink::DevicePulse;
use stallscope_report::printable;

use super::{Page, ago, badge, incidents, link, page, state_class};
use crate::core::Core;
use crate::fleet::hosts::{Host, HostState, is_in};
use crate::http::{Parameters, Problem, recordings};
use crate::index::Filter;

const LATEST_INCIDENTS: u32 = 5;
const HISTORY_SHOWN: Duration = Duration::from_secs(120);

fn is_unhealthy(device: &DevicePulse) -> bool {
    [DeviceState::Standstill, DeviceState::Unreadable, DeviceState::Failed]
        .into_iter()
        .any(|state| is_in(device, state))
}

pub fn fleet(core: &Core) -> Page {
    let mut hosts: Vec<Host> = core.roster.lock().hosts().cloned().collect();
    let is_reporting = |host: &&Host| host.state == HostState::Reporting;
    hosts.sort_by_key(|host| {
        (host.state != HostState::Silent, !(is_reporting(&host) && host.devices.iter().any(is_unhealthy)))
    });
    let devices = hosts.iter().filter(is_reporting).flat_map(|host| &host.devices);
    let by_state = devices.counts_by(|device| device.state.as_str());
    let in_states = |states: &[DeviceState]| states.iter().filter_map(|state| by_state.get(state.name())).sum();
    let stale = hosts.iter().filter(|host| !is_reporting(host)).map(|host| host.devices.len()).sum();
    let counts = [
        ("hosts reporting", hosts.iter().filter(is_reporting).count(), false),
        ("silent while busy", hosts.iter().filter(|host| host.state == HostState::Silent).count(), true),
        ("devices watched", in_states(&[DeviceState::Idle, DeviceState::Running, DeviceState::Standstill]), false),
        ("standing still", in_states(&[DeviceState::Standstill]), true),
        ("unreadable", in_states(&[DeviceState::Unreadable, DeviceState::Failed]), true),
        ("asleep or paused", in_states(&[DeviceState::Waiting, DeviceState::Paused]), false),
        ("not heard from", stale, false),
    ];
    let latest = core.index.incidents(&Filter { limit: Some(LATEST_INCIDENTS), ..Filter::default() })?;
    let body = html! {
        h1 { "Fleet" }
        div.counts { @for (what, count, is_bad) in counts { div.bad[is_bad && count > 0] { b { (count) } (what) } } }
        @if !latest.is_empty() {
            h2 { "Latest incidents" }
            (incidents::table(&latest))
        }
        h2 { "Hosts" }
        @if hosts.is_empty() {
            p { "No agent has reported. Give one this analyzer's address as " code { "url" } " under " code { "[uplink]" } "." }
        } @else {
            div.scroll { table.list {
                tr { th { "Host" } th { "State" } th { "Devices" } th { "Last heard" } th { "Pod" } th { "Uplink" } }
                @for host in &hosts { (row(host)) }
            } }
        }
    };
    page("Fleet", Some(5), body)
}

fn row(host: &Host) -> Markup {
    html! {
        tr.stale[host.state != HostState::Reporting] {
            td.who { a href=(link("/incidents", &[("host", &host.name)])) { (printable(&host.name)) } }
            td { (badge(host.state.into())) }
            td { div.devices {
                @for device in &host.devices {
                    a class=(state_class(&device.state)) href=(link("/device", &[("host", &host.name), ("name", &device.name)]))
                        title=(printable(&format!("{} {} {}", device.arch, device.state, device.detail))) {
                        (printable(&device.name)) @if is_unhealthy(device) { " " (printable(&device.state)) }
                    }
                }
            } }
            td { (ago(host.last_heard)) }
            td { (printable(host.pod.as_deref().unwrap_or_default())) }
            td.quiet {
                @if host.pending_bytes >= 1 << 20 { (host.pending_bytes >> 20) " MiB behind" } @else { "up to date" }
                @if host.lost_files > 0 { ", " (host.lost_files) " files lost" }
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Which {
    host: String,
    name: String,
    #[serde(default)]
    paused: bool,
}

pub fn device(core: &Core, Parameters(Which { host, name, paused }): Parameters<Which>) -> Page {
    let known = core.roster.lock().host(&host).cloned();
    let recordings = recordings::recent_history(core, &host, &name, HISTORY_SHOWN)?;
    let device = known.iter().flat_map(|host| &host.devices).find(|device| device.name == name);
    if device.is_none() && recordings.is_empty() {
        return Err(Problem::missing("that host has no such device"));
    }
    let title = format!("{name} on {host}");
    let body = html! {
        h1 { (printable(&title)) " " @if let Some(device) = device { (badge(&device.state)) } }
        p.quiet {
            @if let Some(device) = device { (printable(&device.arch)) " " (printable(&device.detail)) " · " }
            @if let Some(host) = &known { "host " (badge(host.state.into())) ", last heard " (ago(host.last_heard)) " · " }
            a href=(link("/device", &[("host", &host), ("name", &name), ("paused", &(!paused).to_string())])) {
                @if paused { "Follow live" } @else { "Pause" }
            }
            " · " a href=(link("/incidents", &[("host", &host)])) { "Incidents" }
            " · " a href=(link("/api/history", &[("host", &host)])) { "Download the history" }
        }
        (stallscope_report::html::history(&recordings.iter().map(Vec::as_slice).collect::<Vec<_>>(), &name))
    };
    page(&title, (!paused).then_some(2), body)
}
