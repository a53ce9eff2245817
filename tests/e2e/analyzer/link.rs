//! What lies between an agent and an analyzer: it notes each request, and can hold one at a chosen point and then break.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The analyzer has half of the body.
    Sending,
    /// It has all of it, and may be anywhere in storing it.
    Storing,
    /// It has answered, and the agent has not heard.
    Answering,
}

pub const STAGES: [Stage; 3] = [Stage::Sending, Stage::Storing, Stage::Answering];

struct Trap {
    stage: Stage,
    sprung: Sender<()>,
    released: Receiver<()>,
}

#[derive(Default)]
struct State {
    trap: Option<Trap>,
    /// The envelope of each request that had frames and was acknowledged.
    delivered: Vec<Value>,
}

pub struct Link {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Link {
    pub fn to(analyzer: &str) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        let link = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: state.clone() };
        let analyzer = analyzer.to_owned();
        thread::spawn(move || {
            for agent in listener.incoming().flatten() {
                let (analyzer, state) = (analyzer.clone(), state.clone());
                thread::spawn(move || relay(&agent, &TcpStream::connect(analyzer)?, &state));
            }
        });
        link
    }

    pub fn delivered(&self) -> Vec<Value> {
        self.state.lock().unwrap().delivered.clone()
    }

    /// Holds the next request with frames at `stage`, does `harm`, and then breaks that connection.
    pub fn interrupt(&self, stage: Stage, harm: impl FnOnce()) {
        let ((sprung, has_sprung), (_release, released)) = (channel(), channel());
        self.state.lock().unwrap().trap = Some(Trap { stage, sprung, released });
        has_sprung.recv_timeout(Duration::from_secs(90)).expect("a request with frames");
        harm();
    }
}

/// One HTTP message: its head, and its body.
pub fn read_message(from: &mut impl BufRead, mut to: &TcpStream) -> io::Result<(String, Vec<u8>)> {
    let (mut head, mut length) = (String::new(), 0);
    loop {
        let mut line = String::new();
        if from.read_line(&mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let lower = line.to_lowercase();
        length = lower.strip_prefix("content-length:").map_or(length, |value| value.trim().parse().unwrap());
        if lower.starts_with("expect:") {
            to.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        } else {
            head += &line;
        }
        if line == "\r\n" {
            let mut body = vec![0; length];
            return from.read_exact(&mut body).map(|()| (head, body));
        }
    }
}

fn relay(mut agent: &TcpStream, mut analyzer: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let (mut requests, mut answers) = (BufReader::new(agent), BufReader::new(analyzer));
    analyzer.set_nodelay(true)?;
    loop {
        let (head, body) = read_message(&mut requests, agent)?;
        let envelope: Value = serde_json::from_slice(body.split(|&byte| byte == b'\n').next().unwrap()).unwrap();
        let has_frames = !envelope["file"].is_null();
        let pass = |stage| {
            let trap = state.lock().unwrap().trap.take_if(|trap| has_frames && trap.stage == stage);
            trap.map_or(Ok(()), |trap| {
                let _ = (trap.sprung.send(()), trap.released.recv());
                Err(io::Error::from(io::ErrorKind::ConnectionAborted))
            })
        };
        let (first, second) = body.split_at(body.len() / 2);
        for (bytes, stage) in [(&[head.as_bytes(), first].concat()[..], Stage::Sending), (second, Stage::Storing)] {
            analyzer.write_all(bytes)?;
            pass(stage)?;
        }
        let (head, body) = read_message(answers.by_ref(), analyzer)?;
        pass(Stage::Answering)?;
        if has_frames && head.starts_with("HTTP/1.1 200") {
            state.lock().unwrap().delivered.push(envelope);
        }
        agent.write_all(&[head.as_bytes(), &body].concat())?;
    }
}
