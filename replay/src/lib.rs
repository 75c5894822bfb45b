//! Offline replay of agent sessions, and scripted fake providers.
