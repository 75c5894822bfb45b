//! Output that has to wait for a verdict on all the sessions. Much of it goes to a temporary file.

use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use tempfile::SpooledTempFile;

use crate::failure::{Failure, Result};

const MEMORY_BYTES: usize = 1 << 20;

pub(super) struct Spool(BufWriter<SpooledTempFile>);

impl Default for Spool {
    fn default() -> Self {
        Self(BufWriter::new(SpooledTempFile::new(MEMORY_BYTES)))
    }
}

impl Spool {
    pub(super) fn add_line(&mut self, line: &str) -> Result<()> {
        writeln!(self.0, "{line}").map_err(failure)
    }

    pub(super) fn into_lines(self) -> Result<impl Iterator<Item = Result<String>>> {
        let mut file = self.0.into_inner().map_err(|error| failure(error.into()))?;
        file.rewind().map_err(failure)?;
        Ok(BufReader::new(file)
            .split(b'\n')
            .map(|line| Ok(String::from_utf8_lossy(&line.map_err(failure)?).into_owned())))
    }
}

fn failure(error: io::Error) -> Failure {
    Failure::io("keep the findings in", &std::env::temp_dir(), &error).hint("set TMPDIR to a folder that has room")
}
