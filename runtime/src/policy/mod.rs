//! Rules that say which commands need approval.
