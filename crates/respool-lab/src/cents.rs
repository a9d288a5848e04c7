//! The conversion of a cut-over: a stream whose name ends in `.cents` holds each number times 100.

/// The two functions, for a window's `convert` and `convert_back`.
pub(crate) const FUNCTIONS: &str = "
    CREATE SCHEMA cents;
    CREATE FUNCTION cents.there(jsonb) RETURNS jsonb RETURN to_jsonb($1::bigint * 100);
    CREATE FUNCTION cents.back(jsonb) RETURNS jsonb RETURN to_jsonb($1::bigint / 100)";

/// How many times larger a payload is in `stream` than in the ledger. One that a window has failed
/// to convert thus reads as a number that nobody produced.
pub(crate) fn factor(stream: &str) -> u64 {
    if stream.ends_with(".cents") { 100 } else { 1 }
}
