//! How payloads become bytes: JSON for serde types, and nothing at all for [`Raw`].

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

/// A payload that can be produced: [`Raw`], or any [`Serialize`] type, as JSON.
pub trait Encode: sealed::Encode {}

/// A payload that can be read: [`Raw`], or any [`DeserializeOwned`] type, from JSON.
pub trait Decode: sealed::Decode {}

impl<T: sealed::Encode> Encode for T {}
impl<T: sealed::Decode> Decode for T {}

// The methods' long names keep them out of the way of a payload's own.
mod sealed {
    use super::{Bytes, DeserializeOwned, Raw, Serialize};

    pub trait Encode {
        fn encode_for_respool(&self, out: &mut Vec<u8>) -> serde_json::Result<()>;
    }

    pub trait Decode: Sized {
        /// `payload` lies within `owner`.
        fn decode_for_respool(payload: &[u8], owner: &Bytes) -> serde_json::Result<Self>;
    }

    impl<T: Serialize> Encode for T {
        fn encode_for_respool(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
            serde_json::to_writer(out, self)
        }
    }

    impl<T: DeserializeOwned> Decode for T {
        fn decode_for_respool(payload: &[u8], _: &Bytes) -> serde_json::Result<Self> {
            serde_json::from_slice(payload)
        }
    }

    impl Encode for Raw {
        fn encode_for_respool(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
            out.extend_from_slice(self);
            Ok(())
        }
    }

    impl Decode for Raw {
        fn decode_for_respool(payload: &[u8], owner: &Bytes) -> serde_json::Result<Self> {
            Ok(Self(owner.slice_ref(payload)))
        }
    }
}
