//! What the proxy takes out of a message's head, and what it puts in.

use std::borrow::Cow;

use hyper::header::{
    CONNECTION, COOKIE, HOST, HeaderName, HeaderValue, TE, TRANSFER_ENCODING, UPGRADE,
};
use hyper::{HeaderMap, Request, Uri, Version};

use super::Connection;

pub(super) const RELAY: HeaderName = HeaderName::from_static("berth-relay");
const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const WEBSOCKET: &str = "websocket";

/// Returns the request's one host in lower case, with no port or trailing dot.
pub(super) fn host<B>(request: &Request<B>) -> Option<Cow<'_, str>> {
    let mut given = request.headers().get_all(HOST).iter();
    let host = match (request.uri().host(), given.next(), given.next()) {
        (Some(host), _, None) => host,
        (None, Some(host), None) => host.to_str().ok()?.split(':').next()?,
        _ => return None,
    };
    let host = host.strip_suffix('.').unwrap_or(host);
    Some(if host.bytes().any(|b| b.is_ascii_uppercase()) {
        host.to_ascii_lowercase().into()
    } else {
        host.into()
    })
}

/// Turns the client's request into the one that is sent on. Returns whether it asks for a
/// WebSocket.
pub(super) fn forward<B>(
    request: &mut Request<B>,
    from: &Connection,
    trusted: bool,
    relay_key: Option<&str>,
) -> bool {
    let version = std::mem::replace(request.version_mut(), Version::HTTP_11);
    if let Some(authority) = request.uri().authority() {
        let host =
            authority.as_str().rsplit('@').next().and_then(|host| HeaderValue::from_str(host).ok());
        *request.uri_mut() =
            request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        host.into_iter().for_each(|host| _ = request.headers_mut().insert(HOST, host));
    }
    let headers = request.headers_mut();
    // No other upgrade is passed on: h2c would carry requests past these checks.
    let upgrades = version == Version::HTTP_11
        && headers
            .get(UPGRADE)
            .is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(WEBSOCKET.as_bytes()));
    strip(headers, |name| *name == RELAY || (!trusted && tells_of_forwarding(name.as_str())));
    if version == Version::HTTP_2 {
        join(headers, COOKIE, "; ");
    }
    if headers.append(FOR, from.client_ip.clone()) {
        join(headers, FOR, ", ");
    }
    headers.entry(PROTO).or_insert(HeaderValue::from_static(if from.server_name.is_some() {
        "https"
    } else {
        "http"
    }));
    headers
        .extend(relay_key.and_then(|key| HeaderValue::from_str(key).ok()).map(|key| (RELAY, key)));
    if upgrades {
        upgrade(headers);
    }
    upgrades
}

pub(super) fn upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static(WEBSOCKET));
}

/// Removes the headers that are for one hop, and those that `also` picks.
pub(super) fn strip(headers: &mut HeaderMap, also: impl Fn(&HeaderName) -> bool) {
    let is_listed = |name: &HeaderName| {
        let listed = headers
            .get_all(CONNECTION)
            .iter()
            .flat_map(|value| value.as_bytes().split(|&b| b == b','));
        listed.map(<[u8]>::trim_ascii).any(|listed| listed.eq_ignore_ascii_case(name.as_ref()))
            && *name != HOST
    };
    let lists_any = headers.get_all(CONNECTION).iter().any(|value| value != "keep-alive");
    let is_for_one_hop = |name: &HeaderName| {
        [CONNECTION, TE, TRANSFER_ENCODING, UPGRADE].contains(name)
            || name == "keep-alive"
            || name.as_str().starts_with("proxy")
            || (lists_any && is_listed(name))
    };
    for name in
        Vec::from_iter(headers.keys().filter(|name| is_for_one_hop(name) || also(name)).cloned())
    {
        headers.remove(name);
    }
}

/// Whether a header says where a request came from. Underscores count as hyphens, since CGI and its
/// heirs cannot tell them apart.
fn tells_of_forwarding(name: &str) -> bool {
    name.starts_with(['x', 'f']) && {
        let name = name.replace('_', "-");
        name.starts_with("x-forwarded")
            || ["forwarded", "x-real-ip", "x-client-ip"].contains(&name.as_str())
    }
}

fn join(headers: &mut HeaderMap, name: HeaderName, separator: &str) {
    let parts = Vec::from_iter(headers.get_all(&name).iter().map(HeaderValue::as_bytes));
    if let (2.., Ok(joined)) =
        (parts.len(), HeaderValue::from_bytes(&parts.join(separator.as_bytes())))
    {
        headers.insert(name, joined);
    }
}
