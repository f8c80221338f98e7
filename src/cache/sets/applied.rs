//! Named selections that are applied and changed while running: FollowSets without the CRD.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Selection;
use crate::{
    cache::{
        Cache, Error, InvalidScope, Mode, Namespaces, Object, Query, Scope, State, Status, View,
    },
    connection::ResourceName,
};

/// Selections by name, each holding the views that it asks for. Overlapping ones share watches.
///
/// ```no_run
/// use watchkeeper::{cache::{Cache, Preset, Query, Selection, Sets}, k8s_openapi::api::core::v1::Pod};
///
/// # async fn demo(cache: Cache) -> Result<(), Box<dyn std::error::Error>> {
/// let mut selection = Selection::default();
/// selection.presets = vec![Preset::Workloads];
/// let sets = Sets::new(&cache);
/// sets.apply("workloads", &selection)?;
/// cache.synced(std::time::Duration::from_secs(30)).await?;
/// let pods = sets.view::<Pod>(Some("shop"))?.list(&Query::namespace("shop")).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Sets {
    cache: Cache,
    /// Held while a set's views are made or changed, so it comes before every lock of the cache.
    sets: Mutex<BTreeMap<String, Set>>,
}

#[derive(Debug, Default)]
struct Set {
    /// No two have the same resource and the same scope.
    members: Vec<Member>,
    refused: Vec<(String, Status)>,
}

#[derive(Debug)]
struct Member {
    /// With no namespaces: those can change without another view.
    scope: Scope,
    view: View,
}

/// What one [`Member`] is to follow.
struct Wanted {
    resource: ResourceName,
    scope: Scope,
    namespaces: Namespaces,
}

/// Joins the scopes of a resource that differ only in their namespaces.
fn merge(scopes: Vec<(ResourceName, Scope)>) -> Vec<Wanted> {
    let mut all: Vec<Wanted> = Vec::new();
    for (resource, mut scope) in scopes {
        let namespaces = std::mem::replace(&mut scope.namespaces, Namespaces::none());
        match all
            .iter_mut()
            .find(|other| other.resource == resource && other.scope == scope)
        {
            Some(other) => other.namespaces = other.namespaces.clone().union(namespaces),
            None => all.push(Wanted {
                resource,
                scope,
                namespaces,
            }),
        }
    }
    all
}

/// How one resource of a set is doing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ResourceStatus {
    /// The canonical name of the resource.
    pub resource: String,
    /// Syncing, Synced, Stale, Forbidden, NotFound, Invalid or Uncached.
    #[schemars(with = "String")]
    pub state: State,
    /// How many objects are cached for this set.
    pub objects: i64,
    /// The cause of a state other than Synced and Uncached.
    pub message: String,
}

impl From<&View> for ResourceStatus {
    fn from(view: &View) -> Self {
        let Status { state, message } = view.status();
        Self {
            resource: view.resource().to_string(),
            state,
            objects: view.count() as i64,
            message,
        }
    }
}

impl Sets {
    /// No selections yet.
    pub fn new(cache: &Cache) -> Self {
        Self {
            cache: cache.clone(),
            sets: Mutex::default(),
        }
    }

    /// Adds or changes a selection. What it followed before and still follows is not listed again.
    ///
    /// # Errors
    /// As for [`Selection::expand`]. What the name followed before then stays as it is.
    pub fn apply(&self, name: &str, selection: &Selection) -> Result<(), InvalidScope> {
        let expanded = selection.expand()?;
        let mut sets = self.sets.lock();
        let set = sets.entry(name.into()).or_default();
        let mut members = Vec::new();
        for Wanted {
            resource,
            scope,
            namespaces,
        } in merge(expanded.scopes)
        {
            let is_same =
                |member: &&Member| member.scope == scope && *member.view.resource() == resource;
            let view = match set.members.iter().find(is_same) {
                Some(member) => member.view.clone(),
                None => self.cache.follow_resource(resource, scope.clone()),
            };
            view.set_namespaces(namespaces);
            members.push(Member { scope, view });
        }
        // The old views go only now, so that a watch which the new ones share stays open.
        *set = Set {
            members,
            refused: expanded.refused,
        };
        Ok(())
    }

    /// Drops a selection, and with it the watches that nobody else needs.
    pub fn remove(&self, name: &str) {
        self.sets.lock().remove(name);
    }

    /// One row for each resource of a selection, by name. An unknown selection has none.
    pub fn status(&self, name: &str) -> Vec<ResourceStatus> {
        let sets = self.sets.lock();
        let Some(set) = sets.get(name) else {
            return Vec::new();
        };
        let mut rows = BTreeMap::<&str, Row<'_>>::new();
        for Member { view, .. } in &set.members {
            let row = rows.entry(view.resource().as_str()).or_default();
            row.statuses.push(view.status());
            row.views.push(view);
        }
        for (name, status) in &set.refused {
            rows.entry(name).or_default().statuses.push(status.clone());
        }
        rows.into_iter()
            .filter_map(|(resource, row)| row.summary(resource))
            .collect()
    }

    /// Every view of every selection, those that hold the most first.
    pub fn views(&self) -> Vec<View> {
        let sets = self.sets.lock();
        let mut views: Vec<View> = sets
            .values()
            .flat_map(|set| &set.members)
            .map(|member| member.view.clone())
            .collect();
        views.sort_by_cached_key(|view| std::cmp::Reverse(view.mode()));
        views
    }

    /// The view that holds the most of every `K` in a namespace, or in all of them. It starts no watch.
    ///
    /// A selection follows whichever version is served. If that is not known yet or changes later,
    /// the view's reads fail while it is not `K`'s. Metadata is read from any version.
    ///
    /// # Errors
    /// When no selection follows that without a label or field selector, and in `K`'s version.
    pub fn view<K: Object<DynamicType = ()>>(
        &self,
        namespace: Option<&str>,
    ) -> Result<View<K>, Error> {
        let resource = ResourceName::of::<K>();
        let fits = |view: &View| {
            let covers = namespace.map_or_else(
                || view.follows_everywhere(),
                |name| view.status_in(name).is_some(),
            );
            *view.resource() == resource && !view.is_narrowed() && covers
        };
        let as_k = |view: View| {
            if K::metadata_api() {
                view.cast()
            } else {
                view.cast().only_in_version(&K::version(&()))
            }
        };
        let shortfall = |view: &View<K>| {
            let lacks_body = !K::metadata_api() && view.mode() == Mode::Metadata;
            (view.require_served_version().is_err(), lacks_body)
        };
        let candidates = self.views().into_iter().filter(fits).map(as_k);
        let best = candidates.min_by_key(shortfall).ok_or(Error::NotFollowed {
            resource,
            namespace: namespace.unwrap_or_default().into(),
        })?;
        best.require_served_version()?;
        Ok(best)
    }
}

/// Everything that a set has for one resource.
#[derive(Default)]
struct Row<'a> {
    statuses: Vec<Status>,
    views: Vec<&'a View>,
}

impl Row<'_> {
    fn summary(self, resource: &str) -> Option<ResourceStatus> {
        let objects = self.distinct_objects() as i64;
        let Status { state, message } = self
            .statuses
            .into_iter()
            .max_by_key(|status| status.state)?;
        Some(ResourceStatus {
            resource: resource.into(),
            state,
            objects,
            message,
        })
    }

    /// A view that cannot be read adds none, and the row's state says so.
    fn distinct_objects(&self) -> usize {
        if let [only] = self.views[..] {
            return only.count();
        }
        let mut uids = HashSet::new();
        for view in &self.views {
            if let Ok(entries) = view.accept_stale().entries(&Query::all()) {
                uids.extend(entries.iter().map(|entry| entry.uid().to_owned()));
            }
        }
        uids.len()
    }
}
