//! Reading settings from the database. A user's unknown field is a slip, and an error; but a later
//! schema may store more than this version knows.

use serde::de::{self, DeserializeOwned, Deserializer, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use serde_json::{Map, Value};

/// Reads a struct from an object, and leaves out the fields that it does not have.
pub(crate) fn known_fields<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    source: D,
) -> Result<T, D::Error> {
    T::deserialize(KnownFields(Map::deserialize(source)?)).map_err(de::Error::custom)
}

/// A struct that is read by [`known_fields`].
#[derive(Debug, Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
pub(crate) struct Stored<T>(#[serde(deserialize_with = "known_fields")] pub(crate) T);

/// As [`known_fields`], where there may be none.
pub(crate) fn known_fields_if_any<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    source: D,
) -> Result<Option<T>, D::Error> {
    Ok(Option::deserialize(source)?.map(|Stored(value)| value))
}

struct KnownFields(Map<String, Value>);

impl<'de> Deserializer<'de> for KnownFields {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> serde_json::Result<V::Value> {
        Value::Object(self.0).deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        self.0.retain(|name, _| fields.contains(&name.as_str()));
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// For counts that are printed only where they apply.
pub(crate) fn is_zero(count: &u64) -> bool {
    *count == 0
}
