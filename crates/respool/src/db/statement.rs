//! Typed calls of SQL functions whose arguments and rows travel in PostgreSQL's binary form.

use jiff::Timestamp;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::Store;
use super::pool::{Access, QueryError};

/// The arguments of one SQL function or procedure, in the order of its parameters.
pub(crate) trait Statement {
    const ACCESS: Access;

    fn sql() -> &'static str;
    fn parameters(&self) -> Vec<(&(dyn ToSql + Sync), Type)>;
}

/// A value with one SQL type, so that a statement needs no round trip to learn it.
pub(crate) trait Parameter: ToSql + Sync {
    const TYPE: Type;
    const ARRAY: Type;
}

macro_rules! parameters {
    ($($rust:ty => $one:ident, $many:ident;)*) => {$(
        impl Parameter for $rust {
            const TYPE: Type = Type::$one;
            const ARRAY: Type = Type::$many;
        }
    )*};
}

parameters! {
    bool => BOOL, BOOL_ARRAY;
    i32 => INT4, INT4_ARRAY;
    i64 => INT8, INT8_ARRAY;
    &str => TEXT, TEXT_ARRAY;
    String => TEXT, TEXT_ARRAY;
    &[u8] => BYTEA, BYTEA_ARRAY;
    Timestamp => TIMESTAMPTZ, TIMESTAMPTZ_ARRAY;
}

impl<T: Parameter> Parameter for Option<T> {
    const TYPE: Type = T::TYPE;
    const ARRAY: Type = T::ARRAY;
}

impl<T: Parameter> Parameter for &[T] {
    const TYPE: Type = T::ARRAY;
    // SQL has no arrays of arrays.
    const ARRAY: Type = T::ARRAY;
}

/// Declares a type for each statement: `CALL` or `SELECT`, then
/// `Name = function(parameter: Type, ...) -> Columns + ...;`, with `, reads` as for a call.
macro_rules! statements {
    ($(
        $(#[$doc:meta])*
        $verb:ident $name:ident $(<$life:lifetime>)? = $function:ident($($field:ident: $type:ty),* $(,)?)
            $(-> $first:ident $(+ $more:ident)*)? $(, $access:ident)?;
    )*) => {
        $(
            $(#[$doc])*
            struct $name $(<$life>)? {
                $($field: $type,)*
            }

            impl $(<$life>)? $crate::db::statement::Statement for $name $(<$life>)? {
                const ACCESS: $crate::db::pool::Access = $crate::db::pool::access!($($access)?);

                fn sql() -> &'static str {
                    static SQL: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
                        let inputs: &[&str] = &[$(stringify!($field)),*];
                        let outputs: &[&[&str]] = &[$($first::NAMES $(, $more::NAMES)*)?];
                        let (verb, function) = (stringify!($verb), stringify!($function));
                        $crate::db::statement::text(verb, function, inputs.len(), outputs.concat().len())
                    });
                    &SQL
                }

                fn parameters(
                    &self,
                ) -> Vec<(&(dyn tokio_postgres::types::ToSql + Sync), tokio_postgres::types::Type)> {
                    vec![$((&self.$field, <$type as $crate::db::statement::Parameter>::TYPE)),*]
                }
            }
        )*

        #[cfg(test)]
        #[allow(clippy::extra_unused_lifetimes, reason = "only some statements borrow")]
        pub(crate) fn declared_statements<'a>() -> Vec<$crate::db::signature::Signature> {
            vec![$($crate::db::signature::Signature::of_statement(
                module_path!(),
                stringify!($function),
                $crate::db::pool::access!($($access)?),
                &[$((stringify!($field), <$type as $crate::db::statement::Parameter>::TYPE)),*],
                &[$($first::declared() $(, $more::declared())*)?],
            )),*]
        }
    };
}
pub(crate) use statements;

/// Declares views of a row, with a method for each named column.
macro_rules! columns {
    ($($(#[$doc:meta])* $name:ident<$life:lifetime> { $($column:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(crate) struct $name<$life>(pub(crate) &$life tokio_postgres::Row);

        impl<$life> $name<$life> {
            pub(crate) const NAMES: &'static [&'static str] = &[$(stringify!($column)),*];

            $(pub(crate) fn $column(self) -> $crate::base::error::Result<$type> {
                self.0.try_get(stringify!($column)).map_err($crate::db::errors::driver)
            })*

            #[cfg(test)]
            pub(crate) fn declared() -> Vec<$crate::db::signature::Column> {
                vec![$((stringify!($column), <$type as tokio_postgres::types::FromSql>::accepts)),*]
            }
        }
    )*};
}
pub(crate) use columns;

pub(crate) fn text(verb: &str, function: &str, inputs: usize, outputs: usize) -> String {
    let mut arguments: Vec<_> = (1..=inputs).map(|n| format!("${n}")).collect();
    if verb == "SELECT" {
        return format!("SELECT * FROM respool.{function}({})", arguments.join(", "));
    }
    // A procedure takes a placeholder for each of its results.
    arguments.resize(inputs + outputs, "NULL".to_owned());
    format!("CALL respool.{function}({})", arguments.join(", "))
}

impl Store {
    pub(crate) async fn run<S: Statement>(&self, statement: S) -> Result<Vec<Row>, QueryError> {
        self.query(S::sql(), &statement.parameters(), S::ACCESS).await
    }
}
