//! The records of one resource, by namespace and name, with their indexes.

use std::{
    borrow::Borrow,
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use super::{Index, LabelSelector, Query, query::Indexer, record::Record};

/// How long an emptied namespace is remembered for the time of its last change.
const EMPTY_PARTITION_LIFE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Table {
    partitions: BTreeMap<Arc<str>, Partition>,
    indexes: Vec<Filing>,
    pub objects: usize,
    pub bytes: usize,
}

pub(super) struct Partition {
    records: BTreeSet<ByName>,
    pub changed: SystemTime,
}

impl Partition {
    pub fn records(&self) -> impl ExactSizeIterator<Item = &Arc<Record>> {
        self.records.iter().map(|record| &record.0)
    }
}

impl Table {
    pub fn partitions(&self) -> impl Iterator<Item = (&str, &Partition)> {
        self.partitions
            .iter()
            .map(|(namespace, partition)| (&**namespace, partition))
    }

    pub fn partition(&self, namespace: &str) -> Option<&Partition> {
        self.partitions.get(namespace)
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&Arc<Record>> {
        Some(&self.partitions.get(namespace)?.records.get(name)?.0)
    }

    /// Stores a record and returns the one of the same name that it replaces.
    pub fn put(&mut self, record: Arc<Record>) -> Option<Arc<Record>> {
        let changed = SystemTime::now();
        let partition = self.partitions.entry(record.namespace.clone());
        let partition = partition.or_insert_with(|| Partition {
            records: BTreeSet::new(),
            changed,
        });
        partition.changed = changed;
        let old = partition
            .records
            .replace(ByName(record.clone()))
            .map(|old| old.0);
        self.account(old.as_ref(), Some(&record));
        old
    }

    pub fn remove(&mut self, namespace: &str, name: &str) -> Option<Arc<Record>> {
        let partition = self.partitions.get_mut(namespace)?;
        let old = partition.records.take(name)?.0;
        partition.changed = SystemTime::now();
        self.account(Some(&old), None);
        Some(old)
    }

    /// Removes and returns the records that are `doomed`, in the namespaces that are `within`.
    pub fn extract(
        &mut self,
        within: impl Fn(&str) -> bool,
        doomed: impl Fn(&Record) -> bool,
    ) -> Vec<Arc<Record>> {
        let partitions = self.partitions().filter(|(namespace, _)| within(namespace));
        let records = partitions.flat_map(|(_, partition)| partition.records());
        let records: Vec<_> = records.filter(|record| doomed(record)).cloned().collect();
        for record in &records {
            self.remove(&record.namespace, record.name());
        }
        records
    }

    pub fn forget_empty_namespaces(&mut self) {
        let is_recent = |partition: &Partition| {
            partition
                .changed
                .elapsed()
                .is_ok_and(|age| age < EMPTY_PARTITION_LIFE)
        };
        self.partitions
            .retain(|_, partition| !partition.records.is_empty() || is_recent(partition));
    }

    fn account(&mut self, old: Option<&Arc<Record>>, new: Option<&Arc<Record>>) {
        self.objects = self.objects + usize::from(new.is_some()) - usize::from(old.is_some());
        self.bytes =
            self.bytes + new.map_or(0, |new| new.bytes()) - old.map_or(0, |old| old.bytes());
        self.indexes.retain_mut(|filing| {
            let Some(indexer) = filing.indexer.upgrade() else {
                return false;
            };
            old.into_iter().for_each(|old| filing.remove(old));
            new.into_iter().for_each(|new| filing.insert(&indexer, new));
            true
        });
    }

    fn filing(&self, index: &Index) -> Option<&Filing> {
        self.indexes
            .iter()
            .find(|filing| filing.indexer.as_ptr() == Arc::as_ptr(&index.0))
    }

    pub fn has_index(&self, index: &Index) -> bool {
        self.filing(index).is_some()
    }

    /// Files every record. It takes `&self` so that readers can go on meanwhile.
    pub fn build_index(&self, index: &Index) -> Filing {
        let mut filing = Filing {
            indexer: Arc::downgrade(&index.0),
            by_key: HashMap::new(),
            keys: HashMap::new(),
        };
        self.partitions
            .values()
            .flat_map(Partition::records)
            .for_each(|record| filing.insert(&index.0, record));
        filing
    }

    pub fn add_index(&mut self, filing: Filing) {
        self.indexes.push(filing);
    }

    /// Visits what `query` selects, in order of namespace and name. Its indexes have to be built.
    pub fn select(
        &self,
        query: &Query,
        namespace: Option<&str>,
        covers: impl Fn(&str) -> bool,
        mut visit: impl FnMut(&Arc<Record>),
    ) {
        let mut labels = LabelMemo::new(&query.labels);
        let hits: Option<Vec<_>> = query
            .lookups
            .iter()
            .map(|(index, key)| self.filing(index)?.by_key.get(&**key))
            .collect();
        match hits.as_deref() {
            None => {}
            Some([first, others @ ..]) => {
                for hit in first
                    .iter()
                    .filter(|hit| others.iter().all(|other| other.contains(hit)))
                {
                    let record = &hit.0;
                    let is_here = namespace.map_or_else(
                        || covers(&record.namespace),
                        |only| *record.namespace == *only,
                    );
                    if is_here && labels.matches(record) {
                        visit(record);
                    }
                }
            }
            Some([]) => {
                let scan = |partition: &Partition| {
                    partition
                        .records()
                        .filter(|r| labels.matches(r))
                        .for_each(&mut visit)
                };
                match namespace {
                    Some(only) => self.partition(only).into_iter().for_each(scan),
                    None => self
                        .partitions()
                        .filter(|(name, _)| covers(name))
                        .map(|found| found.1)
                        .for_each(scan),
                }
            }
        }
    }
}

/// Neighbouring records usually share one label set, which then needs testing only once.
struct LabelMemo<'a> {
    selector: &'a LabelSelector,
    last: (usize, bool),
}

impl<'a> LabelMemo<'a> {
    fn new(selector: &'a LabelSelector) -> Self {
        Self {
            selector,
            last: (0, false),
        }
    }

    fn matches(&mut self, record: &Record) -> bool {
        if self.selector.is_empty() {
            return true;
        }
        let address = record.labels.as_ptr().addr();
        if self.last.0 != address {
            self.last = (address, self.selector.matches(|key| record.label(key)));
        }
        self.last.1
    }
}

/// One index over one table.
pub(super) struct Filing {
    indexer: Weak<Indexer>,
    by_key: HashMap<Arc<str>, BTreeSet<ByPath>>,
    /// The keys of each record, by its address, so that removing it decodes nothing.
    keys: HashMap<usize, Box<[Arc<str>]>>,
}

impl Filing {
    fn insert(&mut self, indexer: &Indexer, record: &Arc<Record>) {
        let file = |key: String| {
            let slot = self.by_key.entry(key.into());
            let key = slot.key().clone();
            slot.or_default().insert(ByPath(record.clone()));
            key
        };
        let keys: Box<[_]> = indexer.keys(record).into_iter().map(file).collect();
        if !keys.is_empty() {
            self.keys.insert(Arc::as_ptr(record).addr(), keys);
        }
    }

    fn remove(&mut self, record: &Arc<Record>) {
        for key in self
            .keys
            .remove(&Arc::as_ptr(record).addr())
            .unwrap_or_default()
        {
            let Some(records) = self.by_key.get_mut(&key) else {
                continue;
            };
            records.remove(&ByPath(record.clone()));
            if records.is_empty() {
                self.by_key.remove(&key);
            }
        }
    }
}

/// Declares a record that is ordered by a key of its own, so that a set needs no copy of that key.
macro_rules! ordered {
    ($name:ident, |$record:ident| $key:expr) => {
        struct $name(Arc<Record>);

        impl Ord for $name {
            fn cmp(&self, other: &Self) -> Ordering {
                let [ours, theirs] = [&self.0, &other.0].map(|$record| $key);
                ours.cmp(&theirs)
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.cmp(other).is_eq()
            }
        }

        impl Eq for $name {}
    };
}

ordered!(ByName, |record| record.name());
ordered!(ByPath, |record| (&*record.namespace, record.name()));

impl Borrow<str> for ByName {
    fn borrow(&self) -> &str {
        self.0.name()
    }
}
