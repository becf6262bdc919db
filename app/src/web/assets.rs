//! The page's static files, which are compiled into the binary.

use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;

use super::error::ApiError;

pub(super) const MAIN_PAGE: &str = include_str!("page/index.html");
pub(super) const LOGIN_PAGE: &str = include_str!("page/login.html");

macro_rules! embed_files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("page/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = &embed_files![
    "icon.svg",
    "base.css",
    "live.css",
    "recordings.css",
    "counts.css",
    "api.js",
    "arming_panel.js",
    "bar_chart.js",
    "box_overlay.js",
    "clip_player.js",
    "counts_view.js",
    "dom.js",
    "event_actions.js",
    "event_filters.js",
    "event_view.js",
    "events_view.js",
    "format.js",
    "live_player.js",
    "live_transports.js",
    "live_view.js",
    "login.js",
    "main.js",
    "messages.js",
    "region_form.js",
    "region_overlay.js",
    "regions.js",
    "regions_view.js",
    "router.js",
    "shape_editor.js",
    "status.js",
    "timeline_export.js",
    "timeline_track.js",
    "timeline_view.js"
];

pub(super) async fn get_asset(Path(name): Path<String>) -> Result<impl IntoResponse, ApiError> {
    let asset = ASSETS.iter().find(|(asset_name, _)| *asset_name == name);
    let (_, content) = asset.ok_or_else(|| ApiError::not_found("file"))?;
    let content_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        _ => "image/svg+xml",
    };
    Ok(([(header::CONTENT_TYPE, content_type)], *content))
}
