//! Who may use the dashboard. Every local user can reach its port, and so can every site that the
//! browser shows, so whatever touches the cluster needs the token. It comes in a header and never
//! in a cookie, which a browser would add to forged requests and send to the host's other ports.

use axum::extract::{Request, State};
use axum::http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY,
    WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use berth_base::identity::hash_token;
use berth_core::model::TokenHash;

/// The dashboard answers only under these names, with any port, since `ssh -L` may change that. Any
/// other name may be a site's own, rebound to loopback.
const HOSTS: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) async fn keep_out_other_sites(request: Request, next: Next) -> Response {
    let response = match is_from_here(request.headers()) {
        true => next.run(request).await,
        false => (StatusCode::FORBIDDEN, "The dashboard answers only its own pages, on loopback.")
            .into_response(),
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    let isolation = [
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
    ];
    (headers, isolation, response).into_response()
}

/// Hashes are compared, so the time that it takes tells nothing of the token.
pub(super) async fn require_token(
    State(expected): State<TokenHash>,
    request: Request,
    next: Next,
) -> Response {
    let given = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    if given.and_then(|value| value.strip_prefix("Bearer ")).map(hash_token) == Some(expected) {
        return next.run(request).await;
    }
    let advice = "Open the address that `berth ui` or `berth dev` printed, with its token.";
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], advice).into_response()
}

fn is_from_here(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| {
        HOSTS.contains(&host.host())
            && headers.get(ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
    })
}
