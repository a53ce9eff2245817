//! Accepting connections: TLS, how many, and for how long.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;

use super::Problem;
use crate::core::Core;
use crate::settings::Settings;

const BACKLOG: u32 = 4096;
/// Beyond the limit, this many more at a time are told why they are refused. The rest are just closed.
const REFUSED_AT_ONCE: usize = 64;
const REFUSE_WITHIN: Duration = Duration::from_secs(1);
/// Also the most that a request's headers may hold.
const BUFFER_BYTES: usize = 32 << 10;
const TLS_HANDSHAKE: u8 = 0x16;

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn serve(listener: TcpListener, core: Arc<Core>) {
    // Each connection holds a clone of one of these, so the counts of references are the counts of connections.
    let (routes, served, refused) = (super::router(core.clone()), Arc::new(()), Arc::new(()));
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                log::warn!("cannot accept a connection: {error}");
                sleep(REFUSE_WITHIN).await;
                continue;
            }
        };
        let settings = core.settings();
        let limit = settings.config.limits.connections;
        if Arc::strong_count(&served) <= limit {
            let (routes, counted) = (routes.clone(), served.clone());
            tokio::spawn(async move { (serve_client(stream, settings, routes, true).await, drop(counted)) });
            continue;
        }
        core.counters.refusals.add(1);
        if Arc::strong_count(&refused) <= REFUSED_AT_ONCE {
            let routes = refusing(Problem::busy(format!("the analyzer has its limit of {limit} connections")));
            let (talk, counted) = (serve_client(stream, settings, routes, false), refused.clone());
            tokio::spawn(async move { (timeout(REFUSE_WITHIN, talk).await, drop(counted)) });
        }
    }
}

fn refusing(problem: Problem) -> Router {
    Router::new().fallback(move || async move { problem })
}

async fn serve_client(stream: TcpStream, settings: Arc<Settings>, routes: Router, keeps_alive: bool) {
    let idle = settings.config.limits.idle;
    let _ = stream.set_nodelay(true);
    let Some(tls) = settings.tls.clone() else { return serve_http(stream, routes, idle, keeps_alive).await };
    let mut first = [TLS_HANDSHAKE];
    if !matches!(timeout(idle, stream.peek(&mut first)).await, Ok(Ok(1))) {
        return;
    }
    if first != [TLS_HANDSHAKE] {
        let routes = refusing(Problem::new(StatusCode::BAD_REQUEST, "this analyzer speaks TLS: use https://"));
        serve_http(stream, routes, idle, false).await;
    } else if let Ok(Ok(stream)) = timeout(idle, TlsAcceptor::from(tls).accept(stream)).await {
        serve_http(stream, routes, idle, keeps_alive).await;
    }
}

async fn serve_http<S>(stream: S, routes: Router, idle: Duration, keeps_alive: bool)
where
    S: AsyncRead + AsyncWrite + Send + 'static,
{
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(idle));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(idle).max_buf_size(BUFFER_BYTES).keep_alive(keeps_alive);
    if let Err(error) = http.serve_connection(TokioIo::new(Box::pin(stream)), TowerToHyperService::new(routes)).await {
        log::debug!("a connection ended: {error}");
    }
}
