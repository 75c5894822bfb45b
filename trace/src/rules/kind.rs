//! The kinds of object that a rule can range over.
#![allow(unreachable_pub, reason = "`words!` declares public items")]

use rollbook_core::words;

words! {
    /// What a rule ranges over. Its word is the variable in the rule's expressions.
    Kind {
        Call = "call",
        File = "file",
        Approval = "approval",
        Inference = "inference",
        Turn = "turn",
        Thread = "thread",
        Session = "session",
    }
}
