//! What every request passes through: the token, the time limit, and the headers that keep a page to itself.

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use ring::digest::{SHA256, digest};
use stallscope_protocol::http_client::is_loopback_name;
use subtle::ConstantTimeEq;

use super::{App, HEALTH_ROUTE, Problem};

const HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub async fn guard(app: App, request: Request, next: Next) -> Response {
    let settings = app.core.settings();
    let (token, limit) = (settings.token.as_deref(), settings.config.limits.request);
    let refusal = refusal(request.headers(), token).filter(|_| request.uri().path() != HEALTH_ROUTE);
    let mut response = match refusal {
        Some(refusal) => refusal,
        None => tokio::time::timeout(limit, next.run(request)).await.unwrap_or_else(|_| {
            Problem::new(StatusCode::REQUEST_TIMEOUT, format!("a request may take {limit:?}")).into_response()
        }),
    };
    app.core.counters.refusals.add((response.status().as_u16() >= 400).into());
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn refusal(headers: &HeaderMap, token: Option<&str>) -> Option<Response> {
    let Some(token) = token else {
        // A web page can point its own name at loopback, and would then be of the same origin as the analyzer.
        let is_local =
            |host: &HeaderValue| Authority::try_from(host.as_bytes()).is_ok_and(|name| is_loopback_name(name.host()));
        let cause = "without a token the analyzer answers only to localhost; give it --token-file";
        return (!headers.get(header::HOST).is_none_or(is_local))
            .then(|| Problem::new(StatusCode::FORBIDDEN, cause).into_response());
    };
    let hashed = |token: &[u8]| digest(&SHA256, token);
    let cause = match offered_token(headers) {
        Some(offered) if hashed(&offered).as_ref().ct_eq(hashed(token.as_bytes()).as_ref()).into() => return None,
        Some(_) => "the token is wrong",
        None => "send the token as `Authorization: Bearer TOKEN`, or in a browser as the password of any user",
    };
    let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"Stallscope: any user, and the token as password\"")];
    Some((challenge, Problem::new(StatusCode::UNAUTHORIZED, cause)).into_response())
}

fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        "basic" => {
            let pair = base64::engine::general_purpose::STANDARD.decode(value.trim()).ok()?;
            Some(pair.splitn(2, |&byte| byte == b':').nth(1)?.to_vec())
        }
        _ => None,
    }
}
