//! The seeded simulation, and a driver that a test moves by hand. Both run the real machine, driver and log.

pub mod simulation;
mod stepper;

pub use self::stepper::Stepper;
