//! Messages as lines of output.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use respool::{Content, Delivery, Message, MessageId, Printable, Raw, Share};
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Fields, terminal_safe_json};
use crate::fault::{self, Fault, Result};

/// All but its payload, for people.
pub(crate) fn message_fields(message: &Message<Raw>) -> Fields {
    Fields::default()
        .with("id", message.id())
        .with("share", message.share())
        .with_each("key", message.key())
        .with_each("idempotency key", message.idempotency_key())
        .with_each("subject", Message::subject(message))
        .with_each("version", Message::version(message))
        .with_each("tombstone", Message::is_tombstone(message).then_some("it deletes its key"))
        .with("time", message.time())
        .with_each(
            "header",
            message.headers().iter().map(|(name, value)| format!("{name}: {value}")),
        )
}

/// A message in `--json` output.
#[derive(Debug, Serialize)]
pub(crate) struct MessageJson<'a> {
    id: MessageId,
    share: Share,
    key: Option<&'a str>,
    time: Timestamp,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<&'a str>,
    #[serde(flatten)]
    delivery: Option<DeliveryJson>,
    #[serde(flatten)]
    body: BodyJson<'a>,
}

/// A message that has no id yet, in `--json` output.
#[derive(Debug, Serialize)]
pub(crate) struct ContentJson<'a> {
    key: Option<&'a str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    headers: &'a BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<&'a str>,
    #[serde(flatten)]
    body: BodyJson<'a>,
}

#[derive(Debug, Serialize)]
struct BodyJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    tombstone: bool,
    /// Set when the payload is not JSON, and so is given as a string.
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'static str>,
    payload: Option<Payload<'a>>,
}

#[derive(Debug, Serialize)]
struct DeliveryJson {
    attempt: u32,
    repeat: bool,
    effects: bool,
    uncertain: bool,
    effect_only: bool,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum Payload<'a> {
    /// As stored, so that long numbers stay exact.
    Json(Cow<'a, RawValue>),
    Text(Cow<'a, str>),
}

impl<'a> BodyJson<'a> {
    fn new(
        subject: Option<&'a str>,
        version: Option<u32>,
        tombstone: bool,
        bytes: &'a [u8],
    ) -> Self {
        let (encoding, payload) = match str::from_utf8(bytes) {
            _ if tombstone => (None, None),
            Ok(text) => match json_on_one_line(text) {
                Some(json) => (None, Some(Payload::Json(json))),
                None => (Some("text"), Some(Payload::Text(text.into()))),
            },
            Err(_) => (Some("base64"), Some(Payload::Text(BASE64_STANDARD.encode(bytes).into()))),
        };
        Self { subject, version, tombstone, encoding, payload }
    }
}

impl<'a> MessageJson<'a> {
    pub(crate) fn new(message: &'a Message<Raw>) -> Self {
        let (subject, version) = (Message::subject(message), Message::version(message));
        Self {
            id: message.id(),
            share: message.share(),
            key: message.key(),
            time: message.time(),
            headers: message.headers(),
            idempotency_key: message.idempotency_key(),
            delivery: None,
            body: BodyJson::new(subject, version, Message::is_tombstone(message), message),
        }
    }
}

impl<'a> ContentJson<'a> {
    pub(crate) fn new(content: &'a Content) -> Self {
        let Content {
            key, idempotency_key, subject, version, is_tombstone, headers, payload, ..
        } = content;
        Self {
            key: key.as_deref(),
            headers,
            idempotency_key: idempotency_key.as_deref(),
            body: BodyJson::new(subject.as_deref(), *version, *is_tombstone, payload),
        }
    }
}

fn json_on_one_line(text: &str) -> Option<Cow<'_, RawValue>> {
    let json: &RawValue = serde_json::from_str(text).ok()?;
    if !json.get().contains(['\n', '\r']) {
        return Some(Cow::Borrowed(json));
    }
    // Valid JSON has line breaks only between its tokens.
    RawValue::from_string(json.get().replace(['\n', '\r'], " ")).ok().map(Cow::Owned)
}

/// A payload as stored, but with spaces for the line breaks of JSON. Any other with a line break
/// would pass for two messages, and is refused.
pub(crate) fn payload_on_one_line(message: &Message<Raw>) -> Result<Cow<'_, [u8]>> {
    let payload: &[u8] = message;
    if memchr::memchr2(b'\n', b'\r', payload).is_none() {
        return Ok(payload.into());
    }
    if serde_json::from_slice::<&RawValue>(payload).is_ok() {
        let flat = |&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte };
        return Ok(payload.iter().map(flat).collect());
    }
    if !payload.contains(&b'\n') {
        return Ok(payload.into());
    }
    Err(Fault::new(
        fault::LINE_BREAK,
        format!("message {} has a line break, and is not JSON", message.id()),
        "With --json, `respool read` and `respool consume` put any payload on one line.",
    ))
}

/// Collects messages, one per line, to be written in one go.
#[derive(Debug)]
pub(crate) struct Lines {
    as_json: bool,
    to_terminal: bool,
    buffer: Vec<u8>,
}

impl Lines {
    pub(crate) fn new(as_json: bool) -> Self {
        Self { as_json, to_terminal: io::stdout().is_terminal(), buffer: Vec::new() }
    }

    pub(crate) fn add_message(&mut self, message: &Message<Raw>) -> Result {
        self.add(message, None)
    }

    pub(crate) fn add_delivery(&mut self, delivery: &Delivery<Raw>) -> Result {
        let flags = DeliveryJson {
            attempt: delivery.attempt(),
            repeat: delivery.is_repeat(),
            effects: delivery.effects_allowed(),
            uncertain: delivery.is_uncertain(),
            effect_only: delivery.is_effect_only(),
        };
        self.add(delivery, Some(flags))
    }

    fn add(&mut self, message: &Message<Raw>, delivery: Option<DeliveryJson>) -> Result {
        let json = || MessageJson { delivery, ..MessageJson::new(message) };
        match (self.as_json, self.to_terminal) {
            (false, false) => self.buffer.extend_from_slice(&payload_on_one_line(message)?),
            (false, true) => {
                write!(self.buffer, "{}", Printable(&String::from_utf8_lossy(message)))?
            }
            (true, false) => {
                serde_json::to_writer(&mut self.buffer, &json()).map_err(io::Error::from)?
            }
            (true, true) => {
                let json = serde_json::to_string(&json()).map_err(io::Error::from)?;
                self.buffer.extend(terminal_safe_json(&json).bytes());
            }
        }
        self.buffer.push(b'\n');
        Ok(())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.buffer
    }

    /// Returns once standard output has accepted all of them.
    pub(crate) fn write(&mut self) -> io::Result<()> {
        let mut out = io::stdout().lock();
        out.write_all(&self.buffer)?;
        self.buffer.clear();
        out.flush()
    }
}
