//! Finding the instruction files and skills that apply to a folder.
