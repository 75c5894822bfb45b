//! Going on from any event of a session.
