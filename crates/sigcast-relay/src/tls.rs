//! Certificates for the receipt server and its client.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use sigcast_io::{files, text};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use zeroize::Zeroizing;

use crate::keys;

pub fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let secret = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes()).map_err(|_| {
        anyhow!("{} holds no secret key in PEM without a passphrase", key.display())
    })?;
    keys::warn_if_public(key);
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates(chain)?, secret);
    let mut config = config
        .with_context(|| format!("{} is no usable key for {}", key.display(), chain.display()))?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// At least one.
pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(path)?.as_bytes()).collect();
    let found = found.with_context(|| format!("{} is damaged PEM", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no certificate in PEM", path.display());
    Ok(found)
}

fn read(path: &Path) -> Result<Zeroizing<String>> {
    let text = text::decode(&files::read_small(path)?).map(Zeroizing::new);
    text.with_context(|| format!("{} is not PEM", path.display()))
}
