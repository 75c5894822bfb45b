//! A session that an earlier release recorded verifies as it was, and goes on under today's decisions.
