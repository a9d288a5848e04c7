//! Members, in Rust and in SQL.

mod in_sql;
mod members;
