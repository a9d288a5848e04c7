//! Tests of connection strings.
