//! The dashboard's files, which are compiled into the program as they are.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::get;

use super::Site;

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("dashboard/", $name)))),*] };
}

const PAGE: &str = include_str!("dashboard/index.html");
/// Each with its name under `/assets/`.
pub(super) const FILES: &[(&str, &str)] = &files![
    "icon.svg",
    "theme.css",
    "layout.css",
    "parts.css",
    "access.js",
    "api.js",
    "chart.js",
    "clicks.js",
    "dialog.js",
    "dom.js",
    "format.js",
    "keys.js",
    "live.js",
    "main.js",
    "parts.js",
    "limits.js",
    "pulse.js",
    "routes.js",
    "steer.js",
    "theme.js",
    "pages/dead.js",
    "pages/job.js",
    "pages/queue.js",
    "pages/queues.js",
    "pages/schedules.js",
    "pages/sign-in.js",
    "pages/steps.js",
    "pages/why.js",
    "pages/workers.js",
];

pub(super) fn routes(files: &[(&'static str, &'static str)]) -> Router<Arc<Site>> {
    let files = files.iter().map(|&(name, text)| (format!("/assets/{name}"), text));
    files.chain([("/".into(), PAGE)]).fold(Router::new(), |router, (path, text)| {
        let media_type = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        router.route(&path, get(async move || ([(header::CONTENT_TYPE, media_type)], text)))
    })
}
