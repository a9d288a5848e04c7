//! One module a page. Each asks the library, and lays out the answer.

mod cutovers;
mod dead;
mod group;
mod groups;
mod held;
mod keys;
mod later;
mod messages;
mod moves;
mod overview;
mod plan;
mod settings;
mod standby;
mod stream;
mod subjects;
mod wish;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use maud::html;
use respool::{Group, Raw};
use serde::Deserialize;

use super::frame::Page;
use super::{Console, widgets};

/// The part of a path that names a group.
#[derive(Debug, Clone, Deserialize)]
struct GroupName {
    stream: String,
    group: String,
}

impl GroupName {
    fn open(&self, console: &Console) -> Group<Raw> {
        console.client.stream(&self.stream).group(&self.group)
    }
}

pub(super) fn routes() -> Router<Arc<Console>> {
    let of_group = Router::new()
        .route("/", get(group::show))
        .route("/pause", post(group::pause))
        .route("/resume", post(group::resume))
        .route("/move", get(moves::show))
        .route("/subjects", get(subjects::show).post(subjects::apply))
        .route("/dead", get(dead::list))
        .route("/dead/resolve", get(dead::preview).post(dead::resolve))
        .route("/held", get(held::list))
        .route("/held/resolve", get(held::preview).post(held::resolve));
    Router::new()
        .route("/", get(overview::show))
        .route("/streams/{stream}", get(stream::show))
        .route("/streams/{stream}/messages", get(messages::list))
        .route("/streams/{stream}/messages/{id}", get(messages::show))
        .route("/streams/{stream}/later", get(later::show))
        .route("/streams/{stream}/later/cancel", get(later::preview).post(later::cancel))
        .route("/streams/{stream}/later/schedule", post(later::change_schedule))
        .route("/streams/{stream}/keys", get(keys::show))
        .route("/streams/{stream}/keys/erase", get(keys::preview).post(keys::erase))
        .nest("/streams/{stream}/groups/{group}", of_group)
        .route("/apply", post(plan::apply))
        .route("/groups", get(groups::show))
        .route("/groups/apply", post(groups::apply))
        .route("/groups/pause", post(groups::pause))
        .route("/groups/watch", get(groups::watch))
        .route("/settings", get(settings::show).post(settings::compare))
        .route("/settings/apply", post(settings::apply))
        .route("/standby", get(standby::show))
        .route("/cutovers", get(cutovers::show))
}

pub(super) async fn not_found() -> (StatusCode, Page) {
    let body = html! {
        header.title { h1 { "Not found" } }
        (widgets::empty("The console has no such page."))
    };
    (StatusCode::NOT_FOUND, Page::new("Not found", body))
}

/// What a field of a form holds, unless it was left empty.
fn filled(field: &str) -> Option<&str> {
    Some(field.trim()).filter(|text| !text.is_empty())
}
