//! Standard input and output for async code.
//!
//! They may be files, which cannot be polled. Tokio's own would keep its runtime from ending until a line is typed.

use std::io::{self, Read, Write};
use std::thread::JoinHandle;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use crate::failure::Result;

const BUFFER_BYTES: usize = 16 << 10;

/// The input and the output.
pub(super) type Streams = (DuplexStream, DuplexStream);

/// The returned thread ends once the output is dropped and all that was written to it has been printed.
pub(super) fn standard() -> Result<(Streams, JoinHandle<io::Result<()>>)> {
    let (input, mut to_input) = duplex(BUFFER_BYTES);
    let (output, mut from_output) = duplex(BUFFER_BYTES);
    let runtime = crate::agent::runtime()?;
    std::thread::spawn(move || {
        let mut buffer = [0; BUFFER_BYTES];
        while let count @ 1.. = io::stdin().read(&mut buffer)? {
            runtime.block_on(to_input.write_all(&buffer[..count]))?;
        }
        io::Result::Ok(())
    });
    let runtime = crate::agent::runtime()?;
    let writer = std::thread::spawn(move || {
        let mut buffer = [0; BUFFER_BYTES];
        while let count @ 1.. = runtime.block_on(from_output.read(&mut buffer))? {
            io::stdout().write_all(&buffer[..count])?;
            io::stdout().flush()?;
        }
        Ok(())
    });
    Ok(((input, output), writer))
}
