//! The records of one resource, by namespace and name, with their indexes.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use compact_str::CompactString;

use super::{
    index_table::{Backlog, ByName, IndexTable},
    query::{Index, Query},
};
use crate::cache::{LabelSelector, SortedSet, record::Record, scope::Coverage};

/// How long an emptied namespace is remembered for the time of its last change.
const EMPTY_PARTITION_LIFE: Duration = Duration::from_secs(3600);

/// Every built index, and both totals, always cover exactly the records in the partitions.
#[derive(Default)]
pub(crate) struct Table {
    /// By namespace; `""` for a cluster-scoped resource. Boxed, as a list leaves the tree half empty.
    /// A short key lies in the tree's node, where comparing it takes no further fetch from memory.
    partitions: BTreeMap<CompactString, Box<Partition>>,
    indexes: Vec<IndexTable>,
    objects: usize,
    bytes: usize,
}

/// The records of one namespace.
pub(crate) struct Partition {
    records: SortedSet<ByName>,
    pub changed: SystemTime,
}

impl Partition {
    pub fn records(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.records.iter().map(|record| &record.0)
    }

    pub fn objects(&self) -> usize {
        self.records.len()
    }
}

impl Table {
    pub fn objects(&self) -> usize {
        self.objects
    }

    /// The records' own memory, without what they share.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&str, &Partition)> {
        self.partitions
            .iter()
            .map(|(namespace, partition)| (&**namespace, &**partition))
    }

    /// The partitions within a coverage, in order. It goes through the shorter of the two.
    pub fn covered<'a>(
        &'a self,
        coverage: &'a Coverage,
    ) -> Box<dyn Iterator<Item = (&'a str, &'a Partition)> + 'a> {
        let names = coverage.named.len() + coverage.matched.len();
        if coverage.is_open() || names > self.partitions.len() {
            let all = self.partitions();
            Box::new(all.filter(|(namespace, _)| coverage.contains(namespace)))
        } else {
            let names = coverage.names();
            Box::new(names.filter_map(|name| Some((name.as_str(), self.partition(name)?))))
        }
    }

    pub fn partition(&self, namespace: &str) -> Option<&Partition> {
        Some(self.partitions.get(namespace)?)
    }

    pub fn records(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.partitions()
            .flat_map(|(_, partition)| partition.records())
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&Arc<Record>> {
        let partition = self.partition(namespace)?;
        Some(&partition.records.get(name.as_bytes())?.0)
    }

    /// Stores a record and returns the one of the same name that it replaces.
    pub(super) fn put(&mut self, record: Arc<Record>) -> Option<Arc<Record>> {
        let changed = SystemTime::now();
        let partition = match self.partitions.get_mut(record.namespace()) {
            Some(partition) => partition,
            None => {
                let place = self.partitions.entry(record.namespace().into());
                place.or_insert(Box::new(Partition {
                    records: SortedSet::default(),
                    changed,
                }))
            }
        };
        partition.changed = changed;
        let old = partition
            .records
            .replace(ByName(record.clone()))
            .map(|old| old.0);
        self.account(old.as_ref(), Some(&record));
        old
    }

    pub(super) fn remove(&mut self, namespace: &str, name: &str) -> Option<Arc<Record>> {
        let partition = self.partitions.get_mut(namespace)?;
        let old = partition.records.take(name.as_bytes())?.0;
        partition.changed = SystemTime::now();
        self.account(Some(&old), None);
        Some(old)
    }

    /// Removes and returns the records that are `doomed`, in the namespaces that are `within`.
    pub(super) fn extract(
        &mut self,
        within: impl Fn(&str) -> bool,
        doomed: impl Fn(&Record) -> bool,
    ) -> Vec<Arc<Record>> {
        let partitions = self.partitions().filter(|(namespace, _)| within(namespace));
        let records = partitions.flat_map(|(_, partition)| partition.records());
        let records: Vec<_> = records.filter(|record| doomed(record)).cloned().collect();
        for record in &records {
            self.remove(record.namespace(), record.name());
        }
        records
    }

    /// Like [`extract`](Self::extract), in one namespace.
    pub(super) fn extract_from(
        &mut self,
        namespace: &str,
        doomed: impl Fn(&Record) -> bool,
    ) -> Vec<Arc<Record>> {
        let partition = self.partition(namespace);
        let records = partition.into_iter().flat_map(Partition::records);
        let records: Vec<_> = records.filter(|record| doomed(record)).cloned().collect();
        for record in &records {
            self.remove(namespace, record.name());
        }
        records
    }

    pub(super) fn forget_empty_namespaces(&mut self) {
        let is_recent = |partition: &Partition| {
            partition
                .changed
                .elapsed()
                .is_ok_and(|age| age < EMPTY_PARTITION_LIFE)
        };
        self.partitions
            .retain(|_, partition| !partition.records.is_empty() || is_recent(partition));
    }

    /// Brings the totals and the indexes up to one change.
    fn account(&mut self, old: Option<&Arc<Record>>, new: Option<&Arc<Record>>) {
        if let Some(old) = old {
            self.objects -= 1;
            self.bytes -= old.bytes();
        }
        if let Some(new) = new {
            self.objects += 1;
            self.bytes += new.bytes();
        }
        self.indexes.retain_mut(|index| index.update(old, new));
    }

    fn index_table(&self, index: &Index) -> Option<&IndexTable> {
        self.indexes.iter().find(|table| table.is_for(index))
    }

    fn index_table_mut(&mut self, index: &Index) -> Option<&mut IndexTable> {
        self.indexes.iter_mut().find(|table| table.is_for(index))
    }

    /// Whether an index is built.
    pub(super) fn has_index(&self, index: &Index) -> bool {
        self.index_table(index)
            .is_some_and(|table| table.backlog.is_none())
    }

    /// Has an index follow every write from now on. Returns what it lacks, unless it is built.
    pub(super) fn begin_index(&mut self, index: &Index) -> Option<Arc<Backlog>> {
        if self.index_table(index).is_none() {
            let records = self.records().cloned().collect();
            self.indexes.push(IndexTable::new(index, records));
        }
        self.index_table(index)?.backlog.clone()
    }

    /// Files records of an index's backlog under their keys, but for those that have been replaced or removed.
    pub(super) fn file(&mut self, index: &Index, mut keyed: Vec<(Vec<String>, Arc<Record>)>) {
        keyed.retain(|(_, record)| {
            self.get(record.namespace(), record.name())
                .is_some_and(|current| Arc::ptr_eq(current, record))
        });
        if let Some(table) = self.index_table_mut(index) {
            for (keys, record) in keyed {
                table.insert(&record, keys);
            }
        }
    }

    /// Notes that all of an index's backlog has been filed.
    pub(super) fn finish_index(&mut self, index: &Index) {
        if let Some(table) = self.index_table_mut(index) {
            table.backlog = None;
        }
    }

    /// Visits what `query` selects, in order of namespace and name. Its indexes have to be built.
    /// It looks in `namespace`, or without one in those of `coverage`.
    pub fn select(
        &self,
        query: &Query,
        namespace: Option<&str>,
        coverage: &Coverage,
        mut visit: impl FnMut(&Arc<Record>),
    ) {
        let mut labels = LabelMemo::new(&query.labels);
        let mut visit_if_labelled = |record: &Arc<Record>| {
            if labels.matches(record) {
                visit(record);
            }
        };
        if !query.lookups.is_empty() {
            let is_wanted =
                |name: &str| namespace.map_or_else(|| coverage.contains(name), |only| only == name);
            for record in self
                .look_up(query)
                .filter(|record| is_wanted(record.namespace()))
            {
                visit_if_labelled(record);
            }
        } else if let Some(only) = namespace {
            for record in self
                .partition(only)
                .into_iter()
                .flat_map(Partition::records)
            {
                visit_if_labelled(record);
            }
        } else {
            for (_, partition) in self.covered(coverage) {
                for record in partition.records() {
                    visit_if_labelled(record);
                }
            }
        }
    }

    /// The records that are under every one of a query's keys.
    fn look_up(&self, query: &Query) -> impl Iterator<Item = &Arc<Record>> {
        let lookups = query.lookups.iter();
        let sets: Option<Vec<_>> = lookups
            .map(|(index, key)| self.index_table(index)?.get(key))
            .collect();
        // One key with no records leaves none.
        let mut sets = sets.into_iter().flatten();
        let first = sets.next();
        let others: Vec<_> = sets.collect();
        let hits = first.into_iter().flat_map(SortedSet::iter);
        hits.filter(move |hit| others.iter().all(|other| other.get(*hit).is_some()))
            .map(|hit| &hit.0)
    }
}

/// Neighbouring records usually share one label set, which then needs testing only once.
struct LabelMemo<'a> {
    selector: &'a LabelSelector,
    last_address: usize,
    last_answer: bool,
}

impl<'a> LabelMemo<'a> {
    fn new(selector: &'a LabelSelector) -> Self {
        Self {
            selector,
            last_address: 0,
            last_answer: false,
        }
    }

    fn matches(&mut self, record: &Record) -> bool {
        if self.selector.is_empty() {
            return true;
        }
        let address = Arc::as_ptr(&record.labels).addr();
        if self.last_address != address {
            self.last_address = address;
            self.last_answer = self.selector.matches(|key| record.label(key));
        }
        self.last_answer
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cache::codec::fixtures;

    fn labelled(path: &str, app: &str, tier: &str) -> Arc<Record> {
        let mut object = fixtures::object(path, 1);
        object["metadata"]["labels"] = serde_json::json!({"app": app, "tier": tier});
        fixtures::record_of(&object)
    }

    fn table() -> Table {
        let mut table = Table::default();
        for (path, app, tier) in [
            ("b/z", "web", "1"),
            ("a/y", "web", "2"),
            ("a/x", "db", "1"),
            ("c/w", "web", "1"),
        ] {
            table.put(labelled(path, app, tier));
        }
        table
    }

    fn by_label(label: &'static str) -> Index {
        Index::of_metadata(move |entry| entry.label(label).map(String::from))
    }

    /// Files one record of a backlog. Returns false if there was none left.
    fn file_one(table: &mut Table, index: &Index, backlog: &Backlog) -> bool {
        let Some(record) = backlog.records.lock().pop() else {
            return false;
        };
        table.file(index, vec![(index.0.keys(&record), record)]);
        true
    }

    fn indexed(table: &mut Table, label: &'static str) -> Index {
        let index = by_label(label);
        let backlog = table.begin_index(&index).unwrap();
        while file_one(table, &index, &backlog) {}
        table.finish_index(&index);
        index
    }

    /// What a view that covers every namespace but `c` gets.
    fn names(table: &Table, query: &Query) -> String {
        let mut names = String::new();
        table.select(
            query,
            query.namespace.as_deref(),
            &Coverage {
                all_except: [crate::cache::scope::AllExcept::matching(
                    ["c".into()].into(),
                )]
                .into(),
                ..Coverage::default()
            },
            |record| names += record.name(),
        );
        names
    }

    #[test]
    fn a_scan_is_in_order_of_namespace_then_name() {
        assert_eq!(names(&table(), &Query::all()), "xyz");
        assert_eq!(names(&table(), &Query::namespace("a")), "xy");
        assert_eq!(names(&table(), &Query::namespace("absent")), "");
    }

    #[test]
    fn labels_narrow_a_scan() {
        assert_eq!(
            names(&table(), &Query::all().labels("app=web".parse().unwrap())),
            "yz"
        );
    }

    #[test]
    fn every_condition_of_an_indexed_query_has_to_hold() {
        let mut table = table();
        let app = indexed(&mut table, "app");
        let tier = indexed(&mut table, "tier");
        let web = || Query::all().index(&app, "web");
        assert_eq!(names(&table, &web()), "yz");
        assert_eq!(names(&table, &web().index(&tier, "1")), "z");
        assert_eq!(names(&table, &web().index(&tier, "absent")), "");
        assert_eq!(names(&table, &web().labels("tier=2".parse().unwrap())), "y");
        assert_eq!(
            names(&table, &Query::namespace("b").index(&app, "web")),
            "z"
        );
    }

    #[test]
    fn an_index_follows_every_write() {
        let mut table = table();
        let app = indexed(&mut table, "app");
        table.put(labelled("a/x", "web", "1"));
        table.remove("b", "z");
        assert_eq!(names(&table, &Query::all().index(&app, "web")), "xy");
        assert!(table.index_table(&app).unwrap().get("db").is_none());
    }

    #[test]
    fn an_index_has_the_new_state_of_an_object_whose_keys_stay() {
        let mut table = table();
        let app = indexed(&mut table, "app");
        let in_third_tier = Query::all()
            .index(&app, "web")
            .labels("tier=3".parse().unwrap());
        table.put(labelled("a/y", "web", "3"));
        assert_eq!(names(&table, &in_third_tier), "y");
        table.remove("a", "y");
        assert_eq!(names(&table, &Query::all().index(&app, "web")), "z");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn an_index_that_is_built_between_writes_agrees_with_a_scan(
            steps in prop::collection::vec((0..3, "a/[xy]|b/[vz]", "web|db"), 0..12),
        ) {
            let mut table = table();
            let index = by_label("app");
            let backlog = table.begin_index(&index).unwrap();
            for (step, path, app) in steps {
                match step {
                    0 => {
                        table.put(labelled(&path, &app, "1"));
                    }
                    1 => {
                        table.remove(&path[..1], &path[2..]);
                    }
                    _ => {
                        file_one(&mut table, &index, &backlog);
                    }
                }
            }
            while file_one(&mut table, &index, &backlog) {}
            prop_assert!(!table.has_index(&index));
            table.finish_index(&index);
            for app in ["web", "db"] {
                let scan = Query::all().labels(format!("app={app}").parse().unwrap());
                prop_assert_eq!(names(&table, &Query::all().index(&index, app)), names(&table, &scan));
            }
        }
    }

    #[test]
    fn an_index_that_nobody_holds_goes_with_the_next_write() {
        let mut table = table();
        drop(indexed(&mut table, "app"));
        table.remove("b", "z");
        assert!(table.indexes.is_empty());
    }

    #[test]
    fn the_totals_follow_every_write() {
        let mut table = table();
        table.put(labelled("a/x", "a-longer-name", "1"));
        table.extract(|namespace| namespace == "a", |record| record.name() != "x");
        assert_eq!(table.objects(), 3);
        assert_eq!(
            table.bytes(),
            table.records().map(|record| record.bytes()).sum::<usize>()
        );
    }

    #[test]
    fn an_empty_namespace_is_forgotten_only_after_an_hour() {
        let mut table = table();
        table.extract(|namespace| namespace != "a", |_| true);
        for namespace in ["a", "b"] {
            table.partitions.get_mut(namespace).unwrap().changed -= 2 * EMPTY_PARTITION_LIFE;
        }
        table.forget_empty_namespaces();
        assert_eq!(
            Vec::from_iter(table.partitions().map(|(namespace, _)| namespace)),
            ["a", "c"]
        );
    }
}
