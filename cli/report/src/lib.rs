//! A session as a report: a page for a browser, OpenTelemetry spans, JUnit XML, Parquet tables, and the words that they
//! share with the terminal.
//!
//! This is an inner crate of the `rollbook` command, and promises nothing. It reads no arguments and prints nothing.
#![allow(missing_docs, reason = "it is for Rollbook's own command")]

pub mod junit;
pub mod page;
pub mod spans;
pub mod tables;
pub mod text;
