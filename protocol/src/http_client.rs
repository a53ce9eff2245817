//! How the uplink and the webhook set up their HTTP clients. Nothing here connects.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use ureq::config::ConfigBuilder;
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

/// It holds a colon and the cause, or nothing if the cause is not known.
#[derive(Debug, thiserror::Error)]
#[error("no certificate is trusted{0}")]
pub struct NoCertificates(pub String);

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but keeps the agent small")]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The client follows no redirect, and takes no proxy to loopback. It trusts `ca_file`, or else what the host trusts.
pub fn config(url: &str, ca_file: Option<&Path>) -> Result<ConfigBuilder<AgentScope>, NoCertificates> {
    let (uri, mut config) = (url.parse::<Uri>().unwrap_or_default(), ureq::Agent::config_builder().max_redirects(0));
    if uri.host().is_some_and(is_loopback_name) {
        config = config.proxy(None);
    }
    if uri.scheme_str() != Some("https") {
        return Ok(config);
    }
    let found = match ca_file {
        Some(_) => rustls_native_certs::load_certs_from_paths(ca_file, None),
        None => rustls_native_certs::load_native_certs(),
    };
    if found.certs.is_empty() {
        return Err(NoCertificates(found.errors.first().map(|error| format!(": {error}")).unwrap_or_default()));
    }
    let roots = RootCerts::from(found.certs.iter().map(|der| Certificate::from_der(der).to_owned()));
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(Arc::new(cryptography())).root_certs(roots);
    Ok(config.tls_config(tls.build()))
}

pub fn is_loopback_name(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

pub fn is_web_url(uri: &Uri) -> bool {
    matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some_and(|host| !host.is_empty())
}
