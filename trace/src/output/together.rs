//! Writing several files that are of use only together, such as the tables of one export.

use std::io::{self, Write};

use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::os;

use super::destination::Destination;
use super::draft::Draft;
use super::{HashingWriter, Output};

impl Output {
    /// Gives `produce` a stream for each of `outputs`, and returns their size in bytes.
    ///
    /// Nothing changes until all are complete. Then the earlier files are removed, the first of `outputs` first, and the
    /// new ones appear, that one last. So old and new files never stand side by side, and where the first is, all are.
    ///
    /// # Errors
    /// As for [`Output::write`], and if one of them is a pipe or a device.
    pub fn write_together<E: From<Error>>(
        outputs: &[Self],
        produce: impl FnOnce(Vec<&mut (dyn Write + Send)>) -> Result<(), E>,
    ) -> Result<u64, E> {
        let drafts = outputs.iter().map(Self::draft).collect::<Result<Vec<_>>>()?;
        let mut writers: Vec<_> = drafts.iter().map(|draft| HashingWriter::new(draft.file())).collect();
        let produced = produce(writers.iter_mut().map(|writer| writer as _).collect());
        let finished =
            writers.into_iter().zip(outputs).map(|(writer, output)| writer.finish().doing("write", &output.path));
        let contents = finished.collect::<Result<Vec<_>>>()?;
        produced?;
        for (output, draft) in outputs.iter().zip(&drafts) {
            draft.file().sync_data().doing("write", &output.path)?;
            output.check_again(draft)?;
        }
        let _held = os::HeldSignals::hold();
        outputs.iter().try_for_each(Self::remove_earlier)?;
        for ((output, draft), (_, hash)) in outputs.iter().zip(drafts).zip(&contents).rev() {
            output.publish(draft, *hash)?;
        }
        Ok(contents.iter().map(|(bytes, _)| bytes).sum())
    }

    fn draft(&self) -> Result<Draft<'_>> {
        match &self.destination {
            Destination::File(target) => Draft::new(target),
            _ => Err(io::Error::other("it is not a regular file")),
        }
        .doing("write", &self.path)
    }
}
