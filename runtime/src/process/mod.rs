//! The processes that a session starts.
