//! Members: every message reaches a handler in its key's order, whatever fails.
