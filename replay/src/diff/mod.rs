//! Where two sessions part, and why.
