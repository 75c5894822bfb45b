//! Tests of the trace crate through its public API.

mod bundles;
mod catalog;
mod crashes;
mod damage;
mod owners;
mod recording;
mod requests;
mod responses;
mod storing;
mod support;
mod versions;
