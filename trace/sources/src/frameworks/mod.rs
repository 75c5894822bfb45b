//! What agent frameworks put on the wire, and what it means.
//!
//! A framework keeps no files, so all that is known of it comes from its requests. `table.rs` has the facts, which were
//! read in each framework's source and are held by the traffic in `fixtures/frameworks`. The other modules apply them,
//! and give a program that is written without a framework the same reading where its requests allow that.

mod actions;
mod endings;
mod framework;
mod handoffs;
mod messages;
mod programs;
mod python;
mod results;
mod table;

pub(crate) use self::actions::TextProtocol;
pub use self::actions::is_text_program;
pub(crate) use self::endings::Offer;
pub use self::endings::{FINAL_ANSWER, answer_in};
pub(crate) use self::framework::{Framework, Opening};
pub(crate) use self::handoffs::Persona;
pub(crate) use self::messages::Speaker;
pub(crate) use self::programs::{Program, ProgramEnd};
pub use self::programs::{functions_in, unseen_tools};
pub use self::results::structured_value;
pub(crate) use self::results::{ErrorMark, Reading, opens_as_error};
