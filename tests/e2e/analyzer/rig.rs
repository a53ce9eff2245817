//! An analyzer, hosts that are played by the test, and what is on either side's disk.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use stallscope_protocol::compaction;
use stallscope_protocol::frame::{self, Header, StreamId};
use stallscope_protocol::reader::Reader;
use stallscope_protocol::record::{Code, Record};
use stallscope_protocol::sweep::Sweep;
use stallscope_protocol::writer::{FrameWriter, Moment, Origin};
use stallscope_test_support::{Process, binary, wait_for};

pub use crate::planted::{Planted, SECOND_NS, now_ns};
use crate::rigs::Scratch;

pub struct Analyzer {
    pub process: Process,
    pub url: String,
    pub token: Option<String>,
    pub scratch: Scratch,
    arguments: Vec<String>,
}

pub struct Answer {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn is_refusal(&self, status: u16, cause: &str) {
        let error = serde_json::from_slice::<Value>(&self.body).unwrap_or_default()["error"].to_string();
        assert!(self.status == status && error.contains(cause), "{} {}", self.status, self.text());
    }
}

impl Analyzer {
    pub fn start(config: &str) -> Self {
        Self::start_in(Scratch::new(), config, &[])
    }

    pub fn start_in(scratch: Scratch, config: &str, arguments: &[&str]) -> Self {
        scratch.write("analyzer.toml", config);
        let arguments: Vec<String> = arguments.iter().map(|&argument| argument.to_owned()).collect();
        let (process, url) = launch(&[], &scratch, "127.0.0.1:0", &arguments).expect("the analyzer starts");
        Self { process, url, token: None, scratch, arguments }
    }

    /// `wrapper` is a command that ends by executing its further arguments.
    pub fn start_under(wrapper: &[&str], scratch: Scratch) -> Self {
        scratch.write("analyzer.toml", "");
        let (process, url) = launch(wrapper, &scratch, "127.0.0.1:0", &[]).expect("the analyzer starts");
        Self { process, url, token: None, scratch, arguments: Vec::new() }
    }

    pub fn kill(&mut self) {
        self.process.0.kill().unwrap();
        self.process.0.wait().unwrap();
    }

    /// On the same port, which another connection may have borrowed for a moment.
    pub fn start_again(&mut self) {
        let address = self.address().to_owned();
        self.process =
            wait_for("the analyzer to start again", || launch(&[], &self.scratch, &address, &self.arguments)).0;
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.0.id() as i32), signal).unwrap();
    }

    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    pub fn dir(&self) -> PathBuf {
        self.scratch.path("analyzer")
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.scratch.path("log")).unwrap()
    }

    pub fn request(&self, method: &str, route: &str, headers: &[(&str, &str)], body: &[u8]) -> Answer {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0).build();
        let mut request = ureq::http::Request::builder().method(method).uri(format!("{}{route}", self.url));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let (head, mut body) = config.new_agent().run(request.body(body).unwrap()).unwrap().into_parts();
        let body = body.with_config().limit(u64::MAX).read_to_vec().unwrap();
        Answer { status: head.status.as_u16(), headers: head.headers, body }
    }

    pub fn get(&self, route: &str) -> Answer {
        self.request("GET", route, &[], &[])
    }

    pub fn post(&self, route: &str, body: Value) -> Answer {
        self.request("POST", route, &[("content-type", "application/json")], body.to_string().as_bytes())
    }

    /// The hang of the host's newest incident.
    #[track_caller]
    pub fn hang_of(&self, host: &str) -> Value {
        let newest = self.wait_for_list(&format!("/api/incidents?host={host}"), |all| !all.is_empty()).remove(0);
        self.get(&format!("/api/hangs/{}", newest["id"].as_str().unwrap())).json()
    }

    #[track_caller]
    pub fn wait_for_hang(&self, host: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for("a change in the hang", || Some(self.hang_of(host)).filter(&holds))
    }

    #[track_caller]
    pub fn list(&self, route: &str) -> Vec<Value> {
        self.get(route).json().as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for_list(&self, route: &str, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        wait_for(route, || Some(self.list(route)).filter(|list| holds(list)))
    }

    #[track_caller]
    pub fn wait_for_incidents(&self, count: usize) -> Vec<Value> {
        self.wait_for_list("/api/incidents", |incidents| incidents.len() == count)
    }

    pub fn metric(&self, name: &str) -> u64 {
        let (text, name) = (self.get("/metrics").text(), format!("stallscope_analyzer_{name} "));
        text.lines().find_map(|line| line.strip_prefix(&name)?.parse().ok()).unwrap()
    }

    /// The request is put together here from the documented form, not by the agent's code.
    pub fn ingest(&self, envelope: &Value, frames: &[u8]) -> Answer {
        let body = [envelope.to_string().as_bytes(), b"\n", frames].concat();
        self.request("POST", "/api/ingest", &[("content-type", "application/x-stallscope")], &body)
    }

    /// Sends `frames` as part of the file that starts with `file`.
    pub fn send_part(&self, host: &str, kind: &str, file: &[u8], frames: &[u8]) -> Answer {
        self.send_numbered(host, (kind, 1), file, frames)
    }

    /// An agent's files, which may all start with the same frame.
    #[track_caller]
    pub fn send_all(&self, host: &str, kind: &str, files: &[Vec<u8>]) {
        (1..).zip(files).for_each(|(number, file)| drop(self.send_numbered(host, (kind, number), file, file).json()));
    }

    fn send_numbered(&self, host: &str, (kind, number): (&str, u64), file: &[u8], frames: &[u8]) -> Answer {
        let first = frame::frames(file).next().unwrap().unwrap().header;
        let file =
            json!({"kind": kind, "number": number, "stream": first.stream.to_string(), "opened_ns": first.wall_ns});
        self.ingest(&json!({"host": host, "file": file}), frames)
    }

    #[track_caller]
    pub fn send_incident(&self, host: &str, file: &[u8]) {
        self.send_part(host, "incident", file, file).json();
    }

    /// `changes` are laid over a pulse from a host with a true clock and one device.
    #[track_caller]
    pub fn pulse(&self, host: &str, state: &str, changes: Value) {
        let devices = [json!({"name": "fpga0", "arch": "window", "state": state})];
        let mut pulse = json!({"sent_ns": now_ns(), "round_trip_ns": 2_000_000, "devices": devices});
        pulse.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
        self.ingest(&json!({"host": host, "pulse": pulse}), b"").json();
    }
}

fn launch(wrapper: &[&str], scratch: &Scratch, address: &str, arguments: &[String]) -> Option<(Process, String)> {
    let mut command = Command::new("env");
    command.args(wrapper).arg(binary("stallscope"));
    command.args(["serve", "--listen", address, "--dir", "analyzer", "--config", "analyzer.toml"]).args(arguments);
    let mut process =
        Process::spawn(command.current_dir(scratch.path("")).stderr(File::create(scratch.path("log")).unwrap()));
    let url = wait_for("the analyzer to listen", || {
        let log = std::fs::read_to_string(scratch.path("log")).unwrap();
        let url = log.split_once("listening on ").and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
        url.map(Some).or_else(|| process.0.try_wait().unwrap().map(|_| eprintln!("{log}")).map(|()| None))
    });
    Some((process, url?))
}

/// One field of each, as text.
pub fn each<'a>(all: impl IntoIterator<Item = &'a Value>, field: &str) -> Vec<&'a str> {
    all.into_iter().map(|one| one[field].as_str().unwrap_or_default()).collect()
}

/// A frame that does not compress.
pub fn noise(stream: u8, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rand::RngCore::fill_bytes(&mut <rand::rngs::StdRng as rand::SeedableRng>::seed_from_u64(1), &mut bytes);
    let records = [Record::Code(Code { bytes, ..Code::default() })];
    FrameWriter::new(StreamId([stream; 16])).unwrap().encode(Origin::HOST, Moment::default(), &records).unwrap().bytes
}

pub fn recordings_in(directory: &Path) -> Vec<PathBuf> {
    let paths = directory.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.filter(|path| path.extension().is_some_and(|ending| ending == "stall")).collect();
    files.sort();
    files
}

pub fn read_all(scratch: &Scratch, kind: &str) -> Vec<Vec<u8>> {
    scratch.recordings(kind).into_iter().map(|path| std::fs::read(path).unwrap()).collect()
}

/// What a frame says, however it is stored.
#[derive(PartialEq)]
pub enum Said {
    Bytes(Vec<u8>),
    Block(Header, Vec<Sweep>),
}

#[derive(Default)]
pub struct Frames {
    /// The agent repeats these, and drops the repeats when it compacts a file.
    descriptions: Vec<Vec<u8>>,
    others: Vec<Said>,
}

/// By the kind and number of each file of a host: the sound frames that it holds or stands for, in order.
pub fn frames_by_file(host: &Path) -> BTreeMap<(&'static str, u64), Frames> {
    let mut files: BTreeMap<_, Frames> = BTreeMap::new();
    for kind in ["history", "incidents"] {
        for path in recordings_in(&host.join(kind)) {
            let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
            let number = name.split('-').find_map(|part| part.parse().ok()).unwrap();
            let bytes = std::fs::read(path).unwrap();
            let mut blocks = HashMap::new();
            blocks.extend(Reader::default().read(&bytes).flatten().map(|it| (it.header.sequence, it.sweeps)));
            for member in frame::frames(&bytes).flat_map(compaction::members).flatten() {
                let (file, header) = (files.entry((kind, number)).or_default(), member.header);
                let own = member.encode(true).unwrap().bytes;
                let bare = Header { body_bytes: 0, raw_bytes: 0, body_crc: 0, ..header };
                match blocks.get(&header.sequence).filter(|_| header.kinds == 1 << Record::SWEEPS_KIND) {
                    Some(sweeps) => file.others.push(Said::Block(bare, sweeps.clone())),
                    None if header.holds(Record::DESCRIPTION_KIND) => file.descriptions.push(own),
                    None => file.others.push(Said::Bytes(own)),
                }
            }
        }
    }
    files
}

/// Waits until the analyzer has the agent's frames in the agent's order, each once and nothing else. Gives how many.
#[track_caller]
pub fn wait_for_copy(agent: &Path, analyzer: &Analyzer, host: &str) -> usize {
    let (sent, copy) = (frames_by_file(agent), analyzer.dir().join("hosts").join(host));
    let has_all = |held: &Frames, sent: &Frames| {
        held.others.len() >= sent.others.len() && sent.descriptions.iter().all(|it| held.descriptions.contains(it))
    };
    let held = wait_for("the analyzer to have every frame", || {
        std::thread::sleep(Duration::from_millis(100));
        let held = frames_by_file(&copy);
        sent.iter().all(|(key, sent)| held.get(key).is_some_and(|held| has_all(held, sent))).then_some(held)
    });
    let sizes = |files: &BTreeMap<_, Frames>| Vec::from_iter(files.iter().map(|(&key, file)| (key, file.others.len())));
    assert_eq!(sizes(&held), sizes(&sent));
    for (held, sent) in held.values().zip(sent.values()) {
        assert!(held.others == sent.others, "the frames differ");
        assert_eq!(HashSet::<_>::from_iter(&held.descriptions).len(), held.descriptions.len());
    }
    held.values().map(|file| file.descriptions.len() + file.others.len()).sum()
}

pub fn uplink(urls: &[&str]) -> String {
    format!("[uplink]\nhost = 'node1'\nurl = {:?}\nother_urls = {:?}\n", urls[0], &urls[1..])
}

/// Waits until the agent has nothing left to send, then stops it, which sends the rest.
pub fn drain_and_stop(scratch: &Scratch, mut agent: Process) {
    scratch.wait_for_status("the spool to empty", |status| {
        let uplink = &status["uplink"];
        uplink["pending_bytes"] == 0 && uplink["error"].is_null() && uplink["sent_bytes"] != 0
    });
    assert!(agent.terminate().success());
}

/// Sends what is on the agent's disk with an agent that has no device, and so adds nothing.
pub fn send_the_rest(scratch: &Scratch, urls: &[&str], analyzer: &Analyzer) -> usize {
    let _agent = scratch.start_agent(&uplink(urls));
    wait_for_copy(&scratch.dir(), analyzer, "node1")
}
