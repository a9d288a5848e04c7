//! The numbers that name messages, shares and moves.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name($inner);

        impl $name {
            /// Wraps a plain number.
            pub const fn new(number: $inner) -> Self {
                Self(number)
            }

            /// The plain number.
            pub const fn get(self) -> $inner {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A message's number in its stream: dense, from 1.
    MessageId(u64)
}

number! {
    /// One of a stream's fixed parts, counted from 0.
    Share(u16)
}

number! {
    /// A move's number in the record of moves.
    MoveId(u64)
}

impl MessageId {
    /// Past every id, and the highest that the database holds.
    pub(crate) const END: Self = Self::new(i64::MAX.unsigned_abs());

    pub(crate) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl Share {
    pub(crate) fn index(self) -> usize {
        usize::from(self.0)
    }
}

/// The first four bytes of a key's SHA-256. Frozen: `respool.share_of` computes the same.
#[derive(Debug, Clone, Copy)]
pub(crate) struct KeyHash(u32);

impl KeyHash {
    pub(crate) fn of(key: &str) -> Self {
        let digest = Sha256::digest(key);
        Self(u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]))
    }

    pub(crate) fn share(self, shares: u16) -> Share {
        Share((self.0 % u32::from(shares)) as u16)
    }
}

/// The latest append that a reader has seen. If its token has changed, ids were given out again.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) stream_id: i32,
    pub(crate) mark_id: Option<i64>,
    pub(crate) mark_token: Option<i64>,
}

impl Mark {
    pub(crate) fn or_later(self, other: Self) -> Self {
        if other.mark_id > self.mark_id { other } else { self }
    }
}

/// A number that no other process picks. Not `fastrand`: an application may have seeded that.
pub(crate) fn unique_token() -> i64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(std::process::id()).cast_signed()
}
