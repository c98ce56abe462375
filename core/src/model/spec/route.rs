//! What a spec says of the traffic to one of its ports. It is outside the template, so a change to it
//! restarts nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{InvalidSpec, MAX_SPEC_DURATION, Spec};
use crate::model::{ByteCount, Hostname, Name};

/// The most hostnames that one workload may have.
const MAX_HOSTNAMES: usize = 25;
const MAX_TRIES: u32 = 10;
pub const EXPOSED_PORTS: RangeInclusive<u16> = 22_000..=23_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub protocol: Protocol,
    pub hostnames: BTreeSet<Hostname>,
    /// The secret with which the proxy ends TLS for the hostnames.
    pub certificate: Option<Name>,
    pub expose: Option<Expose>,
    pub ip: Option<IpRequest>,
    pub terms: ProxyTerms,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub enum Protocol {
    Http,
    #[default]
    Tcp,
    Tls,
    Udp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expose {
    AnyPort,
    Port(u16),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IpRequest {
    /// The pool may be left out if the cluster has just one.
    pub pool: Option<Name>,
    pub port: u16,
    pub sharing_key: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProxyTerms {
    /// The longest wait between two reads from an instance. `send_timeout` is the same for writes.
    pub read_timeout: Duration,
    pub send_timeout: Duration,
    pub max_body: ByteCount,
    pub tries: u32,
    /// No try begins later than this long after the first.
    pub retry_for: Option<Duration>,
    pub retry_on: BTreeSet<RetryCase>,
    /// Each TCP connection to an instance begins with the client's address, in the PROXY protocol.
    pub proxy_protocol: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RetryCase {
    Error,
    Timeout,
    Status(u16),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum InvalidRoute {
    #[error("it is not in `ports`, or has none of `hostnames`, `expose` and `ip`")]
    Idle,
    #[error("only an \"http\" or a \"tls\" port has hostnames")]
    HostnamesNeedProtocol,
    #[error("{0} is given for two ports")]
    RepeatedHostname(Hostname),
    #[error("a workload may have {MAX_HOSTNAMES} hostnames at most")]
    TooManyHostnames,
    #[error("a certificate is for `hostnames`, and there are none")]
    CertificateWithoutHostnames,
    #[error("an exposed port is from {} to {}: write `true` for a free one", EXPOSED_PORTS.start(), EXPOSED_PORTS.end())]
    Expose,
    #[error("the port of a leased address cannot be 0")]
    IpPort,
    /// The string is the key of the time-out.
    #[error("`{0}` must be more than nothing and at most 30 days")]
    Timeout(String),
    #[error("`tries` must be from 1 to {MAX_TRIES}")]
    Tries,
    #[error("only a status from 400 to 599 can be retried")]
    RetryStatus,
    #[error("only a \"tcp\" or a \"tls\" port takes the PROXY protocol")]
    ProxyProtocol,
}

pub(crate) type Routes = BTreeMap<Name, Route>;

impl ProxyTerms {
    /// Whether another try may follow, after `tries` that have taken `spent` together. `repeats`
    /// says that the last try has sent something that must not be sent twice.
    pub fn allows_retry(
        &self,
        case: RetryCase,
        tries: u32,
        spent: Duration,
        repeats: bool,
    ) -> bool {
        !repeats
            && self.retry_on.contains(&case)
            && tries < self.tries
            && self.retry_for.is_none_or(|limit| spent < limit)
    }
}

impl Default for ProxyTerms {
    fn default() -> Self {
        Self {
            read_timeout: Duration::from_secs(60),
            send_timeout: Duration::from_secs(60),
            max_body: ByteCount(1 << 20),
            tries: 3,
            retry_for: None,
            retry_on: [RetryCase::Error, RetryCase::Timeout].into(),
            proxy_protocol: false,
        }
    }
}

impl Route {
    pub fn is_idle(&self) -> bool {
        self.hostnames.is_empty() && self.expose.is_none() && self.ip.is_none()
    }

    fn check(&self) -> Result<(), InvalidRoute> {
        let (terms, named) = (&self.terms, !self.hostnames.is_empty());
        let spans = [
            ("read_timeout", Some(terms.read_timeout)),
            ("send_timeout", Some(terms.send_timeout)),
            ("retry_for", terms.retry_for),
        ];
        if let Some((key, _)) = spans
            .into_iter()
            .find(|(_, span)| span.is_some_and(|it| it.is_zero() || it > MAX_SPEC_DURATION))
        {
            return Err(InvalidRoute::Timeout(key.to_owned()));
        }
        let is_no_error = |case: &RetryCase| matches!(case, RetryCase::Status(..400 | 600..));
        let faults = [
            (self.is_idle(), InvalidRoute::Idle),
            (
                named && matches!(self.protocol, Protocol::Tcp | Protocol::Udp),
                InvalidRoute::HostnamesNeedProtocol,
            ),
            (!named && self.certificate.is_some(), InvalidRoute::CertificateWithoutHostnames),
            (
                matches!(self.expose, Some(Expose::Port(port)) if !EXPOSED_PORTS.contains(&port)),
                InvalidRoute::Expose,
            ),
            (self.ip.as_ref().is_some_and(|ip| ip.port == 0), InvalidRoute::IpPort),
            (!(1..=MAX_TRIES).contains(&terms.tries), InvalidRoute::Tries),
            (terms.retry_on.iter().any(is_no_error), InvalidRoute::RetryStatus),
            (
                terms.proxy_protocol && matches!(self.protocol, Protocol::Http | Protocol::Udp),
                InvalidRoute::ProxyProtocol,
            ),
        ];
        faults.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, fault)| Err(fault))
    }
}

impl Spec {
    pub fn hostnames(&self) -> impl Iterator<Item = &Hostname> {
        self.routes.values().flat_map(|route| &route.hostnames)
    }

    /// The secrets of the spec's instances and of its routes. A name may come twice.
    pub fn secret_names(&self) -> impl Iterator<Item = &Name> {
        self.template
            .secret_names()
            .chain(self.routes.values().filter_map(|route| route.certificate.as_ref()))
    }

    pub(super) fn check_routes(&self) -> Result<(), InvalidSpec> {
        let mut seen = BTreeSet::new();
        self.routes.iter().try_for_each(|(port, route)| {
            let repeated = route.hostnames.iter().find(|&hostname| !seen.insert(hostname));
            let verdict = match repeated {
                _ if !self.template.ports.contains_key(port) => Err(InvalidRoute::Idle),
                Some(hostname) => Err(InvalidRoute::RepeatedHostname(hostname.clone())),
                None if seen.len() > MAX_HOSTNAMES => Err(InvalidRoute::TooManyHostnames),
                None => route.check(),
            };
            verdict.map_err(|cause| InvalidSpec::Route { port: port.clone(), cause })
        })
    }

    /// A copy of the spec with `edit` applied to each route. A certificate with no hostname left is
    /// dropped, and so is a route that asks for nothing.
    pub(crate) fn with_routes(&self, edit: impl Fn(&Name, &mut Route)) -> Self {
        let mut spec = self.clone();
        spec.routes.retain(|port, route| {
            edit(port, route);
            route.certificate.take_if(|_| route.hostnames.is_empty());
            !route.is_idle()
        });
        spec
    }
}
