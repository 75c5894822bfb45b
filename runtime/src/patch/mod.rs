//! The patch format of `apply_patch`.
