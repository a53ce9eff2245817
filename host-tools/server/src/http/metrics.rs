//! Prometheus metrics.

use std::collections::BTreeMap;
use std::fmt::Write;

use axum::http::header;
use axum::response::{IntoResponse, Response};

use super::{App, Problem};
use crate::core::{Core, locked};
use crate::fleet::hosts::HostState;

pub async fn metrics(app: App) -> Result<Response, Problem> {
    let text = app.answer(render).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

fn render(core: &Core) -> Result<String, Problem> {
    let (mut page, counters) = (Page::default(), &core.counters);
    for (name, help, value) in [
        ("requests_total", "Requests of agents that were acknowledged", counters.batches.get()),
        ("refusals_total", "Requests and connections that were refused", counters.refusals.get()),
        ("frames_total", "Frames stored", counters.frames.get()),
        ("repeated_frames_total", "Frames that were already stored", counters.repeats.get()),
        ("stored_bytes_total", "Bytes of frames stored", counters.bytes.get()),
        (
            "missed_messages_total",
            "Messages that NATS dropped before this analyzer read them",
            counters.missed_messages.get(),
        ),
        ("explained_total", "Verdicts worked out here", counters.explained.get()),
        ("borrowed_total", "Verdicts taken from another analyzer", counters.borrowed.get()),
        ("webhooks_total", "Webhooks accepted", counters.alerts.get()),
        ("failed_webhooks_total", "Attempts at a webhook that failed", counters.failed_alerts.get()),
        ("incidents", "Incidents kept", core.index.count()?),
        ("waiting_incidents", "Incidents waiting to be explained", core.backlog.waiting() as u64),
        ("history_bytes", "History kept, when retention last ran", counters.history_bytes.get()),
        ("incident_bytes", "Incidents kept, when retention last ran", counters.incident_bytes.get()),
    ] {
        page.family(name, help, [(String::new(), value)]);
    }
    let roster = locked(&core.roster);
    let in_state = |state: HostState| roster.hosts().filter(|host| host.state == state).count() as u64;
    page.family("hosts", "Hosts by state", HostState::ALL.map(|state| (label("state", state.name()), in_state(state))));
    let silent = roster.hosts().map(|host| (label("host", &host.name), (host.state == HostState::Silent).into()));
    page.family("host_silent", "1 for a host that fell silent while a device had work", silent);
    let pending = roster.hosts().map(|host| (label("host", &host.name), host.pending_bytes));
    page.family("host_pending_bytes", "Bytes that a host has yet to send", pending);
    let mut devices = BTreeMap::new();
    for device in roster.hosts().filter(|host| host.state == HostState::Reporting).flat_map(|host| &host.devices) {
        *devices.entry(label("state", &device.pulse.state)).or_default() += 1;
    }
    page.family("devices", "Devices of reporting hosts, by state", devices);
    Ok(page.0)
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, u64)>) {
        let (kind, name) =
            (if name.ends_with("_total") { "counter" } else { "gauge" }, format!("stallscope_analyzer_{name}"));
        let _ = writeln!(self.0, "# HELP {name} {help}.\n# TYPE {name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(self.0, "{name}{labels} {value}");
        }
    }
}

fn label(name: &str, value: &str) -> String {
    format!("{{{name}=\"{}\"}}", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
