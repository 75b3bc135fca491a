//! Certificates and keys of TLS, from their files.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use zeroize::Zeroizing;

use crate::{files, text};

/// The certificates in the file of `authority`, or else the system's.
pub fn roots(authority: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    authority.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)
}

/// Fails unless the file holds at least one.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(read_pem(path)?.as_bytes()).collect();
    let found = found.with_context(|| format!("{} is damaged PEM", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no certificate in PEM", path.display());
    Ok(found)
}

pub fn secret_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(read_pem(path)?.as_bytes())
        .map_err(|_| anyhow!("{} holds no secret key in PEM without a passphrase", path.display()))
}

/// `identity` is the files of the client's own certificate and key.
pub(crate) fn client_config(
    authority: Option<&Path>,
    identity: Option<(&Path, &Path)>,
) -> Result<ClientConfig> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots(authority)?);
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(store);
    let Some((chain, key)) = identity else { return Ok(config.with_no_client_auth()) };
    let config = config.with_client_auth_cert(certificates(chain)?, secret_key(key)?);
    config.with_context(|| format!("{} is no usable key for {}", key.display(), chain.display()))
}

fn read_pem(path: &Path) -> Result<Zeroizing<String>> {
    let text = text::decode(&files::read_small(path)?).map(Zeroizing::new);
    text.with_context(|| format!("{} is not PEM", path.display()))
}
