//! Reducers: the views that are built from a session's events. They hold handles to payloads, never bodies.

mod context;
mod fold;
mod inherited;
mod node;
mod shortfall;
mod spill;
mod state;
mod stats;
mod sweep;
mod timing;

pub use self::context::{Context, Entry};
pub use self::node::Node;
pub use self::shortfall::{Shortfall, Shortfalls, Total};
pub use self::spill::Spill;
pub use self::state::{
    Approval, Call, Compaction, Embedding, Handoff, Hook, Inference, Lifetime, Session, Thread, Turn, Warning,
};
pub use self::stats::Stats;
pub use self::sweep::Sweep;
pub use self::timing::{Activity, Interval, Timing};
