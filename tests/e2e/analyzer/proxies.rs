//! The agent behind a proxy that limits it: a real nginx, and a server that takes pulses and refuses frames.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stallscope_test_support::{Process, wait_for};

use crate::link::read_message;
use crate::rig::{Analyzer, Planted, noise, uplink, wait_for_copy};
use crate::rigs::Scratch;

pub struct Nginx {
    pub url: String,
    process: Process,
    _scratch: Scratch,
}

impl Nginx {
    /// It takes its upstreams in turn, and has every default but those in `settings`.
    pub fn before(analyzers: &[&Analyzer], settings: &str) -> Self {
        let (scratch, address) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
        let upstreams: String = analyzers.iter().map(|analyzer| format!("server {};", analyzer.address())).collect();
        let temporary =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {it};")).concat();
        let config = format!(
            "daemon off; master_process off; pid pid; error_log log; events {{}}
             http {{ access_log off; {temporary} {settings} upstream localhost {{ {upstreams} }}
                     server {{ listen {address}; location / {{ proxy_pass http://localhost; }} }} }}"
        );
        let mut command = Command::new("/usr/sbin/nginx");
        command.arg("-p").arg(scratch.path("")).arg("-c").arg(scratch.write("nginx.conf", config)).args(["-e", "log"]);
        let process = Process::spawn(&mut command);
        wait_for("nginx", || TcpStream::connect(address).ok());
        Self { url: format!("http://{address}"), process, _scratch: scratch }
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        self.process.terminate();
    }
}

#[test]
#[ignore = "needs nginx"]
fn a_frame_of_any_size_passes_nginx() {
    for settings in [
        "",
        "client_max_body_size 100k;",
        "limit_req_zone $remote_addr zone=all:1m rate=10r/s; limit_req zone=all burst=2 nodelay;",
    ] {
        let (scratch, analyzer) = (Scratch::new(), Analyzer::start(""));
        let nginx = Nginx::before(&[&analyzer], settings);
        scratch.write("agent/incidents/000001-planted.stall", [Planted::default().file(), noise(9, 3 << 20)].concat());
        let _agent = scratch.start_agent(&uplink(&[&nginx.url]));
        assert_eq!(wait_for_copy(&scratch.dir(), &analyzer, "node1"), 7);
    }
}

#[test]
fn parts_are_stored_only_whole_and_in_order() {
    let (analyzer, frames) = (Analyzer::start(""), Planted::default().file());
    let send = |index: u32, count: u32, bytes: &[u8]| {
        let file = json!({"kind": "incident", "number": 1, "stream": "1", "opened_ns": 0});
        analyzer
            .ingest(&json!({"host": "node1", "file": file, "part": {"of": 7, "index": index, "count": count}}), bytes)
    };
    send(1, 2, &frames[100..]).is_refusal(409, "missing");
    send(2, 2, &frames).is_refusal(400, "index");
    send(0, 2, &frames[..100]).json();
    send(1, 2, &frames[101..]).is_refusal(400, "bytes after the envelope");
    assert_eq!(analyzer.metric("frames_total"), 0);
    send(0, 2, &frames[..100]).json();
    send(1, 2, &frames[100..]).json();
    analyzer.wait_for_incidents(1);
}

/// When each request with frames came, and the kind of its file.
type Attempts = Arc<Mutex<Vec<(Instant, Value)>>>;

/// `refusal` is a status and any headers, for the files of these kinds.
fn refusing(kinds: &'static [&str], refusal: impl Fn() -> String + Send + 'static) -> (String, Attempts) {
    let (listener, attempts) = (TcpListener::bind("127.0.0.1:0").unwrap(), Attempts::default());
    let served = (format!("http://{}", listener.local_addr().unwrap()), attempts.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let Ok((_, body)) = read_message(&mut BufReader::new(&stream), &stream) else { continue };
            let envelope: Value = serde_json::from_slice(body.split(|&byte| byte == b'\n').next().unwrap()).unwrap();
            let kind = &envelope["file"]["kind"];
            attempts.lock().unwrap().extend(kind.is_string().then(|| (Instant::now(), kind.clone())));
            let (status, body) = match kinds.iter().any(|refused| kind == refused) {
                true => (refusal(), "<html>"),
                false => ("200 OK".to_owned(), r#"{"store": "s", "pulse_ms": 100}"#),
            };
            let _ = write!(
                stream,
                "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    served
}

fn attempts_until(count: usize, (url, attempts): (String, Attempts)) -> Vec<(Instant, Value)> {
    let scratch = Scratch::new();
    for number in 1..=8 {
        scratch.write(&format!("agent/incidents/00000{number}-planted.stall"), Planted::default().file());
    }
    scratch.write("agent/history/00000001.stall", Planted::default().file());
    let _agent = scratch.start_agent(&uplink(&[&url]));
    wait_for("the attempts", || Some(attempts.lock().unwrap().clone()).filter(|all| all.len() >= count))
}

#[test]
fn pulses_that_pass_do_not_shorten_the_wait_after_frames_that_are_refused() {
    for status in ["429 Too Many Requests", "502 Bad Gateway", "507 Insufficient Storage"] {
        let attempts = attempts_until(6, refusing(&["incident", "history"], || status.to_owned()));
        // The fifth wait is 1.6 s, less up to half for jitter.
        assert!(attempts[5].0 - attempts[4].0 >= Duration::from_millis(800), "{status}");
    }
}

#[test]
fn retry_after_is_honoured_in_seconds_and_as_a_date() {
    let date = || httpdate::fmt_http_date(std::time::SystemTime::now() + Duration::from_secs(3));
    for when in [|| "2".to_owned(), date] {
        let attempts =
            attempts_until(2, refusing(&["incident"], move || format!("429 Slow\r\nRetry-After: {}", when())));
        assert!(attempts[1].0 - attempts[0].0 >= Duration::from_millis(1900));
    }
}

#[test]
fn refused_incidents_hold_up_no_history() {
    let attempts = attempts_until(2, refusing(&["incident"], || "502 Bad Gateway".to_owned()));
    assert_eq!([&attempts[0].1, &attempts[1].1], ["incident", "history"]);
}
