//! A cut-over: each message once in both streams, and once for every group.
