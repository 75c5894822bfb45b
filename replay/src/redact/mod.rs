//! Taking secrets out of a session.
