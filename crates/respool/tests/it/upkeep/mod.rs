//! What is removed, and when.

mod retention;
mod segments;
