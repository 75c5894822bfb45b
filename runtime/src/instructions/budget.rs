//! Divides a number of bytes among texts, so that a long one cannot crowd out a short one.

pub(super) fn size(bytes: u64) -> usize {
    usize::try_from(bytes).unwrap_or(usize::MAX)
}

/// The start of each text that fits: short texts stay whole, and long ones share the rest equally.
pub(super) fn share<'a>(texts: &[&'a str], mut bytes: usize) -> Vec<&'a str> {
    let mut shortest_first: Vec<usize> = (0..texts.len()).collect();
    shortest_first.sort_by_key(|at| texts[*at].len());
    let mut kept = vec![""; texts.len()];
    for (served, at) in shortest_first.into_iter().enumerate() {
        kept[at] = &texts[at][..texts[at].floor_char_boundary(bytes / (texts.len() - served))];
        bytes -= kept[at].len();
    }
    kept
}
