//! Telling which parts of a file may give away a secret that is in a short quotation from it.
//!
//! Looking for secrets in all of a session takes several times as long as checking it. A secret that is replaced
//! everywhere is long enough not to occur by chance, so only a part that shares such a stretch with the quotation matters.

/// With more stretches than this, most of the session is likely to have one.
const MAX_STRETCHES: usize = 4096;
const MIN_BYTES: usize = 7;
const MAX_BYTES: usize = 12;
const FILTER_BITS: u32 = 15;

/// Every stretch of some quotations that a secret may begin with. An automaton would take longer to build than most
/// sessions take to read.
pub(super) struct Stretches<'a> {
    sorted: Vec<&'a [u8]>,
    /// Whether some stretch has a start with this hash.
    filter: Vec<bool>,
}

impl<'a> Stretches<'a> {
    /// `None` if there are too many.
    pub(super) fn of(quotes: &[&'a str]) -> Option<Self> {
        // A file may have these characters as escapes.
        let may_be_escaped = |it: char| !it.is_ascii() || it.is_ascii_control() || "\"\\/<>&'".contains(it);
        let runs = quotes.iter().flat_map(|quote| quote.split(may_be_escaped)).map(str::as_bytes);
        let mut sorted: Vec<_> =
            runs.flat_map(|run| (0..run.len()).filter_map(|at| shortest_stretch(&run[at..]))).collect();
        sorted.sort_unstable();
        sorted.dedup();
        let mut filter = vec![false; 1 << FILTER_BITS];
        sorted.iter().for_each(|stretch| filter[slot(stretch[..MIN_BYTES].iter().fold(0, shift_in))] = true);
        (sorted.len() <= MAX_STRETCHES).then_some(Self { sorted, filter })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sorted.is_empty()
    }

    pub(super) fn are_in(&self, text: &[u8]) -> bool {
        let mut window = 0;
        text.iter().enumerate().any(|(at, byte)| {
            window = shift_in(window, byte);
            self.filter[slot(window)] && self.start(&text[(at + 1).saturating_sub(MIN_BYTES)..])
        })
    }

    /// Whether `text` starts with one of them.
    fn start(&self, text: &[u8]) -> bool {
        shortest_stretch(text).is_some_and(|stretch| self.sorted.binary_search(&stretch).is_ok())
    }
}

fn shift_in(window: u64, byte: &u8) -> u64 {
    window << 8 | u64::from(*byte)
}

/// The hash of the latest [`MIN_BYTES`] in `window`.
fn slot(window: u64) -> usize {
    ((window << (64 - 8 * MIN_BYTES)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - FILTER_BITS)) as usize
}

/// The shortest start of `text` that may be all of a secret. The lengths are the masker's, but for a phrase, whose
/// shorter parts are in any prose.
fn shortest_stretch(text: &[u8]) -> Option<&[u8]> {
    let min_len = |start: &[u8]| match start {
        _ if start.contains(&b' ') => MAX_BYTES,
        _ if start.iter().any(u8::is_ascii_digit) => MIN_BYTES,
        _ if start.iter().all(u8::is_ascii_lowercase) => 10,
        _ => 8,
    };
    (MIN_BYTES..=MAX_BYTES).map_while(|len| text.get(..len)).find(|start| start.len() >= min_len(start))
}
