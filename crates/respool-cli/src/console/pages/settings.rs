//! All settings as one file: shown, compared with a pasted one, and applied.

use axum::Form;
use axum::extract::{Query, State};
use axum::response::Redirect;
use maud::{Markup, html};
use respool::{ChangeKind, ConfigPlan};
use serde::Deserialize;
use serde_json::json;

use crate::console::frame::{Page, Section};
use crate::console::widgets::{self, Tone, card, empty, notice, text};
use crate::console::{Console, Shared};
use crate::fault::{self, Fault, Result};
use crate::input::{ConfigFile, read_config};
use crate::views;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Declared {
    file: String,
    prune: bool,
    /// The changes that the page showed.
    shown: String,
}

impl Declared {
    async fn plan(&self, console: &Console) -> Result<ConfigPlan> {
        let propose = console.client.plan_config(read_config(self.file.as_bytes())?);
        Ok(if self.prune { propose.prune() } else { propose }.await?)
    }
}

/// Without the counts, which grow under traffic.
fn outline(plan: &ConfigPlan) -> String {
    let changes =
        plan.changes().iter().map(|change| json!([change.kind, change.item, change.settings]));
    json!(changes.collect::<Vec<_>>()).to_string()
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct View {
    applied: bool,
}

pub(super) async fn show(State(console): Shared, Query(view): Query<View>) -> Result<Page> {
    let file = ConfigFile::of(&console.client.export_config().await?).to_toml()?;
    let applied = html! {
        @if view.applied { div role="status" { (notice(Tone::Good, "The settings are applied.", html! {})) } }
    };
    Ok(page(&console, &Declared { file, ..Declared::default() }, applied))
}

pub(super) async fn compare(State(console): Shared, Form(declared): Form<Declared>) -> Page {
    let result = match declared.plan(&console).await {
        Ok(plan) => card("Plan: apply these settings", html! {}, changes(&plan, &declared)),
        Err(fault) => widgets::fault(&fault),
    };
    page(&console, &declared, result)
}

pub(super) async fn apply(
    State(console): Shared,
    Form(declared): Form<Declared>,
) -> Result<Redirect> {
    let plan = declared.plan(&console).await?;
    if outline(&plan) != declared.shown {
        let cause = "the differences are no longer those that were shown";
        return Err(Fault::new(fault::NOT_CONFIRMED, cause, "Compare the settings again."));
    }
    console.outlive_tab(plan.apply()).await?;
    Ok(console.redirect("settings?applied=true"))
}

fn page(console: &Console, declared: &Declared, result: Markup) -> Page {
    let form = html! {
        form #wish.padded method="post" action="settings" autocomplete="off" {
            // A browser drops a line break that follows the opening tag.
            textarea #file name="file" rows="24" spellcheck="false" aria-label="Settings as TOML"
                readonly[console.is_read_only()] { "\n" (declared.file) }
            @if !console.is_read_only() {
                (widgets::checkbox("prune", "true", declared.prune, html! { "Delete what this does not declare" }))
                p.actions { button { "Compare with the database" } }
            }
        }
    };
    let body = html! {
        header.title { h1 { "Settings" } }
        (result)
        (card("As a file", html! { span.aside { "Edit it, or paste the one that you keep" } }, form))
    };
    Page::new("Settings", body).within(Section::Settings)
}

fn changes(plan: &ConfigPlan, declared: &Declared) -> Markup {
    let deletes = plan.changes().iter().any(|change| change.kind == ChangeKind::Delete);
    html! {
        @if plan.changes().is_empty() { (empty(&views::config::changes(&[]))) }
        @for change in plan.changes() {
            div.change {
                strong { (text(&views::config::headline(change))) }
                @for line in views::config::details(change) { p { (text(&line)) } }
            }
        }
        @if let Some(refusal) = plan.refusal() {
            div.padded.verdict { (widgets::fault(&refusal.clone().into())) }
        } @else if plan.changes_anything() {
            form #confirm.padded.verdict method="post" action="settings/apply" data-busy="Applying…" {
                input type="hidden" name="file" value=(declared.file);
                input type="hidden" name="prune" value=(declared.prune);
                input type="hidden" name="shown" value=(outline(plan));
                p.actions {
                    button.primary.danger[deletes] { "Apply these settings" }
                    span #outdated.aside hidden { "The file has changed. Compare it first." }
                }
            }
        }
    }
}
