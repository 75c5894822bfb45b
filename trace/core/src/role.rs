//! Who says a message.

use crate::words;

words! {
    /// Whose voice a message is in. `User` does not prove that a person typed it: see [`Origin`](crate::event::Origin).
    Role {
        /// The user's.
        User = "user",
        /// The model's.
        Assistant = "assistant",
        /// That of the program around the model.
        Developer = "developer",
    }
}
