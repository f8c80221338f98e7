//! Named selections that are applied and changed while running: FollowSets without the CRD.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Cache, Error, InvalidScope, Mode, Namespaces, Object, Query, Scope, Selection, State, Status,
    View,
};
use crate::connection::ResourceName;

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
    sets: Mutex<BTreeMap<String, Set>>,
}

#[derive(Debug, Default)]
struct Set {
    /// Each view with its scope, apart from the namespaces, which can change in place.
    views: Vec<(Scope, View)>,
    refused: Vec<(String, Status)>,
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
        let mut wanted: Vec<(ResourceName, Scope, Namespaces)> = Vec::new();
        for (resource, mut scope) in expanded.scopes {
            let namespaces = std::mem::replace(&mut scope.namespaces, Namespaces::none());
            match wanted
                .iter_mut()
                .find(|other| other.0 == resource && other.1 == scope)
            {
                Some((_, _, others)) => *others = others.clone().union(namespaces),
                None => wanted.push((resource, scope, namespaces)),
            }
        }
        let mut sets = self.sets.lock();
        let set = sets.entry(name.into()).or_default();
        let follow = |(resource, scope, namespaces): (ResourceName, Scope, Namespaces)| {
            let kept = set
                .views
                .iter()
                .find(|(old, view)| *old == scope && *view.resource() == resource);
            let view = kept.map_or_else(
                || self.cache.follow_resource(resource, scope.clone()),
                |kept| kept.1.clone(),
            );
            view.set_namespaces(namespaces);
            (scope, view)
        };
        *set = Set {
            views: wanted.into_iter().map(follow).collect(),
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
        let mut rows = BTreeMap::<&str, (Vec<Status>, Vec<&View>)>::new();
        for (_, view) in &set.views {
            let row = rows.entry(view.resource().as_str()).or_default();
            row.0.push(view.status());
            row.1.push(view);
        }
        set.refused
            .iter()
            .for_each(|(name, status)| rows.entry(name).or_default().0.push(status.clone()));
        let row = |(resource, (statuses, views)): (&str, (Vec<Status>, Vec<&View>))| {
            let Status { state, message } =
                statuses.into_iter().max_by_key(|status| status.state)?;
            Some(ResourceStatus {
                resource: resource.into(),
                state,
                objects: distinct(&views) as i64,
                message,
            })
        };
        rows.into_iter().filter_map(row).collect()
    }

    /// Every view of every selection, those that hold the most first.
    pub fn views(&self) -> Vec<View> {
        let sets = self.sets.lock();
        let mut views: Vec<View> = sets
            .values()
            .flat_map(|set| &set.views)
            .map(|(_, view)| view.clone())
            .collect();
        views.sort_by_cached_key(|view| std::cmp::Reverse(view.mode()));
        views
    }

    /// The view that holds the most of every `K` in a namespace, or in all of them. It starts no watch.
    ///
    /// # Errors
    /// When no selection follows that without a label or field selector.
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
        let is_enough = |view: &View| K::metadata_api() || view.mode() != Mode::Metadata;
        let best = self
            .views()
            .into_iter()
            .filter(fits)
            .min_by_key(|view| !is_enough(view));
        best.map(|view| view.cast()).ok_or(Error::NotFollowed {
            resource,
            namespace: namespace.unwrap_or_default().into(),
        })
    }
}

fn distinct(views: &[&View]) -> usize {
    if let [only] = views {
        return only.count();
    }
    let entries = views.iter().flat_map(|view| {
        view.accept_stale()
            .entries(&Query::all())
            .unwrap_or_default()
    });
    entries
        .map(|entry| entry.uid().to_owned())
        .collect::<HashSet<_>>()
        .len()
}
