//! The log: what is acknowledged is stored once, in order, and holds nobody up.
