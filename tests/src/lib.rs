//! The seeded simulation, and a driver that a test moves by hand. Both run the real machine, driver and log.
//! Beside them stands a writer of Codex rollouts.

mod rollout;
pub mod simulation;
mod stepper;

pub use self::rollout::Rollout;
pub use self::stepper::Stepper;
