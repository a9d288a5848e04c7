//! The kinds of group, and how far behind one is.

mod curve;
mod external;
mod queues;
