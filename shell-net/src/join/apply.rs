//! The joiner's side: it asks each of the token's servers in turn until one says yes or no.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use berth_api::error::ErrorBody;
use berth_base::identity::JoinToken;
use berth_base::identity::tls::dial_by_fingerprint;
use berth_core::format::Format;
use berth_core::wire::CALL_TIMEOUT;
use bytes::Bytes;
use rustls::CertificateError::{ExpiredContext, NotValidYetContext};

use super::{Admission, Application, PATH};

pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
const ROUND_PAUSE: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
#[error(
    "no server of the join token could admit this node. The join may have been recorded, and the \
     same command on the same directory can be run again.{0}"
)]
pub struct NoServerAnswered(String);

enum JoinAnswer {
    Admitted(Bytes),
    Refused(Refused),
}

#[derive(Debug, thiserror::Error)]
#[error("the cluster refused this node: {message}")]
pub(crate) struct Refused {
    code: String,
    message: String,
}

impl Refused {
    pub fn is_no_member(&self) -> bool {
        self.code == "not_a_member"
    }
}

/// Asks to be admitted. No new round of the servers begins after `patience`.
pub(crate) async fn apply(
    token: &JoinToken,
    application: &Application,
    patience: Duration,
) -> anyhow::Result<Admission> {
    let client = reqwest::Client::builder()
        .use_preconfigured_tls(dial_by_fingerprint(token.ca_fingerprint)?)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(CONNECT_TIMEOUT + 2 * CALL_TIMEOUT)
        .build()?;
    let began = Instant::now();
    let mut failures = BTreeMap::new();
    loop {
        for &server in &token.servers {
            match ask(&client, server, token, application).await {
                Ok(JoinAnswer::Admitted(body)) => return Ok(Admission::decode(&body)?),
                Ok(JoinAnswer::Refused(refused)) => return Err(refused.into()),
                Err(error) => drop(failures.insert(server, error)),
            }
        }
        if let Some(server) = token.servers.first().filter(|_| failures.values().all(is_stranger)) {
            bail!(
                "{server} is not a server of the cluster that made this join token, or `berth ca \
                 rotate` has ended the token"
            );
        }
        if began.elapsed() >= patience {
            break;
        }
        tokio::time::sleep(ROUND_PAUSE).await;
    }
    let causes =
        failures.iter().map(|(server, error)| format!("\n  {server}: {}", error.root_cause()));
    Err(NoServerAnswered(causes.collect()).into())
}

async fn ask(
    client: &reqwest::Client,
    server: SocketAddr,
    token: &JoinToken,
    application: &Application,
) -> anyhow::Result<JoinAnswer> {
    let request = client.post(format!("https://{server}{PATH}")).bearer_auth(&token.secret);
    let response = request.body(application.encode()).send().await?;
    let status = response.status();
    if status.is_success() {
        return Ok(JoinAnswer::Admitted(response.bytes().await?));
    }
    let body = response.json::<ErrorBody>().await.ok();
    let error = body.with_context(|| format!("it answered {status}"))?.error;
    let (code, message) = (error.code, error.message);
    if status.is_server_error() {
        bail!(message);
    }
    Ok(JoinAnswer::Refused(Refused { code, message }))
}

/// Whether a server's certificate was refused. An `io::Error` skips the error that it wraps when
/// asked for its source, so it is opened by hand.
fn is_stranger(error: &anyhow::Error) -> bool {
    error.chain().any(|mut cause| {
        while let Some(inner) = cause.downcast_ref().and_then(std::io::Error::get_ref) {
            cause = inner;
        }
        // A wrong date says nothing of whose server it is.
        matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(why))
            if !matches!(why, ExpiredContext { .. } | NotValidYetContext { .. }))
    })
}
