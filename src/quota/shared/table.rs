//! The SharedQuotas that are in force, and the namespaces that each selects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{limits::SharedLimits, totals::SharedCensus};
use crate::{
    cache::{self, Cache, Entry, Mode, Query, Scope, View},
    connection::ResourceName,
    quota::{
        census::{Census, Counter, KeysByNamespace, Watchlist},
        evaluators::{Demand, Registry},
        replenish::Zones,
        values::{Limits, Unknown, Usage, keys::CLAIM_COUNT},
    },
};

/// Namespaces come in bursts, and each look at them covers all.
const SETTLE: Duration = Duration::from_millis(100);

/// Namespaces are followed exactly while a SharedQuota is in force.
///
/// `contents` is taken before the watchlist's lock and the object cache's.
pub(crate) struct SharedTable {
    cache: Cache,
    pub(in crate::quota) counter: Arc<Counter>,
    zones: Arc<Zones>,
    watchlist: Arc<Watchlist>,
    contents: Mutex<Contents>,
    /// It rises with each change of the SharedQuotas or of a namespace.
    revision: watch::Sender<u64>,
}

#[derive(Default)]
struct Contents {
    in_force: BTreeMap<String, Arc<SharedLimits>>,
    followed: Option<Followed>,
}

struct Followed {
    namespaces: View,
    _listener: AbortOnDropHandle<()>,
}

impl SharedTable {
    pub(in crate::quota) fn new(
        cache: &Cache,
        counter: Arc<Counter>,
        zones: Arc<Zones>,
        watchlist: Arc<Watchlist>,
    ) -> Self {
        Self {
            cache: cache.clone(),
            counter,
            zones,
            watchlist,
            contents: Mutex::default(),
            revision: watch::Sender::new(0),
        }
    }

    pub fn set(self: &Arc<Self>, all: impl IntoIterator<Item = Arc<SharedLimits>>) {
        let mut contents = self.contents.lock();
        let named = all.into_iter().map(|shared| (shared.name().into(), shared));
        contents.in_force = named.collect();
        if contents.in_force.is_empty() {
            contents.followed = None;
        } else if contents.followed.is_none() {
            let namespaces = self.cache.follow_resource(namespaces(), metadata());
            let listener = listen(Arc::downgrade(self), namespaces.clone());
            contents.followed = Some(Followed {
                namespaces,
                _listener: AbortOnDropHandle::new(tokio::spawn(listener)),
            });
        }
        drop(contents);
        self.note_change();
    }

    pub fn get(&self, name: &str) -> Option<Arc<SharedLimits>> {
        self.contents.lock().in_force.get(name).cloned()
    }

    pub(in crate::quota) fn revision(&self) -> u64 {
        *self.revision.borrow()
    }

    /// Yields after a change of the SharedQuotas or of a namespace.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        crate::ticks(&self.revision).boxed()
    }

    /// Yields when [`take_changed`](Self::take_changed) may have more.
    pub fn usage_changes(&self) -> BoxStream<'static, ()> {
        self.watchlist.changes()
    }

    /// The names of those whose usage has changed since the last call.
    pub fn take_changed(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for namespace in self.watchlist.take_changed() {
            let over = self.over(&namespace).into_iter();
            names.extend(over.map(|shared| shared.name().to_owned()));
        }
        names
    }

    /// The view of namespaces, which is a live one while nothing is in force.
    pub(in crate::quota) fn namespaces(&self) -> View {
        match &self.contents.lock().followed {
            Some(followed) => followed.namespaces.clone(),
            None => self.cache.live_resource(namespaces(), metadata()),
        }
    }

    /// A Namespace object, as the cache last saw it.
    pub fn cached_namespace(&self, name: &str) -> Option<Entry> {
        let contents = self.contents.lock();
        contents.followed.as_ref()?.namespaces.peek("", name)
    }

    pub async fn live_namespace(&self, name: &str) -> Result<Option<Entry>, cache::Error> {
        self.namespaces().live().read_one("", name).await
    }

    /// Those that select a namespace, as far as the cache knows it.
    pub fn over(&self, namespace: &str) -> Vec<Arc<SharedLimits>> {
        let Some(namespace) = self.cached_namespace(namespace) else {
            return Vec::new();
        };
        let contents = self.contents.lock();
        let all = contents.in_force.values();
        all.filter(|shared| shared.selects(&namespace))
            .cloned()
            .collect()
    }

    /// The Namespace objects that it selects.
    pub fn members(&self, shared: &SharedLimits) -> Result<Vec<Entry>, cache::Error> {
        let mut namespaces = self.namespaces().entries(&Query::all())?;
        namespaces.retain(|namespace| shared.selects(namespace));
        Ok(namespaces)
    }

    /// What the cache says that it uses, as far as the added evaluators have come.
    pub fn census_so_far(&self, shared: &SharedLimits) -> Result<SharedCensus, cache::Error> {
        let keys = shared.keys();
        let mut namespaces = BTreeMap::new();
        for member in self.members(shared)? {
            let census = self.counter.census_so_far(member.name(), keys.clone());
            namespaces.insert(member.name().into(), census);
        }
        let registry = self.counter.registry();
        Ok(SharedCensus::new(&registry, &keys, namespaces))
    }

    /// Counts a namespace from the server. A key is unknown if no zone lets its resources be read
    /// there, which goes by the Namespace object and so waits for no view.
    pub(in crate::quota) async fn live_census(
        &self,
        registry: &Registry,
        namespace: &Entry,
        keys: &[&str],
    ) -> Census {
        let is_outside = |resource: &ResourceName| {
            let reach = self.zones.reach().namespaces_for(resource);
            !reach.selects(namespace)
        };
        let mut readable = Vec::new();
        let mut outside = Vec::new();
        for key in keys {
            let evaluators = registry.for_key(key).into_iter();
            match evaluators.map(|one| one.resource()).find(is_outside) {
                Some(resource) => outside.push((key, resource)),
                None => readable.push(*key),
            }
        }
        let read = self
            .counter
            .live_read_by(registry.clone(), namespace.name());
        let mut census = read.census(&readable).await;
        for (key, resource) in outside {
            let cause = cache::Error::NotFollowed {
                resource,
                namespace: namespace.name().into(),
            };
            census.set_unknown(key, cause);
        }
        census
    }

    /// What a write uses of a SharedQuota's Kubernetes keys, before and after.
    ///
    /// A device claim is charged all of its devices. But those of one that `is_for_pod` have been
    /// charged with its pod.
    pub fn usages(
        &self,
        quota: &Limits,
        demand: &Demand,
        is_for_pod: bool,
    ) -> Result<(Usage, Usage), Unknown> {
        let (before, mut after) = demand.within(quota);
        let builtin = self.counter.registry().builtin;
        if demand.counts(CLAIM_COUNT) && !is_for_pod {
            for key in quota
                .hard
                .keys()
                .filter(|key| builtin.is_fed_by_claims(key))
            {
                let classes = self
                    .counter
                    .read_device_classes()
                    .map_err(Unknown::because)?;
                after.add(key, demand.share_of_claim(quota, key, &classes)?);
            }
        }
        Ok((before, after))
    }

    /// Has the keys counted in the namespaces that are selected now.
    fn note_change(&self) {
        let contents = self.contents.lock();
        let followed = contents.followed.iter();
        let namespaces = Vec::from_iter(followed.flat_map(|followed| followed.namespaces.held()));
        let mut keys = KeysByNamespace::new();
        for shared in contents.in_force.values() {
            let members = namespaces.iter().filter(|one| shared.selects(one));
            for name in members.map(Entry::name).chain([""]) {
                let named = keys.entry(name.into()).or_default();
                Arc::make_mut(named).extend(shared.limits.hard.keys().cloned());
            }
        }
        self.watchlist.set_shared(keys);
        drop(contents);
        self.revision.send_modify(|revision| *revision += 1);
    }
}

async fn listen(table: Weak<SharedTable>, namespaces: View) {
    let changes = stream::select(namespaces.changes().map(drop), namespaces.status_changes());
    let mut bursts = changes.ready_chunks(1024);
    loop {
        match table.upgrade() {
            Some(table) => table.note_change(),
            None => return,
        }
        tokio::time::sleep(SETTLE).await;
        if bursts.next().await.is_none() {
            return;
        }
    }
}

fn namespaces() -> ResourceName {
    ResourceName::new("", "namespaces")
}

fn metadata() -> Scope {
    Scope::all().mode(Mode::Metadata)
}
