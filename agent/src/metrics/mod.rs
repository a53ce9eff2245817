//! Prometheus metrics over HTTP. `docs/reference/agent.md` lists them.

mod exposition;

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use stallscope_protocol::metrics::CONTENT_TYPE;

use crate::error::AgentError;
use crate::overview::Overview;
use crate::socket::ClientThreads;

const MAX_REQUEST_BYTES: usize = 8192;
const MAX_HEADERS: usize = 128;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct MetricsServer {
    pub listener: TcpListener,
    pub address: SocketAddr,
    clients: ClientThreads,
}

impl MetricsServer {
    pub fn bind(address: SocketAddr) -> Result<Self, AgentError> {
        let server = TcpListener::bind(address).and_then(|listener| {
            listener.set_nonblocking(true)?;
            Ok(Self { address: listener.local_addr()?, listener, clients: ClientThreads::default() })
        });
        server.map_err(|cause| AgentError::Metrics { address, cause })
    }

    pub fn accept(&self, overview: Arc<Overview>) {
        let refuse = |stream: &TcpStream| respond(stream, "503 Service Unavailable", "too many clients\n", true);
        self.clients.serve("metrics", self.listener.incoming(), move |stream| serve(stream, &overview), refuse);
    }
}

/// The time limit is for the whole request, so a client cannot stay by trickling.
fn serve(mut stream: &TcpStream, overview: &Overview) -> io::Result<()> {
    stream.set_write_timeout(Some(CLIENT_TIMEOUT))?;
    let (deadline, mut buffer, mut filled) = (Instant::now() + CLIENT_TIMEOUT, [0; MAX_REQUEST_BYTES], 0);
    loop {
        // A timeout of zero is an error, which ends the wait.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        let count = stream.read(&mut buffer[filled..])?;
        filled += count;
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&buffer[..filled]) {
            Ok(httparse::Status::Partial) | Err(_) if filled == buffer.len() => {
                return respond(stream, "431 Request Header Fields Too Large", "the request is too long\n", true);
            }
            Ok(httparse::Status::Partial) if count > 0 => continue,
            _ => {}
        }
        return match (request.method, request.path.and_then(|target| target.split('?').next())) {
            (Some(method @ ("GET" | "HEAD")), Some("/metrics")) => {
                respond(stream, "200 OK", &exposition::render(&overview.status(), overview.started), method == "GET")
            }
            (method, _) => respond(stream, "404 Not Found", "there is only GET /metrics\n", method != Some("HEAD")),
        };
    }
}

fn respond(mut stream: &TcpStream, status: &str, body: &str, send_body: bool) -> io::Result<()> {
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {CONTENT_TYPE}\r\n\
         X-Content-Type-Options: nosniff\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all((head + if send_body { body } else { "" }).as_bytes())
}
