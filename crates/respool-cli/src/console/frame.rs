//! What surrounds every page, and the page for a fault.

use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::{Console, Shared, widgets};
use crate::fault::{self, Exit, Fault};

/// A look that takes longer gives up. A change never does.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Section {
    Overview,
    Groups,
    Standby,
    Cutovers,
    Settings,
}

const SECTIONS: [(Section, &str, &str); 5] = [
    (Section::Overview, "Overview", "./"),
    (Section::Groups, "Many groups", "groups"),
    (Section::Standby, "Standby", "standby"),
    (Section::Cutovers, "Cut-overs", "cutovers"),
    (Section::Settings, "Settings", "settings"),
];

/// A page's own part. [`surround`] adds the rest.
#[derive(Debug, Clone)]
pub(super) struct Page {
    title: String,
    body: Markup,
    section: Section,
    is_live: bool,
}

impl Page {
    pub(super) fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body, section: Section::Overview, is_live: false }
    }

    /// The script keeps it up to date. Not for a plan, which must stay as it was shown.
    pub(super) fn live(self) -> Self {
        Self { is_live: true, ..self }
    }

    pub(super) fn within(self, section: Section) -> Self {
        Self { section, ..self }
    }

    fn render(&self, console: &Console, here: &str) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    base href=(console.guard.base());
                    title { (self.title) " · respool" }
                    link rel="icon" href="icon.svg";
                    link rel="stylesheet" href="console.css";
                    script src="console.js" {}
                }
                body {
                    a.to-content href={ (here) "#content" } { "Skip to the content" }
                    (self.bar(console))
                    p #stale role="alert" hidden {}
                    main #content data-live[self.is_live] { (self.body) }
                }
            }
        }
    }

    fn bar(&self, console: &Console) -> Markup {
        let database = console.client.database();
        html! {
            header.bar {
                a.brand href="./" { img src="icon.svg" alt="" width="22" height="22"; "respool" }
                nav aria-label="Sections" {
                    @for (section, name, link) in SECTIONS {
                        a href=(link) aria-current=[(section == self.section).then_some("true")] {
                            (name)
                        }
                    }
                }
                span.database title=(database) { bdi { (widgets::text(&database)) } }
                @if console.is_read_only() { span.badge { "read-only" } }
                @if self.is_live {
                    button #live.quiet.scripted type="button" aria-pressed="true"
                        title="Pause or resume the updates" { "Live" }
                }
                button #theme.quiet.scripted type="button" title="Switch between light and dark" {}
            }
        }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let (status, title) = match self.exit {
            Exit::BadInput if self.code.starts_with("unknown_") => {
                (StatusCode::NOT_FOUND, "Not found")
            }
            Exit::BadInput => (StatusCode::BAD_REQUEST, "That cannot be done as asked"),
            Exit::Refused => (StatusCode::CONFLICT, "Refused, and nothing has changed"),
            Exit::Failed | Exit::Quiet => (StatusCode::INTERNAL_SERVER_ERROR, "That failed"),
        };
        let body = html! {
            header.title { h1 { (title) } }
            (widgets::fault(&self))
            p.actions {
                button.scripted type="button" data-back { "Go back" }
                a.button href="./" { "Overview" }
            }
        };
        (status, Page::new(title, body)).into_response()
    }
}

pub(super) async fn surround(State(console): Shared, request: Request, next: Next) -> Response {
    let here = request.uri().to_string();
    let mut response = if request.method().is_safe() {
        tokio::time::timeout(PATIENCE, next.run(request)).await.unwrap_or_else(|_| {
            let cause = format!("the database has not answered in {} seconds", PATIENCE.as_secs());
            Fault::new(fault::IO, cause, "Check its load and its locks.").into_response()
        })
    } else {
        next.run(request).await
    };
    if let Some(page) = response.extensions_mut().remove::<Page>() {
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
        headers.remove(CONTENT_LENGTH);
        *response.body_mut() = Body::from(page.render(&console, &here).into_string());
    }
    response
}
