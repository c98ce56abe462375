//! Lists, paged by id, so that a page is unaffected by what comes and goes before it.

use std::hash::Hasher;
use std::ops::{Bound, RangeInclusive};
use std::str::FromStr;

use super::{Member, Reservation, Volume, Workload};
use crate::model::{FullName, InvalidLabel, Labels, Name, check_label_key};

pub const DEFAULT_PAGE: usize = 1000;
pub const MAX_PAGE: usize = 5000;
pub const SHARDS: u16 = 16_384;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub namespace: Option<Name>,
    /// An item must pass all of these tests.
    pub labels: Vec<LabelTest>,
    pub shards: Option<RangeInclusive<u16>>,
}

/// One test of an item's labels, parsed from `KEY`, `!KEY`, `KEY=VALUE` or `KEY!=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelTest {
    key: String,
    value: Option<String>,
    negated: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Page {
    /// The `next` of the page before.
    pub after: Option<u64>,
    /// The most items to give. It is cut to the range from 1 to [`MAX_PAGE`].
    pub limit: usize,
}

#[derive(Clone, Debug)]
pub struct Paged<'a, T> {
    pub items: Vec<&'a T>,
    /// What to pass as `after` for the next page, or `None` on the last.
    pub next: Option<u64>,
}

pub trait Listed {
    fn id(&self) -> u64;
    fn namespace(&self) -> Option<&Name>;
    /// The item's sets of labels. It passes a filter if any one set does.
    fn labels(&self) -> impl Iterator<Item = &Labels>;
}

impl Filter {
    pub fn passes(&self, item: &impl Listed) -> bool {
        self.covers(item.id(), item.namespace())
            && (self.labels.is_empty()
                || item.labels().any(|labels| self.labels.iter().all(|test| test.passes(labels))))
    }

    /// Tests only the namespace and the shard, which is all that is known of something that is
    /// gone.
    pub fn covers(&self, id: u64, namespace: Option<&Name>) -> bool {
        self.namespace.as_ref().zip(namespace).is_none_or(|(wanted, has)| wanted == has)
            && self.shards.as_ref().is_none_or(|shards| shards.contains(&shard(id)))
    }

    pub(super) fn page<'a, T: Listed>(
        &self,
        items: impl Iterator<Item = &'a T>,
        page: Page,
    ) -> Paged<'a, T> {
        let mut passing = items.filter(|item| self.passes(*item));
        let items: Vec<_> = passing.by_ref().take(page.limit.clamp(1, MAX_PAGE)).collect();
        Paged { next: passing.next().and(items.last()).map(|last| last.id()), items }
    }
}

impl LabelTest {
    pub fn passes(&self, labels: &Labels) -> bool {
        let has = labels.get(&self.key);
        self.negated != has.is_some_and(|has| self.value.as_ref().is_none_or(|value| value == has))
    }
}

impl FromStr for LabelTest {
    type Err = InvalidLabel;

    fn from_str(text: &str) -> Result<Self, InvalidLabel> {
        let (key, value, negated) = match text.split_once('=') {
            Some((key, value)) => {
                (key.strip_suffix('!').unwrap_or(key), Some(value.to_owned()), key.ends_with('!'))
            }
            None => (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!')),
        };
        check_label_key(key)?;
        Ok(Self { key: key.to_owned(), value, negated })
    }
}

impl Page {
    pub(super) fn start<Id>(self, id: fn(u64) -> Id) -> Bound<Id> {
        self.after.map_or(Bound::Unbounded, |after| Bound::Excluded(id(after)))
    }
}

impl Listed for Workload {
    fn id(&self) -> u64 {
        self.id.0
    }

    fn namespace(&self) -> Option<&Name> {
        Some(&self.revision.namespace)
    }

    fn labels(&self) -> impl Iterator<Item = &Labels> {
        std::iter::once(&self.spec().labels)
    }
}

impl Listed for Member {
    fn id(&self) -> u64 {
        self.id.0
    }

    fn namespace(&self) -> Option<&Name> {
        None
    }

    fn labels(&self) -> impl Iterator<Item = &Labels> {
        std::iter::once(&self.profile.labels)
    }
}

impl Listed for Reservation {
    fn id(&self) -> u64 {
        self.id.0
    }

    fn namespace(&self) -> Option<&Name> {
        Some(&self.name.namespace)
    }

    fn labels(&self) -> impl Iterator<Item = &Labels> {
        self.group.specs.iter().map(|spec| &spec.labels)
    }
}

impl Listed for Volume {
    fn id(&self) -> u64 {
        self.id.0
    }

    fn namespace(&self) -> Option<&Name> {
        Some(&self.name().namespace)
    }

    fn labels(&self) -> impl Iterator<Item = &Labels> {
        std::iter::once(&self.request.labels)
    }
}

/// A thing's shard: the 64-bit FNV-1a hash of its id in decimal, modulo [`SHARDS`].
pub fn shard(id: u64) -> u16 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(id.to_string().as_bytes());
    (hasher.finish() % u64::from(SHARDS)) as u16
}

pub(super) fn resolve(
    given: &FullName,
    taken: bool,
    name_of: impl Fn(u64) -> Option<FullName>,
) -> FullName {
    let text = given.name.as_str();
    let id = text.parse().ok().filter(|_| !taken && !text.starts_with('0'));
    let found = id.and_then(name_of).filter(|found| found.namespace == given.namespace);
    found.unwrap_or_else(|| given.clone())
}
