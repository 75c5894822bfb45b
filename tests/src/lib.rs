//! The seeded simulation, and a driver that a test moves by hand. Both run the real machine, driver and log.
//! Beside them stand a writer of Codex rollouts, and plain HTTP for the tests of `serve` and `record`.

pub mod bisection;
#[path = "../../fuzz/src/lib.rs"]
pub mod fuzz;
pub mod http;
mod rollout;
pub mod simulation;
mod stepper;

pub use self::rollout::Rollout;
pub use self::stepper::Stepper;
