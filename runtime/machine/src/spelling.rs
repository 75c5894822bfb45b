//! Suggestions for a mistyped name.

/// The candidate with the smallest edit distance to `name`. Of equally near ones, the first is chosen.
pub fn nearest<T: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    candidates.into_iter().min_by_key(|candidate| strsim::damerau_levenshtein(candidate.as_ref(), name))
}
