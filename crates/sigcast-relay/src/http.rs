//! What every HTTP request of the program has in common.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::tls;

pub fn parse_url(text: &str) -> Option<Uri> {
    text.parse::<Uri>()
        .ok()
        .filter(|url| matches!(url.scheme_str(), Some("http" | "https")) && has_usable_port(url))
}

pub(crate) fn is_local(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

/// It follows no redirect, and takes no status for an error.
pub fn agent(
    url: &Uri,
    authority: Option<&Path>,
    (timeout, connections): (Duration, usize),
) -> Result<ureq::Agent> {
    let is_secure = url.scheme_str() == Some("https");
    ensure!(authority.is_none() || is_secure, "--ca needs an https:// server");
    let roots = match authority {
        Some(path) => tls::certificates(path)?,
        None if is_secure => rustls_native_certs::load_native_certs().certs,
        None => Vec::new(),
    };
    let roots = RootCerts::from(roots.iter().map(|root| Certificate::from_der(root).to_owned()));
    let provider = tokio_rustls::rustls::crypto::aws_lc_rs::default_provider();
    let tls =
        TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider.into());
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local(url)))
        .timeout_global(Some(timeout))
        .http_status_as_error(false)
        .max_redirects(0)
        .max_idle_connections(connections)
        .max_idle_connections_per_host(connections)
        .user_agent(concat!("sigcast/", env!("CARGO_PKG_VERSION")));
    Ok(config.build().into())
}

/// The parser takes a port that is no number for none, and so for the scheme's own.
fn has_usable_port(url: &Uri) -> bool {
    url.port_u16().is_some()
        || url.authority().is_some_and(|authority| authority.as_str() == authority.host())
}
