//! Interning strings, such as the ids of calls, where there may be millions and a `String` each would cost too much.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;

/// Distinct strings, numbered from 0 in the order in which they were added.
#[derive(Default)]
pub struct Names {
    texts: Texts,
    numbers: HashTable<u32>,
    hasher: RandomState,
}

#[derive(Default)]
struct Texts {
    all: String,
    ends: Vec<usize>,
}

impl Texts {
    fn get(&self, number: u32) -> &str {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.all[start..self.ends[number as usize]]
    }
}

impl Names {
    pub fn number(&self, name: &str) -> Option<u32> {
        self.numbers.find(self.hasher.hash_one(name), |number| self.texts.get(*number) == name).copied()
    }

    /// The number of `name`, and whether it is new.
    pub fn add(&mut self, name: &str) -> (u32, bool) {
        let Self { texts, numbers, hasher } = self;
        let hash = hasher.hash_one(name);
        if let Some(known) = numbers.find(hash, |number| texts.get(*number) == name) {
            return (*known, false);
        }
        let number = texts.ends.len() as u32;
        texts.all.push_str(name);
        texts.ends.push(texts.all.len());
        numbers.insert_unique(hash, number, |number| hasher.hash_one(texts.get(*number)));
        (number, true)
    }

    /// The name that [`Names::add`] gave this number.
    pub fn name(&self, number: u32) -> &str {
        self.texts.get(number)
    }
}
