//! Who may look, and who may change. A request that fails a check here reaches no page.
//!
//! The start URL's token is exchanged for a cookie. Browsers send a host's cookies to all its
//! ports, so the cookie is confined to a path that only the token reveals, and is not the token.

use std::env;
use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::header::{self, AsHeaderName, HeaderName, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Shared;
use crate::fault::{self, Fault, Result};

const TOKEN_VARIABLE: &str = "RESPOOL_CONSOLE_TOKEN";
const COOKIE_PREFIX: &str = "respool=";

const HARDENING: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // With `no-referrer` a browser would not name the origin of our own forms.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub(super) struct Guard {
    token: String,
    cookie: String,
    base: String,
    hosts: Vec<String>,
    pub(super) read_only: bool,
}

#[derive(Debug, Clone, Copy)]
enum Refusal {
    UnknownHost,
    OtherOrigin,
    NoToken,
    ReadOnly,
}

/// The one from the environment, or a new one.
pub(super) fn token() -> Result<String> {
    let Some(given) = env::var_os(TOKEN_VARIABLE) else {
        let mut bytes = [0; 24];
        getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(error.to_string()))?;
        return Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes));
    };
    let is_fit = |token: &String| {
        (16..=256).contains(&token.len())
            && token.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    given.into_string().ok().filter(is_fit).ok_or_else(|| {
        Fault::new(
            fault::BAD_USAGE,
            format!("{TOKEN_VARIABLE} is not 16 to 256 ASCII letters, digits, - and _"),
            "Set it to the output of `openssl rand -hex 24`, or unset it for a random token.",
        )
    })
}

impl Guard {
    pub(super) fn new(token: String, hosts: Vec<String>, read_only: bool) -> Self {
        let derive = |purpose: &str, bytes: usize| {
            BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(format!("{purpose} {token}"))[..bytes])
        };
        let (cookie, base) = (derive("cookie", 24), format!("/{}/", derive("path", 9)));
        Self { token, cookie, base, hosts, read_only }
    }

    pub(super) fn token(&self) -> &str {
        &self.token
    }

    /// The path under which all pages lie, with a slash at both ends.
    pub(super) fn base(&self) -> &str {
        &self.base
    }

    /// A foreign site can point a name of its own at this address, but not one of these.
    fn knows(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host();
        let mut known = self.hosts.iter().map(String::as_str).chain(["localhost"]);
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || known.any(|known| known.eq_ignore_ascii_case(name))
    }

    fn check(&self, request: &Request) -> Result<(), Refusal> {
        let headers = request.headers();
        let host = text(headers, header::HOST).filter(|host| self.knows(host));
        let host = host.ok_or(Refusal::UnknownHost)?;
        let origin = text(headers, header::ORIGIN);
        let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, rest)| rest == host);
        let site = text(headers, "sec-fetch-site").unwrap_or("none");
        if !origin.is_none_or(is_own) || !matches!(site, "same-origin" | "none") {
            return Err(Refusal::OtherOrigin);
        }

        let bearer = text(headers, header::AUTHORIZATION).and_then(|v| v.strip_prefix("Bearer "));
        let has_token = bearer.or(start_token(request)).is_some_and(|t| same(t, &self.token));
        let has_cookie = (text(headers, header::COOKIE).unwrap_or_default().split(';'))
            .filter_map(|cookie| cookie.trim().strip_prefix(COOKIE_PREFIX))
            .any(|cookie| same(cookie, &self.cookie));
        match request.method().is_safe() {
            _ if !has_token && !has_cookie => Err(Refusal::NoToken),
            // A browser adds the cookie by itself, whoever made it send the request.
            false if !has_token && origin.is_none() => Err(Refusal::OtherOrigin),
            false if self.read_only => Err(Refusal::ReadOnly),
            _ => Ok(()),
        }
    }

    fn set_cookie(&self, headers: &HeaderMap) -> String {
        let is_encrypted = text(headers, "x-forwarded-proto") == Some("https");
        let secure = if is_encrypted { "; Secure" } else { "" };
        let Self { cookie, base, .. } = self;
        format!("{COOKIE_PREFIX}{cookie}; Path={base}; HttpOnly; SameSite=Strict{secure}")
    }
}

/// A header that is not text counts as empty, not as absent.
fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn start_token(request: &Request) -> Option<&str> {
    request.uri().query().filter(|_| request.uri().path() == "/")?.strip_prefix("token=")
}

fn same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

pub(super) async fn admit(State(console): Shared, request: Request, next: Next) -> Response {
    let guard = &console.guard;
    match guard.check(&request) {
        Err(refusal) => refusal.into_response(),
        Ok(()) if start_token(&request).is_some() => {
            let cookie = [(header::SET_COOKIE, guard.set_cookie(request.headers()))];
            (cookie, next.run(request).await).into_response()
        }
        Ok(()) => next.run(request).await,
    }
}

pub(super) async fn harden(mut response: Response) -> Response {
    let headers = HARDENING.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

impl IntoResponse for Refusal {
    /// Plain text: a page would give its base path away.
    fn into_response(self) -> Response {
        let text = match self {
            Self::NoToken => {
                let text = "This needs a token. Open the URL that `respool console` printed.\n";
                let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
                return (StatusCode::UNAUTHORIZED, challenge, text).into_response();
            }
            Self::UnknownHost => "The console does not go by this name. See --allow-host.\n",
            Self::OtherOrigin => {
                "This request comes from another site. Paste the URL into the address bar.\n"
            }
            Self::ReadOnly => "This console is read-only, so nothing has changed.\n",
        };
        (StatusCode::FORBIDDEN, text).into_response()
    }
}
