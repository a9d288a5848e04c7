//! A standby: mirrored exactly, promoted by policy, and reconciled afterwards.
