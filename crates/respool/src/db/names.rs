//! The names that exist: for listing, and for saying which one an unknown name may have meant.

use serde_json::json;

use super::Store;
use super::call::calls;
use crate::base::code::Code;
use crate::base::error::Error;
use crate::base::names::nearest;

calls! {
    StreamNames = stream_names() -> Vec<String>, reads;
    GroupNames<'a> = group_names(stream: &'a str) -> Vec<String>, reads;
}

impl Store {
    /// Adds the nearest match to an error about an unknown name.
    pub(crate) async fn suggest(&self, error: Error, stream: &str, group: &str) -> Error {
        let (wanted, known) = match error.code() {
            Code::UnknownStream => (stream, self.call_plainly::<StreamNames>(&json!({})).await),
            Code::UnknownGroup => {
                (group, self.call_plainly::<GroupNames<'_>>(&json!(GroupNames { stream })).await)
            }
            _ => return error,
        };
        match nearest(wanted, &known.unwrap_or_default()) {
            Some(name) => {
                let next_step = format!("Did you mean \"{name}\"? {}", error.next_step());
                Error::new(error.code(), error.cause(), next_step)
            }
            None => error,
        }
    }
}
