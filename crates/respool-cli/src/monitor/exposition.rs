//! Prometheus's text format. It keeps nothing between scrapes, which the client crates do.

use std::fmt::Display;

pub(super) const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) type Labels<'a> = Vec<(&'static str, &'a str)>;

#[derive(Default)]
pub(super) struct Exposition(pub(super) String);

impl Exposition {
    /// A counter if its name ends in `_total`, and otherwise a gauge.
    pub(super) fn family<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a>, impl Display)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        for (labels, value) in samples {
            let pairs: Vec<_> = labels
                .iter()
                .map(|(label, text)| format!("{label}=\"{}\"", escape(text)))
                .collect();
            self.0 += &match pairs.is_empty() {
                true => format!("{name} {value}\n"),
                false => format!("{name}{{{}}} {value}\n", pairs.join(",")),
            };
        }
    }
}

fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}
