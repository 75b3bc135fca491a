//! How the program sets up its HTTP clients, and TLS for them and for the receipt server.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sigcast_io::tls;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::keys;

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

/// A client that follows no redirect, and takes no status for an error.
pub fn agent(
    url: &Uri,
    authority: Option<&Path>,
    timeout: Duration,
    connections: usize,
) -> Result<ureq::Agent> {
    let is_secure = url.scheme_str() == Some("https");
    ensure!(authority.is_none() || is_secure, "--ca needs an https:// server");
    let roots = if is_secure { tls::roots(authority)? } else { Vec::new() };
    let roots = RootCerts::from(roots.iter().map(|root| Certificate::from_der(root).to_owned()));
    let provider = aws_lc_rs::default_provider();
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

pub fn tls_acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let secret = tls::secret_key(key)?;
    keys::warn_if_public(key);
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(tls::certificates(chain)?, secret);
    let mut config = config
        .with_context(|| format!("{} is no usable key for {}", key.display(), chain.display()))?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
