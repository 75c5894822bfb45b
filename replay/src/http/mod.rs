//! Sessions as providers over HTTP, and a recording proxy.
