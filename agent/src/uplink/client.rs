//! One request to an analyzer.

use std::path::Path;
use std::time::{Duration, SystemTime};

use stallscope_protocol::http_client::{self, NoCertificates};
use stallscope_protocol::uplink::{Acknowledgement, Batch, CONTENT_TYPE, INGEST_ROUTE, Refusal, parse_token};
use ureq::http::{StatusCode, header};

use crate::config::UplinkConfig;

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// For each read and write, so that a large frame may take its time on a slow link.
const PROGRESS_WITHIN: Duration = Duration::from_secs(15);
const FINISH_WITHIN: Duration = Duration::from_secs(300);
const BUFFER_BYTES: usize = 16 << 10;

pub struct Failure {
    pub message: String,
    /// For a proxy. What the analyzer itself finds too large is no smaller in parts.
    pub is_too_large: bool,
    /// The server asks for fewer requests.
    pub is_busy: bool,
    pub retry_after: Option<Duration>,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, is_too_large: false, is_busy: false, retry_after: None }
    }
}

pub struct Client {
    /// The first is in use.
    urls: Vec<String>,
    pub config: UplinkConfig,
    /// Made again after a failure, so that mended certificates take effect.
    http: Option<ureq::Agent>,
}

impl Client {
    pub fn new(url: &str, config: UplinkConfig) -> Self {
        let mut urls = [&[url.to_owned()], &config.other_urls[..]].concat();
        // Hosts with one configuration spread over their analyzers.
        let first = getrandom::u32().unwrap_or(0) as usize % urls.len();
        urls.rotate_left(first);
        Self { urls, config, http: None }
    }

    pub fn url(&self) -> &str {
        &self.urls[0]
    }

    /// After a failure, the next request goes to the next analyzer.
    pub fn send(&mut self, batch: &Batch) -> Result<Acknowledgement, Failure> {
        self.exchange(batch).map_err(|failure| {
            let message = format!("{}: {}", self.url(), failure.message);
            self.http = None;
            self.urls.rotate_left(1);
            Failure { message, ..failure }
        })
    }

    fn exchange(&mut self, batch: &Batch) -> Result<Acknowledgement, Failure> {
        let http = self.http.take().map_or_else(|| self.configure(), Ok)?;
        let mut request = http.post(format!("{}{INGEST_ROUTE}", self.url())).content_type(CONTENT_TYPE);
        self.http = Some(http);
        if let Some(path) = &self.config.token_file {
            request = request.header("authorization", format!("Bearer {}", read_token(path)?));
        }
        let body = batch.encode();
        // An analyzer refuses before it reads the body. Without this, a large one would hide why behind a broken pipe.
        if body.len() > BUFFER_BYTES * 4 {
            request = request.header("expect", "100-continue");
        }
        let mut response = request.send(&body[..]).map_err(|error| error.to_string())?;
        let status = response.status();
        let answer = response.body_mut().with_config().limit(BUFFER_BYTES as u64).read_to_vec();
        if status.is_success() {
            let answer = answer.map_err(|error| error.to_string())?;
            return Ok(serde_json::from_slice(&answer).map_err(|_| "the answer is not an analyzer's".to_owned())?);
        }
        let refusal = answer.ok().and_then(|answer| serde_json::from_slice::<Refusal>(&answer).ok());
        Err(Failure {
            is_too_large: status == StatusCode::PAYLOAD_TOO_LARGE && refusal.is_none(),
            is_busy: matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE),
            retry_after: response
                .headers()
                .get(header::RETRY_AFTER)
                .and_then(|value| retry_after(value.to_str().ok()?)),
            message: refusal.map_or(status.to_string(), |refusal| format!("{status}: {}", refusal.error)),
        })
    }

    fn configure(&self) -> Result<ureq::Agent, String> {
        let config = http_client::config(self.url(), self.config.ca_file.as_deref());
        let config = config.map_err(|NoCertificates(cause)| match &self.config.ca_file {
            Some(path) => format!("{} holds no PEM certificate{cause}", path.display()),
            None => format!("this host trusts no certificate, so set uplink.ca_file{cause}"),
        })?;
        let config = config
            .user_agent(concat!("stallscope-agent/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_WITHIN))
            .timeout_per_read(Some(PROGRESS_WITHIN))
            .timeout_per_write(Some(PROGRESS_WITHIN))
            .timeout_global(Some(FINISH_WITHIN))
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES);
        Ok(config.build().new_agent())
    }
}

/// Whole seconds, or a date.
fn retry_after(text: &str) -> Option<Duration> {
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(until)
}

/// At each request, so that a token is changed without a restart.
fn read_token(path: &Path) -> Result<String, String> {
    let file = std::fs::read(path).map_err(|error| error.to_string());
    let token = file.and_then(|file| parse_token(&file).map_err(str::to_owned));
    token.map_err(|cause| format!("cannot use the token in {}: {cause}", path.display()))
}
