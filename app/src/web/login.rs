//! `/api/session`: login and logout.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use cookie::{Cookie, SameSite};
use pisight_pipeline::access::Account;
use serde::Deserialize;
use tokio::runtime::Handle;

use super::auth::{AuthOutcome, Authenticator, COOKIE_PREFIX, list_session_tokens};
use super::connection::Connection;
use super::digest::is_equal_in_constant_time;
use super::error::{ApiError, ApiJson};
use crate::state::SessionStore;

#[derive(Deserialize)]
pub(super) struct LoginRequest {
    user: String,
    password: String,
}

pub(super) async fn create_session(
    State(authenticator): State<Arc<Authenticator>>,
    Extension(connection): Extension<Arc<Connection>>,
    Extension(worker_pool): Extension<Handle>,
    headers: HeaderMap,
    ApiJson(LoginRequest { user, password }): ApiJson<LoginRequest>,
) -> Result<impl IntoResponse, ApiError> {
    let verify = |account: Account| {
        // A phone's keyboard capitalizes the name and appends a space.
        let is_valid = user.trim().eq_ignore_ascii_case(account.user)
            & is_equal_in_constant_time(&password, account.password);
        is_valid.then_some(AuthOutcome::Valid(account.role))
    };
    let Some(AuthOutcome::Valid(role)) = authenticator.check_password(&connection, verify).await?
    else {
        return Err(ApiError(StatusCode::UNAUTHORIZED, "wrong user name or password".into()));
    };
    let previous_tokens = list_session_tokens(&headers, Some(connection.local_port));
    let token = worker_pool.spawn_blocking(move || {
        end_sessions(&authenticator, &previous_tokens)?;
        let account = authenticator.credentials.list_accounts().find(|it| it.role == role);
        authenticator.sessions.create_session(account.expect("the account was verified"))
    });
    Ok(set_cookie(&connection, &headers, token.await??))
}

/// The cookie remains without a token, so that other tabs get no password prompt.
pub(super) async fn end_session(
    State(authenticator): State<Arc<Authenticator>>,
    Extension(connection): Extension<Arc<Connection>>,
    Extension(worker_pool): Extension<Handle>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, ApiError> {
    // Any of them could authenticate the next request.
    let tokens = list_session_tokens(&headers, None);
    worker_pool.spawn_blocking(move || end_sessions(&authenticator, &tokens)).await??;
    Ok(set_cookie(&connection, &headers, "ended".into()))
}

fn end_sessions(authenticator: &Authenticator, tokens: &[String]) -> std::io::Result<()> {
    let Authenticator { credentials, sessions, .. } = authenticator;
    tokens.iter().try_for_each(|token| sessions.end_session(credentials, token))
}

fn set_cookie(
    connection: &Connection,
    headers: &HeaderMap,
    token: String,
) -> impl IntoResponse + use<> {
    let origin = headers.get(header::ORIGIN);
    let cookie = Cookie::build((format!("{COOKIE_PREFIX}{}", connection.local_port), token))
        .path("/")
        .http_only(true)
        // Not `Strict`, so that a link from a message opens without a new login.
        .same_site(SameSite::Lax)
        .secure(origin.is_some_and(|origin| origin.as_bytes().starts_with(b"https:")))
        .max_age(SessionStore::LIFETIME.try_into().expect("a year is representable"));
    (StatusCode::NO_CONTENT, [(header::SET_COOKIE, cookie.to_string())])
}
