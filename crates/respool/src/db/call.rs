//! Typed calls of SQL functions, each in a transaction of its own.
//!
//! A call's arguments and its answer travel as JSON. The few calls that carry messages in bulk are
//! [statements](super::statement) instead. A test holds both kinds against the catalog.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::pool::Access;
use super::{Store, column};
use crate::base::error::{Error, Result};

pub(crate) const RUN: &str = "CALL respool.run($1, $2, NULL)";

/// The arguments of one SQL function, named as its parameters are but for their underscore.
pub(crate) trait Call: Serialize {
    const FUNCTION: &'static str;
    const ACCESS: Access;
    type Answer;

    fn read_answer(rows: &[Row]) -> Result<Self::Answer>;
}

/// Declares a type for each call: `Name = function(parameter: Type, ...) -> Answer;`. One that
/// changes nothing ends in `, reads;`.
macro_rules! calls {
    ($(
        $(#[$doc:meta])*
        $name:ident $(<$life:lifetime>)? = $function:ident(
            $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)?
        ) $(-> $answer:ty)? $(, $access:ident)?;
    )*) => {
        $(
            $(#[$doc])*
            #[derive(serde::Serialize)]
            pub(crate) struct $name $(<$life>)? {
                $($(#[$attribute])* pub(crate) $field: $type,)*
            }

            impl $(<$life>)? $crate::db::call::Call for $name $(<$life>)? {
                const FUNCTION: &'static str = stringify!($function);
                const ACCESS: $crate::db::pool::Access = $crate::db::pool::access!($($access)?);
                $crate::db::call::calls!(@answer $($answer)?);
            }
        )*

        #[cfg(test)]
        pub(crate) fn declared_calls() -> Vec<$crate::db::signature::Signature> {
            vec![$($crate::db::signature::Signature::of_call(
                module_path!(),
                stringify!($function),
                $crate::db::pool::access!($($access)?),
                &[$((stringify!($field), stringify!($type))),*],
                None$(.or(Some($crate::db::signature::Shape::of::<$answer>())))?,
            )),*]
        }
    };
    (@answer) => {
        type Answer = ();

        fn read_answer(_: &[tokio_postgres::Row]) -> $crate::base::error::Result<()> {
            Ok(())
        }
    };
    (@answer $answer:ty) => {
        type Answer = $answer;

        fn read_answer(rows: &[tokio_postgres::Row]) -> $crate::base::error::Result<$answer> {
            $crate::db::call::read_json(Self::FUNCTION, rows)
        }
    };
}
pub(crate) use calls;

/// Calls that take effect together or not at all.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Calls(Vec<Value>);

impl Calls {
    pub(crate) fn push<C: Call>(&mut self, call: C) {
        self.0.push(json!({ "function": C::FUNCTION, "arguments": call }));
    }
}

calls! {
    /// Gives the answer of each.
    CallAll<'a> = dispatch_all(calls: &'a Calls) -> Vec<Value>;
    TryAll<'a> = try_all(calls: &'a Calls);
}

impl Store {
    pub(crate) async fn call<C: Call>(&self, call: C) -> Result<C::Answer> {
        let arguments = json!(call);
        match self.call_plainly::<C>(&arguments).await {
            Ok(answer) => Ok(answer),
            Err(error) => {
                let name = |key| arguments.get(key).and_then(Value::as_str).unwrap_or_default();
                Err(self.suggest(error, name("stream"), name("group")).await)
            }
        }
    }

    /// With no search for the name that was meant.
    pub(super) async fn call_plainly<C: Call>(&self, arguments: &Value) -> Result<C::Answer> {
        let parameters = [(&C::FUNCTION as _, Type::TEXT), (arguments as _, Type::JSONB)];
        C::read_answer(&self.query(RUN, &parameters, C::ACCESS).await?)
    }
}

/// Reads an answer that is one JSON text, with NULL as JSON's null.
pub(crate) fn read_json<R: DeserializeOwned>(function: &str, rows: &[Row]) -> Result<R> {
    let text: Option<&str> = column(rows.first(), 0)?;
    serde_json::from_str(text.unwrap_or("null")).map_err(|error| {
        Error::damaged(format!("the answer of {function} cannot be read: {error}"))
    })
}
