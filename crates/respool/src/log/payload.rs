//! How payloads become bytes: JSON for serde types, nothing at all for [`Raw`], or a user's codec.

use std::ops::Deref;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A payload of plain bytes, stored and returned untouched.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Raw(pub Bytes);

impl Raw {
    /// Wraps a `Vec<u8>`, a `String`, a static slice or `Bytes`.
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        Self(bytes.into())
    }
}

impl Deref for Raw {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// Why a payload cannot be encoded or decoded.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// A payload that can be produced: [`Raw`], any [`Serialize`] type as JSON, or a type with a codec
/// of your own.
///
/// For a codec, implement this and [`Decode`] on a type that does not implement serde's traits:
///
/// ```
#[doc = include_str!("../../examples/protobuf.rs")]
/// ```
pub trait Encode {
    /// Appends its bytes to `out`, which may hold others already.
    fn encode_payload(&self, out: &mut Vec<u8>) -> Result<(), CodecError>;
}

/// A payload that can be read: [`Raw`], any [`DeserializeOwned`] type from JSON, or a type with
/// [a codec of your own](Encode).
pub trait Decode: Sized {
    /// After an error, a member makes the message a dead letter, and a reader goes on.
    fn decode_payload(bytes: &[u8]) -> Result<Self, CodecError>;

    /// What a [tombstone](crate::Draft::tombstone) reads as. A serde type reads it from `null`,
    /// so an `Option` is `None`. [`Raw`] is empty, and by default it is an error.
    fn decode_tombstone() -> Result<Self, CodecError> {
        Err("its codec does not read tombstones".into())
    }

    /// It makes no use of what the bytes mean, so no version is too new for it.
    #[doc(hidden)]
    const READS_ANY_VERSION: bool = false;

    /// `decode_payload` for `bytes` that lie within `owner`, so that they need no copy.
    #[doc(hidden)]
    fn decode_shared_payload(bytes: &[u8], _owner: &Bytes) -> Result<Self, CodecError> {
        Self::decode_payload(bytes)
    }
}

impl<T: Serialize> Encode for T {
    fn encode_payload(&self, out: &mut Vec<u8>) -> Result<(), CodecError> {
        Ok(serde_json::to_writer(out, self)?)
    }
}

impl<T: DeserializeOwned> Decode for T {
    fn decode_payload(bytes: &[u8]) -> Result<Self, CodecError> {
        Ok(serde_json::from_slice(bytes)?)
    }

    fn decode_tombstone() -> Result<Self, CodecError> {
        let advice = |_| "it is a tombstone, which only an `Option` can hold".into();
        serde_json::from_slice(b"null").map_err(advice)
    }
}

impl Encode for Raw {
    fn encode_payload(&self, out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.extend_from_slice(self);
        Ok(())
    }
}

impl Decode for Raw {
    const READS_ANY_VERSION: bool = true;

    fn decode_tombstone() -> Result<Self, CodecError> {
        Ok(Self::default())
    }

    fn decode_payload(bytes: &[u8]) -> Result<Self, CodecError> {
        Ok(Self(Bytes::copy_from_slice(bytes)))
    }

    fn decode_shared_payload(bytes: &[u8], owner: &Bytes) -> Result<Self, CodecError> {
        Ok(Self(owner.slice_ref(bytes)))
    }
}
