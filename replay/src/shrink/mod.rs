//! The smallest session that still fails in the same way.
