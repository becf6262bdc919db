//! The route table, and the security middleware of all routes.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{delete, get, patch, post, put};
use axum::{Extension, Router};
use tokio::runtime::Handle;
use tower_http::timeout::RequestBodyTimeoutLayer;

use super::auth::{Authenticator, require_admin, require_authentication};
use super::connection::protect_from_eviction;
use super::disk::StorageAccess;
use super::error::ApiError;
use super::host::{AllowedHosts, require_allowed_host};
use super::state::AppState;
use super::{
    arming, assets, clip, counts, detections, events, groups, live, login, metrics, regions,
    status, video,
};

/// Forbids cross-origin and inline scripts, styles and images. A media source is a `blob:` URL.
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'self'; media-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'";
const MAX_BODY_BYTES: usize = 32 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn build_router(
    state: AppState,
    authenticator: Option<Authenticator>,
    allowed_hosts: AllowedHosts,
    worker_pool: Handle,
) -> Router {
    let private_routes = build_private_routes(state, &worker_pool);
    let router = Router::new().route("/assets/{name}", get(assets::get_asset));
    let router = match authenticator.map(Arc::new) {
        Some(authenticator) => {
            let session_route = post(login::create_session).delete(login::end_session);
            router
                .route("/login", get(Html(assets::LOGIN_PAGE)))
                .route("/api/session", session_route.with_state(Arc::clone(&authenticator)))
                .merge(
                    private_routes.layer(from_fn_with_state(authenticator, require_authentication)),
                )
        }
        None => router
            .route("/login", get(Redirect::to("/")))
            .merge(private_routes)
            .layer(from_fn_with_state(Arc::new(allowed_hosts), require_allowed_host)),
    };
    router
        .layer(Extension(worker_pool))
        .layer((DefaultBodyLimit::max(MAX_BODY_BYTES), RequestBodyTimeoutLayer::new(BODY_TIMEOUT)))
        .layer(from_fn(enforce_browser_security))
}

fn build_private_routes(state: AppState, worker_pool: &Handle) -> Router {
    let encoders = Extension(live::start_encoders(&state, worker_pool));
    let directory = state.recording.as_ref().map(|(directory, _)| directory.clone());
    let admin_layer = from_fn(require_admin);
    Router::new()
        .route("/", get(Html(assets::MAIN_PAGE)))
        .route("/snapshot.jpg", get(live::get_snapshot).layer(encoders.clone()))
        .route("/stream.mjpg", get(live::get_mjpeg_stream).layer(encoders))
        .route("/stream.mp4", get(video::get_stream))
        .route("/metrics", get(metrics::get_metrics))
        .route("/api/status", get(status::get_status))
        .route("/api/health", get(status::get_health))
        .route("/api/arming", get(arming::get_arming))
        .route("/api/arming", put(arming::set_arming).route_layer(admin_layer.clone()))
        .route("/api/detections", get(detections::get_stream))
        .route("/api/regions", get(regions::get_regions))
        .route("/api/regions", patch(regions::update_regions).route_layer(admin_layer.clone()))
        .route("/api/events", get(events::list_events).post(events::start_manual_event))
        .route("/api/events/{id}", get(events::get_event))
        .route("/api/events/{id}", delete(events::delete_events).route_layer(admin_layer))
        .route("/api/events/{id}/snapshot.jpg", get(events::get_snapshot))
        .route("/api/events/{id}/thumbnail.jpg", get(events::get_thumbnail))
        .route("/api/events/{id}/clip.mp4", get(events::get_recording))
        .route("/api/events/{id}/keep", put(events::set_keep).delete(events::set_keep))
        .route("/api/groups", get(groups::list_groups))
        .route("/api/groups/{id}", get(groups::get_group))
        .route("/api/counts", get(counts::list_counts))
        .route("/api/names", get(groups::list_names))
        .route("/api/timeline", get(groups::get_timeline))
        .route("/api/clip", get(clip::describe_clip))
        .route("/api/clip/video.mp4", get(clip::get_video))
        .route("/api/clip/detections", get(clip::list_detections))
        .fallback(async || ApiError::not_found("route"))
        .method_not_allowed_fallback(async |method: Method| {
            ApiError(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not accept {method}"))
        })
        .with_state(Arc::new(state))
        .layer(Extension(StorageAccess::new(directory)))
        .layer(from_fn(protect_from_eviction))
}

async fn enforce_browser_security(request: Request, next: Next) -> Response {
    // Prevents CSRF: a browser also adds the credentials to cross-origin requests.
    if !request.method().is_safe() && is_cross_origin(request.headers()) {
        let message = "cross-origin requests may use only safe methods such as GET";
        return ApiError(StatusCode::FORBIDDEN, message.into()).into_response();
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn is_cross_origin(headers: &HeaderMap) -> bool {
    // Browsers send this only over HTTPS. There it survives a proxy that rewrites `Host`.
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin";
    }
    let Some(origin) = headers.get(header::ORIGIN) else { return false };
    let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    origin.zip(headers.get(header::HOST)).is_none_or(|((_, actual), expected)| expected != actual)
}
