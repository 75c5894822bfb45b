//! Shortening sessions' ids for a listing.

/// A shorter start of an id is never given.
const MIN_BYTES: usize = 8;

/// The ids that a short one must be told from.
pub(crate) struct ShortIds(Vec<String>);

impl ShortIds {
    pub(crate) fn among(ids: impl IntoIterator<Item = String>) -> Self {
        let mut ids = Vec::from_iter(ids);
        ids.sort_unstable();
        Self(ids)
    }

    /// A start of `id` that no other id has. It ends before a hyphen, if `id` has those.
    pub(crate) fn of<'a>(&self, id: &'a str) -> &'a str {
        let is_unique = |start: &&str| self.starting_with(start).all(|other| other == id);
        // Only a long id is likely to be a random one, whose end says nothing to a reader.
        let cuts = id.match_indices('-').filter(|(at, _)| *at >= MIN_BYTES && id.len() >= 4 * MIN_BYTES);
        let is_one_word = id.len() >= 3 * MIN_BYTES && !id.contains('-');
        let even_cuts = (MIN_BYTES + 4..id.len()).step_by(4).filter(|_| is_one_word);
        cuts.map(|(at, _)| at).chain(even_cuts).filter_map(|at| id.get(..at)).find(is_unique).unwrap_or(id)
    }

    /// How many times `id` itself is among them.
    pub(crate) fn count(&self, id: &str) -> usize {
        self.starting_with(id).take_while(|other| *other == id).count()
    }

    fn starting_with(&self, start: &str) -> impl Iterator<Item = &String> {
        let from = self.0.partition_point(|other| other.as_str() < start);
        self.0[from..].iter().take_while(move |other| other.starts_with(start))
    }
}
