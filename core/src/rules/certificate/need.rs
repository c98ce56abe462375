//! Which hostnames are to have a certificate, and when each may be ordered. The limits are those
//! that Let's Encrypt publishes.

use std::time::Duration;

use crate::model::{Site, WallTime};
use crate::state::State;
use crate::state::certificates::Certificates;

/// 100 orders at once and one in each 54 s are never more than 300 in three hours.
const ORDER_INTERVAL: Duration = Duration::from_secs(54);
const ORDER_BURST: u32 = 100;
const MAX_NEWCOMERS: usize = 50;
const WEEK: Duration = Duration::from_hours(7 * 24);
/// A hostname's failures are remembered this long, so that claiming it again does not undo them.
const MEMORY: Duration = Duration::from_hours(1);
/// No public authority issues below these.
const PRIVATE_DOMAINS: [&str; 7] =
    ["arpa", "example", "internal", "invalid", "local", "localhost", "test"];

/// Why no certificate is ordered for a hostname that asks for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hindrance {
    #[error("no authority is set: `berth settings --acme-email` sets one")]
    NoIssuer,
    #[error("a challenge over HTTP cannot prove a wildcard: give the port a `certificate`")]
    Wildcard,
    #[error("a public authority issues none for this name: give the port `acme = false`")]
    PrivateName,
    #[error("no ready node has --ingress-https")]
    NoHttps,
    #[error("no ready node has --ingress-http, at which the authority's challenge comes")]
    NoHttp,
}

/// Whether a workload serves the hostname and asks for a certificate, and none brings its own.
pub fn is_asked_for(state: &State, hostname: &Site) -> bool {
    let owners =
        state.routing.paths_of(hostname).filter_map(|it| state.workloads.live(&it.owner).ok());
    let routes = owners.flat_map(|it| it.spec().routes.values());
    let routes = Vec::from_iter(routes.filter(|it| it.hostnames.contains(hostname)));
    routes.iter().any(|it| it.asks_for_certificates())
        && routes.iter().all(|it| it.certificate.is_none())
}

pub fn hindrance(state: &State, hostname: &Site) -> Option<Hindrance> {
    let issuer = &state.certificates.issuer;
    let proxies = || state.routing.proxies().filter_map(|node| state.routing.listeners(node));
    let top = hostname.host().rsplit_once('.').map(|(_, top)| top);
    let is_private = top.is_none_or(|top| PRIVATE_DOMAINS.contains(&top));
    let rules = [
        (!issuer.is_on(), Hindrance::NoIssuer),
        (hostname.is_wildcard() && !issuer.is_local(), Hindrance::Wildcard),
        (is_private && issuer.directory.is_none(), Hindrance::PrivateName),
        (proxies().all(|it| it.https.is_none()), Hindrance::NoHttps),
        (!issuer.is_local() && proxies().all(|it| it.http.is_none()), Hindrance::NoHttp),
    ];
    rules.into_iter().find_map(|(applies, hindrance)| applies.then_some(hindrance))
}

/// When the next order for the hostname may be placed, which is `now` at the earliest.
pub fn next_attempt(state: &State, hostname: &Site, now: WallTime) -> WallTime {
    let (all, record) = (&state.certificates, state.certificates.get(hostname));
    let issued = record.and_then(|it| it.issued.as_ref()).filter(|it| it.version > all.since);
    let burst = ORDER_INTERVAL * ORDER_BURST;
    let paced = all.pace(now, burst).0 - (burst - ORDER_INTERVAL).as_millis() as i64;
    let times = [
        issued.map(|it| it.renew_at),
        record.and_then(|it| it.effort.paused_until(now)),
        all.registration.paused_until(now).filter(|_| all.account.is_none()),
        (!all.issuer.is_local()).then_some(WallTime(paced)),
        issued.is_none().then(|| domain_is_full_until(state, hostname, now)).flatten(),
    ];
    times.into_iter().flatten().fold(now, WallTime::max)
}

/// Whether the record is of no more use: nothing will renew it, and it has run out.
pub(crate) fn is_spent(state: &State, hostname: &Site, now: WallTime) -> bool {
    let is_renewed = is_asked_for(state, hostname)
        && !matches!(
            hindrance(state, hostname),
            Some(Hindrance::NoIssuer | Hindrance::Wildcard | Hindrance::PrivateName)
        );
    state.certificates.get(hostname).is_some_and(|record| {
        let (issued, effort) = (record.issued.as_ref(), &record.effort);
        let has_tried = issued.is_none() || effort.attempt.is_some() || effort.failure.is_some();
        let is_remembered = has_tried && now < effort.pause.1 + MEMORY;
        issued.is_none_or(|it| it.expires_at <= now) && !is_remembered && !is_renewed
    })
}

pub(super) fn count_order(state: &mut State, hostname: &Site) {
    let now = state.head.wall;
    forget_newcomers(state, hostname);
    let all = state.certificates_mut();
    if !all.issuer.is_local() {
        all.paced_until = all.pace(now, ORDER_INTERVAL * ORDER_BURST) + ORDER_INTERVAL;
    }
    let issued = all.get(hostname).and_then(|it| it.issued.as_ref());
    if all.issuer.is_public() && issued.is_none_or(|it| it.version < all.since) {
        let domain = registered_domain(hostname).to_owned();
        all.newcomers.entry(domain).or_default().insert(hostname.clone(), now);
    }
}

/// An order that has ended with no certificate is none of its domain's.
pub(super) fn discount(all: &mut Certificates, hostname: &Site) {
    if let Some(recent) = all.newcomers.get_mut(registered_domain(hostname)) {
        recent.remove(hostname);
    }
}

/// Forgets the orders of the hostname's domain that no longer count.
pub(super) fn forget_newcomers(state: &mut State, hostname: &Site) {
    let (now, domain) = (state.head.wall, registered_domain(hostname));
    let all = &mut state.certificates_mut().newcomers;
    let mut recent = all.remove(domain).unwrap_or_default();
    recent.retain(|_, at| counts(*at, now));
    all.extend((!recent.is_empty()).then(|| (domain.to_owned(), recent)));
}

fn domain_is_full_until(state: &State, hostname: &Site, now: WallTime) -> Option<WallTime> {
    let all = &state.certificates;
    let recent =
        all.newcomers.get(registered_domain(hostname)).filter(|_| all.issuer.is_public())?;
    let others = recent.iter().filter(|&(other, &at)| other != hostname && counts(at, now));
    let times = Vec::from_iter(others.map(|(_, &at)| at + WEEK));
    times.iter().min().copied().filter(|_| times.len() >= MAX_NEWCOMERS)
}

fn counts(ordered_at: WallTime, now: WallTime) -> bool {
    now < ordered_at + WEEK && ordered_at < now + WEEK
}

/// The last two labels. Below a suffix such as `co.uk` that counts several domains as one, which
/// errs on the safe side.
fn registered_domain(hostname: &Site) -> &str {
    let host = hostname.host();
    host.rmatch_indices('.').nth(1).map_or(host, |(at, _)| &host[at + 1..])
}
