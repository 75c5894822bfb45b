//! What commands may touch, as the operating system enforces it.
