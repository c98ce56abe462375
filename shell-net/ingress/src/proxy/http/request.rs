//! One request: which route it is for, and what the proxy answers by itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use berth_core::edge::Miss;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue, LOCATION};
use hyper::{Method, Request, Response, StatusCode, Version};
use tokio::time::Instant;

use super::bodies::ResponseBody;
use super::{Connection, MAX_HEAD_BYTES, exchange, headers};
use crate::proxy::access_log::{CLIENT_LEFT, Entry};
use crate::proxy::door::{Door, Visit};
use crate::proxy::routes::Host;

/// RFC 8555, section 8.3.
const CHALLENGES: &str = "/.well-known/acme-challenge/";

/// This stands for a request until its answer has been sent.
pub(super) struct OpenRequest {
    pub connection: Arc<Connection>,
    pub visit: Visit,
}

/// An answer that the proxy gives by itself, with no backend.
pub(super) enum OwnAnswer {
    Refusal(StatusCode, &'static str),
    /// The route has had its share of the proxy.
    Full,
    Redirect(HeaderValue),
    Challenge(String),
}

/// What is known of a request for the metrics and the log.
pub(super) struct Account {
    pub began: Instant,
    pub entry: Option<Entry>,
    door: Option<Arc<Door>>,
    status: u16,
}

/// Where a request goes.
struct Found {
    door: Arc<Door>,
    /// How many bytes of its path have chosen the route.
    prefix: usize,
    is_relayed: bool,
    relay_key: Option<String>,
    has_certificate: bool,
}

pub(super) async fn answer(
    connection: Arc<Connection>,
    request: Request<Incoming>,
) -> Response<ResponseBody> {
    let (proxy, version) = (&connection.proxy, request.version());
    connection.progress.fetch_add(1, Relaxed);
    let entry = proxy
        .log
        .as_ref()
        .map(|it| it.begin(&request, connection.client.ip(), connection.server_name.is_some()));
    let mut account = Account { began: Instant::now(), entry, door: None, status: CLIENT_LEFT };
    let passed = pass_on(&connection, request, &mut account).await;
    let mut response = passed.unwrap_or_else(|own| own.into_response(version));
    connection.asides.are_sent().await;
    let status = response.status().as_u16();
    if version != Version::HTTP_2 && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        connection.asides.end_request();
    }
    (proxy.count_answer)(status);
    account.status = status;
    if let Some(mut entry) = account.entry.take() {
        entry.line().status = status;
        response.body_mut().entry = Some(entry);
    }
    response
}

async fn pass_on(
    connection: &Arc<Connection>,
    mut request: Request<Incoming>,
    account: &mut Account,
) -> Result<Response<ResponseBody>, OwnAnswer> {
    let Found { door, prefix, is_relayed, relay_key, has_certificate } =
        find(connection, &request)?;
    account.entry.iter_mut().for_each(|it| it.line().workload = Some(door.workload.to_string()));
    let route = account.door.insert(door.clone()).route();
    let is_trusted = is_relayed || connection.is_trusted;
    let is_secure =
        connection.server_name.is_some() || (is_trusted && headers::came_over_tls(&request));
    if has_certificate && !is_secure && !route.terms.no_redirect {
        return Err(redirect(&request, connection.proxy.https_port));
    }
    if is_relayed && route.owners.is_some() {
        return Err(OwnAnswer::Refusal(
            StatusCode::SERVICE_UNAVAILABLE,
            "this hostname's routes are moving",
        ));
    }
    let relay_key = route.owners.as_ref().and(relay_key.as_deref());
    let client = headers::forward(&mut request, connection, is_trusted, relay_key);
    if route.terms.strip_prefix && route.owners.is_none() {
        headers::strip_prefix(&mut request, prefix);
    }
    let visit = door.visit().ok_or(OwnAnswer::Full)?;
    let longest = (route.terms.read_timeout + route.terms.send_timeout) * route.terms.tries;
    connection.patience.fetch_max((longest + route.terms.read_timeout).as_secs() + 1, Relaxed);
    connection.open_requests.fetch_add(1, Relaxed);
    exchange::run(
        request,
        client,
        route,
        OpenRequest { connection: connection.clone(), visit },
        account,
    )
    .await
}

fn find(connection: &Connection, request: &Request<Incoming>) -> Result<Found, OwnAnswer> {
    use OwnAnswer::Refusal;
    if request.method() == Method::CONNECT {
        return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "this is not a forward proxy"));
    }
    // The parser's own limit only bounds its buffer, and lets a larger head pass if it arrives in one
    // read.
    let fields = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
    if fields.sum::<usize>() > MAX_HEAD_BYTES {
        return Err(Refusal(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "the limit is 64 KiB"));
    }
    let name = headers::host(request)
        .ok_or(Refusal(StatusCode::BAD_REQUEST, "a request names one host"))?;
    if connection.server_name.as_ref().is_some_and(|greeted| *greeted != name) {
        return Err(Refusal(
            StatusCode::MISDIRECTED_REQUEST,
            "this connection is for another host",
        ));
    }
    let (routes, path) = (connection.proxy.routes(), request.uri().path());
    let host = routes.hosts.get(&name).filter(|it| it.whole.is_none());
    let host = host.ok_or(Refusal(StatusCode::NOT_FOUND, "no workload has this hostname"))?;
    if let Some(answer) = challenge(host, path) {
        return Err(OwnAnswer::Challenge(answer.to_owned()));
    }
    let (door, prefix) = host.paths.find(path).map_err(|miss| match miss {
        Miss::NoRoute => Refusal(StatusCode::NOT_FOUND, "no workload has this path"),
        Miss::Ambiguous => {
            Refusal(StatusCode::BAD_REQUEST, "this path could be read as another route's")
        }
    })?;
    let key = routes.relay_key.as_ref().and_then(|_| request.headers().get(headers::RELAY));
    Ok(Found {
        door: door.clone(),
        prefix,
        is_relayed: key.is_some_and(|key| routes.is_relay_key(key.as_bytes())),
        relay_key: routes.relay_key.clone(),
        has_certificate: host.has_certificate(),
    })
}

fn challenge<'a>(host: &'a Host, path: &str) -> Option<&'a str> {
    let answer = host.challenge.as_deref()?;
    (answer.split_once('.')?.0 == path.strip_prefix(CHALLENGES)?).then_some(answer)
}

/// A client that named no port came by port 80, whatever the proxy listens on, and so is sent to 443.
fn redirect(request: &Request<Incoming>, https_port: Option<u16>) -> OwnAnswer {
    let has_port = headers::authority(request)
        .and_then(|it| it.rsplit_once(':'))
        .is_some_and(|(_, port)| port != "80");
    let port = https_port.filter(|&port| has_port && port != 443).map(|port| format!(":{port}"));
    let (host, rest) = (headers::host(request).unwrap_or_default(), request.uri().path_and_query());
    let rest = rest.map(|it| it.as_str()).filter(|it| it.starts_with('/')).unwrap_or("/");
    let location = format!("https://{host}{}{rest}", port.unwrap_or_default());
    let broken = OwnAnswer::Refusal(StatusCode::BAD_REQUEST, "the request's target is broken");
    HeaderValue::from_bytes(location.as_bytes()).map_or(broken, OwnAnswer::Redirect)
}

impl Drop for Account {
    fn drop(&mut self) {
        self.door.iter().for_each(|door| door.meter.count(self.status, self.began.elapsed()));
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.connection.open_requests.fetch_sub(1, Relaxed);
        self.connection.progress.fetch_add(1, Relaxed);
    }
}

impl OwnAnswer {
    fn into_response(self, version: Version) -> Response<ResponseBody> {
        let told = |status: StatusCode, why: &str| (status, format!("{status}: {why}\n"));
        let ((status, text), header) = match self {
            Self::Refusal(status, why) => (told(status, why), None),
            // The client's connection takes a place too.
            Self::Full => (
                told(StatusCode::SERVICE_UNAVAILABLE, "this route has too many open requests"),
                (version != Version::HTTP_2)
                    .then(|| (CONNECTION, HeaderValue::from_static("close"))),
            ),
            Self::Redirect(to) => {
                (told(StatusCode::PERMANENT_REDIRECT, "use HTTPS"), Some((LOCATION, to)))
            }
            Self::Challenge(answer) => ((StatusCode::OK, answer), None),
        };
        let mut response = Response::new(ResponseBody::own(text));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        response.headers_mut().extend(header);
        response
    }
}
