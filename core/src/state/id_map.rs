//! A persistent map for ids that are handed out in turn. It is a trie on the id's digits, so a
//! lookup compares no keys, and a write to a copy duplicates a few small nodes.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::model::{NodeId, Version, WorkloadId};

const DIGIT_BITS: u32 = 4;
const WIDTH: usize = 1 << DIGIT_BITS;

pub(crate) trait Id: Copy {
    fn number(self) -> u64;
    fn from_number(number: u64) -> Self;
}

#[derive(Clone)]
pub(crate) struct IdMap<K, V> {
    root: Option<TrieNode<V>>,
    /// The place of the digit that the root tells apart.
    shift: u32,
    len: usize,
    keys: PhantomData<K>,
}

/// A node of the trie. An empty one is removed, so every node leads to a value.
#[derive(Clone)]
enum TrieNode<V> {
    Branch(Arc<[Option<TrieNode<V>>; WIDTH]>),
    Leaf(Arc<Leaf<V>>),
}

type Leaf<V> = [Option<V>; WIDTH];

impl<K: Id, V: Clone> IdMap<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, key: K) -> Option<&V> {
        let number = key.number();
        let (mut node, mut shift) = (self.root_for(number)?, self.shift);
        loop {
            match node {
                TrieNode::Branch(children) => node = children[digit(number, shift)].as_ref()?,
                TrieNode::Leaf(values) => return values[digit(number, 0)].as_ref(),
            }
            shift -= DIGIT_BITS;
        }
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.get(key)?;
        self.cell(key.number()).as_mut()
    }

    pub fn get_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.len += usize::from(self.get(key).is_none());
        self.cell(key.number()).get_or_insert_default()
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let old = self.cell(key.number()).replace(value);
        self.len += usize::from(old.is_none());
        old
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        self.get(key)?;
        self.len -= 1;
        take(&mut self.root, key.number(), self.shift)
    }

    /// In the order of the ids, past this number if there is one.
    pub fn iter_after(&self, after: Option<u64>) -> impl Iterator<Item = (K, &V)> + Clone {
        let leaf_from = move |number| self.root_for(number)?.leaf_from(number, self.shift);
        let leaves = std::iter::successors(leaf_from(after.unwrap_or(0)), move |(base, _)| {
            leaf_from(base.checked_add(WIDTH as u64)?)
        });
        leaves.flat_map(move |(base, values)| {
            let present = values
                .iter()
                .enumerate()
                .filter_map(move |(digit, value)| Some((base + digit as u64, value.as_ref()?)));
            present
                .filter(move |&(number, _)| Some(number) > after)
                .map(|(number, value)| (K::from_number(number), value))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> + Clone {
        self.iter_after(None)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> + Clone {
        self.iter().map(|(_, value)| value)
    }

    /// The root, or `None` if the number has more digits than the trie has levels.
    fn root_for(&self, number: u64) -> Option<&TrieNode<V>> {
        self.root.as_ref().filter(|_| number >> self.shift < WIDTH as u64)
    }

    /// Makes the path to the number's cell, and copies any node on it that another map shares. The
    /// caller must leave a value in the cell.
    fn cell(&mut self, number: u64) -> &mut Option<V> {
        while number >> self.shift >= WIDTH as u64 {
            self.shift += DIGIT_BITS;
            if let Some(root) = self.root.take() {
                let mut children = [const { None }; WIDTH];
                children[0] = Some(root);
                self.root = Some(TrieNode::Branch(Arc::new(children)));
            }
        }
        let (mut node, mut shift) = (&mut self.root, self.shift);
        loop {
            match node.get_or_insert_with(|| TrieNode::empty(shift)) {
                TrieNode::Branch(children) => {
                    node = &mut Arc::make_mut(children)[digit(number, shift)]
                }
                TrieNode::Leaf(values) => return &mut Arc::make_mut(values)[digit(number, 0)],
            }
            shift -= DIGIT_BITS;
        }
    }
}

impl<V> TrieNode<V> {
    fn empty(shift: u32) -> Self {
        match shift {
            0 => Self::Leaf(Arc::new([const { None }; WIDTH])),
            _ => Self::Branch(Arc::new([const { None }; WIDTH])),
        }
    }

    /// The leaf of this number, or else the next one, with the first number that it stands for.
    fn leaf_from(&self, number: u64, shift: u32) -> Option<(u64, &Leaf<V>)> {
        let children = match self {
            Self::Leaf(values) => return Some((number - digit(number, 0) as u64, values)),
            Self::Branch(children) => children,
        };
        let own = digit(number, shift);
        (own..WIDTH).find_map(|at| {
            let child = children[at].as_ref()?;
            let start = ((number >> shift) + (at - own) as u64) << shift;
            child.leaf_from(start.max(number), shift - DIGIT_BITS)
        })
    }
}

fn take<V: Clone>(node: &mut Option<TrieNode<V>>, number: u64, shift: u32) -> Option<V> {
    let at = digit(number, shift);
    let (value, emptied) = match node.as_mut()? {
        TrieNode::Branch(children) => {
            let value = take(&mut Arc::make_mut(children)[at], number, shift - DIGIT_BITS);
            (value, children.iter().all(Option::is_none))
        }
        TrieNode::Leaf(values) => {
            (Arc::make_mut(values)[at].take(), values.iter().all(Option::is_none))
        }
    };
    node.take_if(|_| emptied);
    value
}

fn digit(number: u64, shift: u32) -> usize {
    (number >> shift) as usize % WIDTH
}

impl<K, V> Default for IdMap<K, V> {
    fn default() -> Self {
        Self { root: None, shift: 0, len: 0, keys: PhantomData }
    }
}

impl<K: Id, V: Clone> FromIterator<(K, V)> for IdMap<K, V> {
    fn from_iter<T: IntoIterator<Item = (K, V)>>(entries: T) -> Self {
        let mut map = Self::default();
        entries.into_iter().for_each(|(key, value)| _ = map.insert(key, value));
        map
    }
}

impl<K: Id + fmt::Debug, V: Clone + fmt::Debug> fmt::Debug for IdMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// Slots are numbered by a plain `u32`.
impl Id for u32 {
    fn number(self) -> u64 {
        self.into()
    }

    fn from_number(number: u64) -> Self {
        number as u32
    }
}

macro_rules! id {
    ($($name:ident),*) => {$(
        impl Id for $name {
            fn number(self) -> u64 {
                self.0
            }

            fn from_number(number: u64) -> Self {
                Self(number)
            }
        }
    )*};
}

id!(NodeId, Version, WorkloadId);

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    use crate::testing::cluster::seeded;

    fn id() -> impl Strategy<Value = NodeId> {
        let near = prop::sample::select(vec![0, 240, 4080, 1 << 40, u64::MAX - 31]);
        (near, 0..32u64).prop_map(|(near, offset)| NodeId(near + offset))
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_is_an_ordered_map_whose_copies_never_change(
            edits in prop::collection::vec((id(), 0..4u8), 0..200),
            first in id(),
        ) {
            let (mut map, mut model, mut copies) = (IdMap::default(), BTreeMap::new(), Vec::new());
            for (value, (key, edit)) in edits.into_iter().enumerate() {
                match edit {
                    0 => assert_eq!(map.insert(key, value), model.insert(key, value)),
                    1 => assert_eq!(map.remove(key), model.remove(&key)),
                    2 => assert_eq!(map.get_mut(key), model.get_mut(&key)),
                    _ => {
                        *map.get_or_default(key) += 1;
                        *model.entry(key).or_default() += 1;
                    }
                }
                copies.push((map.clone(), model.clone()));
            }
            for (map, model) in copies {
                assert_eq!((map.len(), map.get(first)), (model.len(), model.get(&first)));
                assert!(map.values().eq(model.values()));
                let later = model.iter().filter(|&(&key, _)| key > first);
                assert!(map.iter_after(Some(first.0)).eq(later.map(|(&key, value)| (key, value))));
            }
            model.keys().for_each(|&key| _ = map.remove(key));
            assert!(map.root.is_none());
        }
    }
}
