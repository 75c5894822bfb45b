//! Support for the end-to-end tests, the simulation and the benchmarks.
