//! NATS JetStream as the store that several analyzers share.
//!
//! Any analyzer takes a request, and acknowledges it once JetStream has. Each follows the streams into an archive of its
//! own, so each can answer for the whole fleet and none is needed. A subject holds a digest of a host's name, never the name.

mod claims;
mod follow;
mod parts;
mod streams;

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use async_nats::jetstream::{self, kv};
use async_nats::{Client, ConnectOptions, HeaderMap, ServerAddr};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use stallscope_protocol::uplink::{Batch, Envelope, FileKind, Pulse};
use tokio::runtime::Handle;

pub use self::follow::follow;
use crate::archive::names;
use crate::core::locked;
use crate::settings::Config;
use crate::time::Time;

pub type Error = Box<dyn std::error::Error + Send + Sync>;

const ANSWER_WITHIN: Duration = Duration::from_secs(4);
/// A cluster that has just started takes a few seconds to elect its leaders.
const SET_UP_ATTEMPTS: u32 = 10;
const HEADER_ROOM: usize = 1024;
const MAX_PART_BYTES: usize = 1 << 20;

/// History has a stream of its own, so that it can neither delay incidents nor push them out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Incidents,
    History,
    /// Only each host's newest is kept.
    Pulses,
}

impl Topic {
    pub const ALL: [Self; 3] = [Self::Incidents, Self::History, Self::Pulses];

    fn name(self) -> &'static str {
        match self {
            Self::Incidents => "incidents",
            Self::History => "history",
            Self::Pulses => "pulses",
        }
    }
}

#[derive(Serialize, Deserialize)]
struct HeardPulse {
    host: String,
    at: Time,
    pulse: Pulse,
}

pub struct Bus {
    /// The same for every analyzer, and new if the cluster has lost its data.
    store_id: Mutex<String>,
    name: String,
    client: Client,
    jetstream: jetstream::Context,
    runtime: Handle,
    /// Entries here expire, so an analyzer that dies holds nothing for long.
    claims: kv::Store,
    alerts: kv::Store,
    lease_revision: AtomicU64,
}

impl Bus {
    pub async fn connect(urls: &str, config: &Config) -> Result<Self, Error> {
        let servers: Vec<ServerAddr> = urls.split(',').map(|url| url.trim().parse()).collect::<Result<_, _>>()?;
        let mut options = ConnectOptions::new().name("stallscope").ping_interval(Duration::from_secs(3));
        options = match servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
            Some((user, Some(password))) => options.user_and_password(user.to_owned(), password.to_owned()),
            Some((token, None)) => options.token(token.to_owned()),
            None => options,
        };
        if let Some(path) = &config.nats.ca_file {
            options = options.add_root_certificates(path.clone()).require_tls(true);
        }
        let places = servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect::<Vec<_>>();
        let client = options.connect(servers).await.map_err(|error| format!("{}: {error}", places.join(", ")))?;
        if !client.server_info().jetstream {
            return Err("the server has no JetStream; start it with -js".into());
        }
        let mut attempt = 1;
        loop {
            match Self::set_up(client.clone(), config).await {
                Err(error) if attempt < SET_UP_ATTEMPTS => log::info!("waiting for JetStream: {error}"),
                bus => return bus,
            }
            attempt += 1;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn set_up(client: Client, config: &Config) -> Result<Self, Error> {
        let (name, mut jetstream) = (config.nats.name.clone(), jetstream::new(client.clone()));
        jetstream.set_timeout(ANSWER_WITHIN);
        let store_id = Mutex::new(streams::ensure(&client, &jetstream, config).await?);
        let claims = jetstream.get_key_value(format!("{name}-{}", streams::CLAIMS)).await?;
        let alerts = jetstream.get_key_value(format!("{name}-{}", streams::ALERTS)).await?;
        let (runtime, lease_revision) = (Handle::current(), AtomicU64::new(0));
        Ok(Self { store_id, name, client, jetstream, runtime, claims, alerts, lease_revision })
    }

    /// Makes again what the cluster has lost, or learns that another analyzer has.
    async fn mend(&self, config: &Config) -> Result<(), Error> {
        let store_id = streams::ensure(&self.client, &self.jetstream, config).await?;
        *locked(&self.store_id) = store_id;
        Ok(())
    }

    pub fn store_id(&self) -> String {
        locked(&self.store_id).clone()
    }

    fn subject(&self, topic: Topic, host: &str) -> String {
        format!("{}.{}.{}", self.name, topic.name(), names::digest(&[host.as_bytes()], 32))
    }

    pub async fn publish_pulse(&self, host: &str, pulse: Pulse, at: Time) -> Result<(), Error> {
        let heard = serde_json::to_vec(&HeardPulse { host: host.to_owned(), at, pulse })?;
        self.jetstream.publish(self.subject(Topic::Pulses, host), heard.into()).await?.await?;
        Ok(())
    }

    /// A majority of the replicas has the frames on return.
    pub async fn publish_frames(&self, batch: &Batch<'_>) -> Result<(), Error> {
        // Without the pulse a repeat has the same bytes, and JetStream drops it.
        let Envelope { host, file, .. } = &batch.envelope;
        let envelope = Envelope { host: host.clone(), file: *file, ..Envelope::default() };
        let whole = Bytes::from(Batch { envelope, frames: batch.frames }.encode());
        let is_incident = file.is_some_and(|file| file.kind == FileKind::Incident);
        let subject = self.subject(if is_incident { Topic::Incidents } else { Topic::History }, host);
        let size = self.client.server_info().max_payload.min(MAX_PART_BYTES).saturating_sub(HEADER_ROOM).max(1);
        for (label, bytes) in parts::split(&whole, size) {
            let mut headers = HeaderMap::new();
            headers.insert(async_nats::header::NATS_MESSAGE_ID, label);
            self.jetstream.publish_with_headers(subject.clone(), headers, bytes).await?.await?;
        }
        Ok(())
    }
}
