//! The `respool` command.
fn main() {}
