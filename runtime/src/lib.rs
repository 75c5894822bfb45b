//! Rollbook's coding agent.
#![allow(dead_code, unreachable_pub, unused_imports)]

mod instructions;

mod patch;

mod policy;

mod process;

mod sandbox;
