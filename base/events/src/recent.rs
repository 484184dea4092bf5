//! A map that forgets its oldest entries, for pairing things of which one half may never come.

use rustc_hash::FxHashMap;
use std::hash::Hash;

/// It holds at least the latest `LEAST` entries, and at most twice as many.
pub struct Recent<K, V, const LEAST: usize> {
    newer: FxHashMap<K, V>,
    older: FxHashMap<K, V>,
}

impl<K, V, const LEAST: usize> Default for Recent<K, V, LEAST> {
    fn default() -> Self {
        Self { newer: FxHashMap::default(), older: FxHashMap::default() }
    }
}

impl<K: Eq + Hash, V, const LEAST: usize> Recent<K, V, LEAST> {
    pub fn insert(&mut self, key: K, value: V) {
        if self.newer.len() == LEAST {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.newer.get_mut(key).or_else(|| self.older.get_mut(key))
    }
}
