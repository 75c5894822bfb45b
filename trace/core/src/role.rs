//! The role of a message.

use crate::words;

words! {
    /// The role that a message is sent under. `User` does not prove that a person typed it: see
    /// [`Origin`](crate::event::Origin).
    Role {
        /// The user's.
        User = "user",
        /// The model's.
        Assistant = "assistant",
        /// That of the program around the model.
        Developer = "developer",
    }
}
