//! The error response of every route, and the extractors that reject a request with it.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;

/// A status code and a message, sent as `{"error": ...}`.
pub(super) struct ApiError(pub StatusCode, pub String);

/// The parsed query string.
pub(super) struct ApiQuery<T>(pub T);

/// The parsed JSON body, whatever its `Content-Type`: doorbells and `curl -d` send others.
pub(super) struct ApiJson<T>(pub T);

impl ApiError {
    pub fn not_found(resource: &str) -> Self {
        Self(StatusCode::NOT_FOUND, format!("{resource} not found"))
    }
}

impl<E: std::error::Error> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for ApiQuery<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = Query::try_from_uri(&parts.uri);
        query.map(|Query(query)| Self(query)).map_err(|it| ApiError(it.status(), it.body_text()))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for ApiJson<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let bytes = Bytes::from_request(request, state).await;
        let body = Json::from_bytes(&bytes.map_err(|it| ApiError(it.status(), it.body_text()))?);
        body.map(|Json(body)| Self(body)).map_err(|it| ApiError(it.status(), it.body_text()))
    }
}
