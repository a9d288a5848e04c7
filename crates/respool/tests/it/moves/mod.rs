//! Moves: previewed, fenced, counted and recorded.
