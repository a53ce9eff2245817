//! Prometheus metrics over HTTP. `docs/reference/agent.md` lists them.

mod exposition;

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::{Deserializer, Error as _};

use crate::control::attendants::Attendants;
use crate::daemon::Overview;
use crate::error::AgentError;

const MAX_REQUEST_BYTES: usize = 8192;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

/// `[metrics]`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsConfig {
    #[serde(deserialize_with = "address")]
    pub listen: Option<SocketAddr>,
}

fn address<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SocketAddr>, D::Error> {
    let value = toml::Value::deserialize(input)?;
    let address = value.as_str().and_then(|text| text.parse().ok()).map(Some);
    address.ok_or_else(|| D::Error::custom("listen needs an IP address and a port; write it like \"127.0.0.1:7451\""))
}

pub struct MetricsServer {
    listener: TcpListener,
    address: SocketAddr,
    overview: Arc<Overview>,
    attendants: Attendants,
}

impl MetricsServer {
    pub fn bind(address: SocketAddr, overview: Arc<Overview>) -> Result<Self, AgentError> {
        let server = TcpListener::bind(address).and_then(|listener| {
            listener.set_nonblocking(true)?;
            Ok(Self { address: listener.local_addr()?, listener, overview, attendants: Attendants::default() })
        });
        server.map_err(|cause| AgentError::Metrics { address, cause })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn accept(&self) {
        let overview = self.overview.clone();
        let refuse = |stream: &TcpStream| respond(stream, "503 Service Unavailable", "too many clients\n", true);
        self.attendants.attend("metrics", self.listener.incoming(), move |stream| serve(stream, &overview), refuse);
    }
}

impl AsFd for MetricsServer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

fn serve(stream: &TcpStream, overview: &Overview) -> io::Result<()> {
    stream.set_write_timeout(Some(CLIENT_TIMEOUT))?;
    let Some(head) = read_head(stream)? else {
        return respond(stream, "431 Request Header Fields Too Large", "the request is too long\n", true);
    };
    let mut words = head.split_ascii_whitespace();
    match (words.next(), words.next().and_then(|target| target.split('?').next())) {
        (Some(method @ ("GET" | "HEAD")), Some("/metrics")) => {
            respond(stream, "200 OK", &exposition::render(&overview.status(), overview.started), method == "GET")
        }
        (method, _) => respond(stream, "404 Not Found", "there is only GET /metrics\n", method != Some("HEAD")),
    }
}

/// `None` when it is too long. The time limit is for all of it, so a client cannot stay by trickling.
fn read_head(mut stream: &TcpStream) -> io::Result<Option<String>> {
    let (deadline, mut buffer, mut filled) = (Instant::now() + CLIENT_TIMEOUT, [0; MAX_REQUEST_BYTES], 0);
    while filled < buffer.len() {
        // A timeout of zero is an error, which ends the wait.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        let count = stream.read(&mut buffer[filled..])?;
        filled += count;
        let head = String::from_utf8_lossy(&buffer[..filled]);
        if count == 0 || head.contains("\n\r\n") || head.contains("\n\n") {
            return Ok(Some(head.into_owned()));
        }
    }
    Ok(None)
}

fn respond(mut stream: &TcpStream, status: &str, body: &str, send_body: bool) -> io::Result<()> {
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         X-Content-Type-Options: nosniff\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all((head + if send_body { body } else { "" }).as_bytes())
}
