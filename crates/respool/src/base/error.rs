//! The one error type.

use std::borrow::Cow;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::code::{Code, ErrorKind};
use super::passwords::without_passwords;
use super::text::Printable;

/// The result of every fallible call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong: a stable code, the cause and the next step. It never holds a password.
///
/// Its [`source`](std::error::Error::source) is the error of the driver or the codec, if one caused
/// it. That may quote a payload, so `Display` and `Debug` leave it out.
#[derive(Clone)]
pub struct Error(Arc<Details>);

// It never changes once it is made, whatever its source could do.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

#[derive(Clone)]
struct Details {
    code: Code,
    cause: String,
    next_step: Cow<'static, str>,
    sqlstate: Option<String>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub(crate) fn new(
        code: Code,
        cause: impl Into<String>,
        next_step: impl Into<Cow<'static, str>>,
    ) -> Self {
        let cause = without_passwords(&cause.into());
        let next_step = match next_step.into() {
            Cow::Owned(text) => without_passwords(&text).into(),
            // Fixed advice quotes nobody, and may show how a URL is written.
            advice => advice,
        };
        Self(Arc::new(Details { code, cause, next_step, sqlstate: None, source: None }))
    }

    pub(crate) fn with_sqlstate(mut self, sqlstate: Option<&str>) -> Self {
        Arc::make_mut(&mut self.0).sqlstate = sqlstate.map(str::to_owned);
        self
    }

    pub(crate) fn with_source(
        mut self,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Arc::make_mut(&mut self.0).source = Some(source.into().into());
        self
    }

    pub(crate) fn invalid_setting(cause: impl Into<String>) -> Self {
        Self::new(Code::InvalidSetting, cause, "Choose a value within that range.")
    }

    pub(crate) fn damaged(cause: impl Into<String>) -> Self {
        let next_step = "If a newer respool wrote it, upgrade; otherwise restore it from a backup.";
        Self::new(Code::Damaged, cause, next_step)
    }

    /// Names the cause, in a form that never changes.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// What a caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.code.kind()
    }

    /// What happened.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// What a person should do next.
    pub fn next_step(&self) -> &str {
        &self.0.next_step
    }

    /// PostgreSQL's own code, if the server sent the error: `40001` for a serialization failure,
    /// say, or `RS000` for a refusal by respool. A lost connection has none.
    pub fn sqlstate(&self) -> Option<&str> {
        self.0.sqlstate.as_deref()
    }

    pub(crate) fn is_transient(&self) -> bool {
        self.kind() == ErrorKind::TryAgain
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", Printable(self.cause()), Printable(self.next_step()))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { code, cause, next_step, sqlstate, source: _ } = &*self.0;
        f.debug_struct("Error")
            .field("code", code)
            .field("cause", cause)
            .field("next_step", next_step)
            .field("sqlstate", sqlstate)
            .finish_non_exhaustive()
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Error", 3)?;
        fields.serialize_field("code", self.code().as_str())?;
        fields.serialize_field("cause", self.cause())?;
        fields.serialize_field("next_step", self.next_step())?;
        fields.end()
    }
}
