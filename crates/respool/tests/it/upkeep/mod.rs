//! What is removed, and when.

mod erasing;
mod repacking;
mod retention;
