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
    shown: usize,
}

impl Output {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        // The slack keeps the copying linear.
        if self.bytes.len() > 2 * MAX_BYTES {
            self.shrink();
        }
    }

    /// What has arrived since the last look, until there is more than a call returns.
    pub(super) fn progress(&mut self) -> Vec<u8> {
        if self.dropped > 0 {
            return Vec::new();
        }
        let end = whole_characters(&self.bytes[..self.bytes.len().min(MAX_BYTES)]).max(self.shown);
        let start = std::mem::replace(&mut self.shown, end);
        self.bytes[start..end].to_vec()
    }

    /// Hands over the bytes and the count of those left out. Unless the process has `ended`, a character that has only
    /// begun waits for the next call.
    pub(super) fn take(&mut self, ended: bool) -> (Vec<u8>, u64) {
        let begun = if ended { Vec::new() } else { self.bytes.split_off(whole_characters(&self.bytes)) };
        if self.bytes.len() > MAX_BYTES {
            self.shrink();
        }
        let taken = std::mem::replace(self, Self { bytes: begun, ..Self::default() });
        (taken.bytes, taken.dropped)
    }

    fn shrink(&mut self) {
        if self.dropped == 0 {
            self.gap = whole_characters(&self.bytes[..HALF]);
        }
        let mut tail = self.bytes.len() - HALF;
        tail += self.bytes[tail..].iter().take(3).take_while(|byte| continues(**byte)).count();
        self.dropped += (tail - self.gap) as u64;
        self.bytes.drain(self.gap..tail);
    }
}

fn continues(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// The length of `bytes` less a UTF-8 character at the end that still lacks bytes.
fn whole_characters(bytes: &[u8]) -> usize {
    let last = (bytes.len().saturating_sub(3)..bytes.len()).rfind(|at| !continues(bytes[*at]));
    let is_cut = |at: &usize| str::from_utf8(&bytes[*at..]).is_err_and(|error| error.error_len().is_none());
    last.filter(is_cut).unwrap_or(bytes.len())
}
