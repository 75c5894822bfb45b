//! Replay with real tools.
