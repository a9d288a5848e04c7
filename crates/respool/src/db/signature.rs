//! What Rust declares of an SQL function, in a form that a test can hold against the catalog.

use serde::de::{self, DeserializeOwned, Visitor};
use tokio_postgres::types::Type;

use super::pool::Access;

/// A column's name, and whether its Rust type can be read from an SQL type.
pub(crate) type Column = (&'static str, fn(&Type) -> bool);

#[derive(Debug)]
pub(crate) struct Signature {
    pub(crate) module: &'static str,
    pub(crate) function: &'static str,
    pub(crate) access: Access,
    /// Each with the SQL types that it can stand for.
    pub(crate) parameters: Vec<(&'static str, Vec<Type>)>,
    pub(crate) answer: Answer,
}

#[derive(Debug)]
pub(crate) enum Answer {
    Ignored,
    Json(Shape),
    Columns(Vec<Column>),
}

impl Signature {
    pub(crate) fn of_call(
        module: &'static str,
        function: &'static str,
        access: Access,
        fields: &[(&'static str, &str)],
        answer: Option<Shape>,
    ) -> Self {
        let parameters =
            fields.iter().flat_map(|&(name, rust)| match rust.ends_with("GroupName") {
                true => vec![("stream", vec![Type::TEXT]), ("group", vec![Type::TEXT])],
                false => vec![(name, sql_types(rust))],
            });
        let answer = answer.map_or(Answer::Ignored, Answer::Json);
        Self { module, function, access, parameters: parameters.collect(), answer }
    }

    pub(crate) fn of_statement(
        module: &'static str,
        function: &'static str,
        access: Access,
        fields: &[(&'static str, Type)],
        columns: &[Vec<Column>],
    ) -> Self {
        let parameters = fields.iter().map(|(name, sql)| (*name, vec![sql.clone()])).collect();
        Self { module, function, access, parameters, answer: Answer::Columns(columns.concat()) }
    }
}

/// The SQL types that read the JSON of a Rust type.
fn sql_types(rust: &str) -> Vec<Type> {
    let plain = rust.replace("Option<", "").replace("&'a", "").replace(['>', ' '], "");
    match plain.as_str() {
        "bool" => vec![Type::BOOL],
        "i32" | "u32" | "u16" | "Share" => vec![Type::INT4],
        "i64" | "u64" | "MessageId" | "MoveId" => vec![Type::INT8],
        "usize" => vec![Type::INT4, Type::INT8],
        "str" | "String" => vec![Type::TEXT, Type::UUID],
        "Action" | "Direction" | "FailoverKind" | "MoveKind" | "StreamRole" | "WindowState" => {
            vec![Type::TEXT]
        }
        "Timestamp" => vec![Type::TIMESTAMPTZ],
        "IdSet" => vec![Type::INT8MULTI_RANGE],
        _ => vec![Type::JSONB],
    }
}

/// What a Rust type expects of the JSON that it is read from.
#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
pub(crate) enum Shape {
    Bool,
    Number,
    Text,
    List,
    /// With its fields, if it names them.
    Object(&'static [&'static str]),
    Any,
}

impl Shape {
    pub(crate) fn of<T: DeserializeOwned>() -> Self {
        T::deserialize(Probe).err().unwrap_or(Self::Any)
    }
}

impl de::Error for Shape {
    fn custom<T>(_: T) -> Self {
        Self::Any
    }
}

/// Fails at once, with what it was asked for.
struct Probe;

macro_rules! asked {
    ($($shape:expr => $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Shape> {
            Err($shape)
        }
    )*)*};
}

impl<'de> de::Deserializer<'de> for Probe {
    type Error = Shape;

    asked! {
        Shape::Any => deserialize_any;
        Shape::Bool => deserialize_bool;
        Shape::Number => deserialize_i64 deserialize_u32 deserialize_u64 deserialize_f64;
        Shape::Text => deserialize_str deserialize_string;
        Shape::List => deserialize_seq;
        Shape::Object(&[]) => deserialize_map;
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Shape> {
        visitor.visit_some(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, Shape> {
        Err(Shape::Object(fields))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        _: V,
    ) -> Result<V::Value, Shape> {
        Err(Shape::Text)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 u8 u16 f32 char bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct
        identifier ignored_any
    }
}
