//! The certificates that end TLS. Each is a secret with a PEM chain and its key.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use berth_base::identity::Boxes;
use berth_core::model::spec::Protocol;
use berth_core::model::{Cipher, FullName, Sealed, SecretKey};
use berth_core::wire::RouteTable;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// One certificate's settings for plain TLS, and for HTTP.
type Configs = [Arc<ServerConfig>; 2];

/// The last good value of each certificate's secret, with its stamp.
#[derive(Default)]
pub(crate) struct Certificates(BTreeMap<FullName, (u64, Configs)>);

impl Certificates {
    pub fn keep_for(&mut self, table: &RouteTable) {
        self.0.retain(|secret, _| table.certificates.contains_key(secret));
    }

    /// Returns a certificate's settings, and the reason if they are not the latest: a bad value
    /// leaves the last good one in use.
    pub fn get(
        &mut self,
        table: &RouteTable,
        secret: &FullName,
        protocol: Protocol,
        key: &SecretKey,
    ) -> (Option<Arc<ServerConfig>>, Option<String>) {
        let failure = match table.certificates.get(secret) {
            None => Some(format!("the secret {} has yet to come", secret.name)),
            Some((stamp, _)) if self.0.get(secret).is_some_and(|(has, _)| has == stamp) => None,
            Some((stamp, sealed)) => match open(sealed, key) {
                Ok(configs) => self.0.insert(secret.clone(), (*stamp, configs)).and(None),
                Err(cause) => Some(format!(
                    "the secret {} is not a PEM certificate chain and its key: {cause:#}",
                    secret.name
                )),
            },
        };
        (
            self.0
                .get(secret)
                .map(|(_, configs)| configs[usize::from(protocol == Protocol::Http)].clone()),
            failure,
        )
    }
}

fn open(sealed: &Sealed, key: &SecretKey) -> anyhow::Result<Configs> {
    let plain = Boxes.open(key, sealed).context("this node's key does not open it")?;
    let pem = plain.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&plain);
    // The parser's own message may quote a line of the key.
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).context("it has no certificate")?;
    let key = PrivateKeyDer::from_pem_slice(pem).map_err(|_| anyhow!("it has no private key"))?;
    let builder = ServerConfig::builder_with_provider(berth_base::identity::tls::provider());
    let plain = builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    let mut http = plain.clone();
    http.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok([plain, http].map(Arc::new))
}
