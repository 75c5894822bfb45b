//! A process's output that has not been reported yet, in bounded memory.

/// The most that one call returns.
pub(super) const MAX_BYTES: usize = 1 << 20;
const HALF: usize = MAX_BYTES / 2;

/// Keeps the start and the end of what it is given.
#[derive(Debug, Default)]
pub(super) struct Output {
    bytes: Vec<u8>,
    /// How many bytes are missing at `gap`.
    dropped: u64,
    gap: usize,
    /// How much has gone out as progress.
    reported: usize,
}

impl Output {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        // The slack keeps the copying linear.
        if self.bytes.len() > 2 * MAX_BYTES {
            self.shrink();
        }
    }

    /// The bytes that have arrived since this was last called. It stops giving any once the output exceeds
    /// [`MAX_BYTES`].
    pub(super) fn progress(&mut self) -> Vec<u8> {
        if self.dropped > 0 {
            return Vec::new();
        }
        let end = complete_utf8_len(&self.bytes[..self.bytes.len().min(MAX_BYTES)]).max(self.reported);
        let start = std::mem::replace(&mut self.reported, end);
        self.bytes[start..end].to_vec()
    }

    /// Takes the bytes, and the count of those that were dropped. Unless the process has `ended`, an incomplete UTF-8
    /// character at the end waits for the next call.
    pub(super) fn take(&mut self, ended: bool) -> (Vec<u8>, u64) {
        let incomplete = if ended { Vec::new() } else { self.bytes.split_off(complete_utf8_len(&self.bytes)) };
        if self.bytes.len() > MAX_BYTES {
            self.shrink();
        }
        let taken = std::mem::replace(self, Self { bytes: incomplete, ..Self::default() });
        (taken.bytes, taken.dropped)
    }

    fn shrink(&mut self) {
        if self.dropped == 0 {
            self.gap = complete_utf8_len(&self.bytes[..HALF]);
        }
        let mut tail = self.bytes.len() - HALF;
        tail += self.bytes[tail..].iter().take(3).take_while(|byte| is_continuation(**byte)).count();
        self.dropped += (tail - self.gap) as u64;
        self.bytes.drain(self.gap..tail);
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// The length of `bytes` less a UTF-8 character at the end that still lacks bytes.
fn complete_utf8_len(bytes: &[u8]) -> usize {
    let last = (bytes.len().saturating_sub(3)..bytes.len()).rfind(|at| !is_continuation(bytes[*at]));
    let is_cut = |at: &usize| str::from_utf8(&bytes[*at..]).is_err_and(|error| error.error_len().is_none());
    last.filter(is_cut).unwrap_or(bytes.len())
}
