//! The visual debugger, as one page.
