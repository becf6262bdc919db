//! Authentication by session cookie, Basic or Digest, with a rate limit on failed attempts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{AppendHeaders, Html, IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use cookie::Cookie;
use pisight_pipeline::access::{Account, Credentials, LoginOutcome, Role};
use tokio::time::sleep;

use super::assets::LOGIN_PAGE;
use super::connection::Connection;
use super::digest::{self, NonceIssuer, is_equal_in_constant_time};
use super::error::ApiError;
use crate::state::SessionStore;

/// The port follows, since browsers share cookies between the ports of a host.
pub(super) const COOKIE_PREFIX: &str = "pisight-session-";

pub(super) struct Authenticator {
    pub credentials: Credentials,
    pub sessions: SessionStore,
    nonce_issuer: NonceIssuer,
}

/// The result for a correct password.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AuthOutcome {
    Valid(Role),
    /// The Digest nonce has expired. Browsers retry without prompting the user.
    StaleNonce,
}

impl Authenticator {
    pub fn new(credentials: Credentials) -> anyhow::Result<Self> {
        Ok(Self { credentials, sessions: SessionStore::load(), nonce_issuer: NonceIssuer::new()? })
    }

    /// Returns `Ok(None)` if `verify` accepts no account, and an error if the rate limit prevents
    /// the check.
    pub async fn check_password(
        &self,
        connection: &Connection,
        verify: impl Fn(Account) -> Option<AuthOutcome>,
    ) -> Result<Option<AuthOutcome>, ApiError> {
        let was_admin = connection.is_admin.swap(false, Relaxed);
        let attempt = self.credentials.begin_login(connection.peer, was_admin);
        loop {
            match attempt.check_password(|| self.credentials.list_accounts().find_map(&verify)) {
                LoginOutcome::Accepted(outcome) => {
                    // A request with a stale nonce may be an eavesdropper's replay.
                    connection.is_admin.store(outcome == AuthOutcome::Valid(Role::Admin), Relaxed);
                    return Ok(Some(outcome));
                }
                LoginOutcome::RetryAfter(delay) => sleep(delay).await,
                LoginOutcome::Rejected => {
                    drop(attempt);
                    sleep(Credentials::PENALTY).await;
                    return Ok(None);
                }
                LoginOutcome::TimedOut => {
                    let message = format!("too many wrong passwords from {}", connection.peer);
                    return Err(ApiError(StatusCode::TOO_MANY_REQUESTS, message));
                }
            }
        }
    }

    fn verify_header(
        &self,
        account: Account,
        method: &str,
        uri: &str,
        authorization: &str,
    ) -> Option<AuthOutcome> {
        let (scheme, parameters) = authorization.split_once(' ')?;
        let valid = AuthOutcome::Valid(account.role);
        if scheme.eq_ignore_ascii_case("basic") {
            let actual = BASE64_STANDARD.decode(parameters.trim()).ok()?;
            let expected = format!("{}:{}", account.user, account.password);
            is_equal_in_constant_time(actual, &expected).then_some(valid)
        } else if scheme.eq_ignore_ascii_case("digest") {
            let nonce = digest::verify_response(account, method, uri, parameters)?;
            Some(if self.nonce_issuer.is_fresh(nonce) { valid } else { AuthOutcome::StaleNonce })
        } else {
            None
        }
    }

    /// A browser that navigates gets the login page. The page's own requests get no challenge,
    /// for which the browser would show a password prompt.
    fn reject_request(&self, request: &Request, is_stale: bool) -> Response {
        let (headers, realm) = (request.headers(), Credentials::REALM);
        let accept = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        let is_navigation = accept.is_some_and(|accept| accept.contains("text/html"));
        if is_navigation && request.uri().path() == "/" {
            return Redirect::to("/login").into_response();
        }
        let is_from_page = !headers.contains_key(header::AUTHORIZATION)
            && (headers.contains_key("x-requested-with")
                || !list_session_tokens(headers, None).is_empty());
        let nonce = self.nonce_issuer.issue_nonce();
        // Browsers choose Digest, which keeps the password off the network.
        let challenges = [
            format!(r#"Digest realm="{realm}", qop="auth", nonce="{nonce}", stale={is_stale}"#),
            format!(r#"Basic realm="{realm}", charset="UTF-8""#),
        ];
        let challenges = challenges.into_iter().filter(|_| !is_from_page);
        let headers = AppendHeaders(challenges.map(|value| (header::WWW_AUTHENTICATE, value)));
        if is_navigation {
            return (StatusCode::UNAUTHORIZED, headers, Html(LOGIN_PAGE)).into_response();
        }
        let message = "log in as pisight or viewer; `pisight password` shows the password";
        (headers, ApiError(StatusCode::UNAUTHORIZED, message.into())).into_response()
    }
}

/// Middleware. It adds the user's [`Role`] to the request, and lets a viewer only read.
pub(super) async fn require_authentication(
    State(authenticator): State<Arc<Authenticator>>,
    Extension(connection): Extension<Arc<Connection>>,
    mut request: Request,
    next: Next,
) -> Response {
    let Authenticator { credentials, sessions, .. } = &*authenticator;
    let tokens = list_session_tokens(request.headers(), None);
    let session_role =
        tokens.iter().filter_map(|token| sessions.find_role(credentials, token)).min();
    let outcome = match (session_role, request.headers().get(header::AUTHORIZATION)) {
        (Some(role), _) => Ok(Some(AuthOutcome::Valid(role))),
        (None, Some(authorization)) => {
            let (method, uri) = (request.method().as_str(), request.uri().to_string());
            let authorization = authorization.to_str().unwrap_or_default();
            let verify = |account: Account| {
                authenticator.verify_header(account, method, &uri, authorization)
            };
            authenticator.check_password(&connection, verify).await
        }
        (None, None) => Ok(None),
    };
    match outcome {
        Ok(Some(AuthOutcome::Valid(Role::Viewer))) if !request.method().is_safe() => {
            let message = "the user viewer can only read; log in as pisight";
            ApiError(StatusCode::FORBIDDEN, message.into()).into_response()
        }
        Ok(Some(AuthOutcome::Valid(role))) => {
            request.extensions_mut().insert(role);
            next.run(request).await
        }
        Ok(outcome) => authenticator.reject_request(&request, outcome.is_some()),
        Err(error) => error.into_response(),
    }
}

/// Middleware for the routes that delete events or change the regions or the arming state. A request
/// without the administrator's role reaches it only under `--no-password`.
pub(super) async fn require_admin(request: Request, next: Next) -> Response {
    if request.extensions().get() == Some(&Role::Admin) {
        return next.run(request).await;
    }
    let message = "with --no-password, nothing can be deleted, redrawn, armed or disarmed";
    ApiError(StatusCode::FORBIDDEN, message.into()).into_response()
}

/// Returns those of the cookie for `port`, or else of every port, so that a session survives a
/// change of the port.
pub(super) fn list_session_tokens(headers: &HeaderMap, port: Option<u16>) -> Vec<String> {
    let values = headers.get_all(header::COOKIE).into_iter();
    let cookies =
        values.flat_map(|value| Cookie::split_parse(String::from_utf8_lossy(value.as_bytes())));
    let cookies = cookies.flatten().filter(|cookie| {
        let suffix = cookie.name().strip_prefix(COOKIE_PREFIX);
        suffix.is_some_and(|suffix| port.is_none() || suffix.parse().ok() == port)
    });
    cookies.map(|cookie| cookie.value().to_owned()).collect()
}
