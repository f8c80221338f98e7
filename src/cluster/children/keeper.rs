//! Brings all children of one owner into line with what was declared.

use std::{
    collections::{BTreeSet, HashSet},
    sync::{Arc, LazyLock},
};

use serde_json::Value;

use super::{
    child::{Child, ChildState},
    claim::{Claim, Known},
    error::{ChildError, description},
    fields::{is_applied_by, is_in_place},
    manifest::{Manifest, Owner, describe},
    marks::{OWNER_UID, is_declared_by},
};
use crate::{
    cache::{self, Entry, Index, Query, State, View},
    cluster::{
        Readiness,
        json::{group_and_kind, items},
        target::{Current, Part, Target, Updated},
    },
    connection::writes::Journal,
};

static BY_DISTANT_OWNER: LazyLock<Index> =
    LazyLock::new(|| Index::of_metadata(|child| child.label(OWNER_UID).map(String::from)));

/// Names an object by the place of its view among the keeper's, its namespace and its name.
pub(crate) type Place = (usize, String, String);

/// The children that one field manager keeps, of any number of owners. It remembers nothing: all
/// that it needs is on the objects, so a restart changes no decision.
pub(crate) struct Keeper {
    manager: String,
    /// One for each kind and cluster. They refuse to be read while they are stale.
    views: Vec<View>,
}

/// A child that has been checked and given its place.
struct Placed<'a> {
    child: &'a Child,
    view: usize,
    manifest: Manifest,
}

/// What an apply came to.
#[derive(Default)]
pub(crate) struct Applied {
    /// Of each child that has not failed.
    pub states: Vec<ChildState>,
    /// The first failure. The other children of its stage have still been applied.
    pub error: Option<ChildError>,
    /// The names that are somebody else's.
    pub taken: Vec<Place>,
    /// Every declared child, unless some have failed or still wait for a lower stage.
    pub complete: Option<HashSet<Place>>,
}

impl Placed<'_> {
    fn place(&self) -> Place {
        let Manifest {
            namespace, name, ..
        } = &self.manifest;
        (self.view, namespace.clone(), name.clone())
    }

    fn state(&self, readiness: Readiness) -> ChildState {
        ChildState {
            kind: self.manifest.served.kind.clone(),
            namespace: self.manifest.namespace.clone(),
            name: self.manifest.name.clone(),
            readiness,
        }
    }
}

impl Keeper {
    pub fn new(manager: &str) -> Self {
        Self {
            manager: manager.into(),
            views: Vec::new(),
        }
    }

    /// Returns the view's place.
    pub fn add_view(&mut self, view: &View) -> usize {
        view.fetch_managed_fields();
        self.views.push(view.refuse_stale());
        self.views.len() - 1
    }

    /// Holds an owner until its distant children are gone. Each field manager has its own.
    pub fn finalizer(&self) -> String {
        let letters = self.manager.chars().map(|letter| match letter {
            'a'..='z' | 'A'..='Z' | '0'..='9' => letter,
            _ => '-',
        });
        let name = String::from_iter(letters.take(48));
        format!("watchkeeper.dev/{}-children", name.trim_start_matches('-'))
    }

    /// Applies the children stage by stage, as far as each stage is ready.
    pub async fn apply(
        &self,
        owner: &Owner,
        current: &mut Current,
        children: &[Child],
    ) -> Result<Applied, ChildError> {
        let placed = self.place_all(owner, children)?;
        let mut applied = Applied::default();
        if let Some(distant) = placed.iter().find(|child| child.manifest.is_distant) {
            // First, so that no child can outlive its owner unnoticed.
            let added = current.add_finalizer(&self.finalizer()).await;
            let failed = |error| {
                let what = format!("the finalizer for {}", distant.manifest.describe());
                ChildError::request(&what, error)
            };
            if added.map_err(failed)? == Updated::Gone {
                return Ok(applied);
            }
        }
        let mut has_waiting = false;
        for stage in BTreeSet::from_iter(children.iter().map(|child| child.stage)) {
            let is_ready = |state: &ChildState| state.readiness.is_ready();
            has_waiting |= applied.error.is_some() || !applied.states.iter().all(is_ready);
            for child in placed.iter().filter(|placed| placed.child.stage == stage) {
                if has_waiting {
                    let waiting = Readiness::reconciling("Waiting", "a lower stage is not ready");
                    applied.states.push(child.state(waiting));
                    continue;
                }
                match self.apply_one(owner, current, child).await {
                    Ok(readiness) => applied.states.push(child.state(readiness)),
                    Err(error) => {
                        if matches!(error, ChildError::NameTaken { .. }) {
                            applied.taken.push(child.place());
                        }
                        applied.error.get_or_insert(error);
                    }
                }
            }
        }
        if !has_waiting && applied.error.is_none() {
            applied.complete = Some(placed.iter().map(Placed::place).collect());
        }
        Ok(applied)
    }

    fn place_all<'a>(
        &self,
        owner: &Owner,
        children: &'a [Child],
    ) -> Result<Vec<Placed<'a>>, ChildError> {
        let mut places = HashSet::new();
        let mut all = Vec::new();
        for child in children {
            let placed = self.place(owner, child)?;
            if !places.insert(placed.place()) {
                return Err(ChildError::Invalid {
                    child: placed.manifest.describe(),
                    problem: "it is declared twice",
                });
            }
            all.push(placed);
        }
        Ok(all)
    }

    /// Finds the first view that would show a child.
    fn place<'a>(&self, owner: &Owner, child: &'a Child) -> Result<Placed<'a>, ChildError> {
        let object = child.object.as_ref();
        let object = object.map_err(|error| ChildError::Encode(Arc::clone(error)))?;
        let mut is_sharded_off = false;
        for (number, view) in self.views.iter().enumerate() {
            let Some(served) = view.served() else {
                continue;
            };
            if view.cache().server() != child.server.unwrap_or(owner.server)
                || (served.name.group(), &*served.kind) != group_and_kind(object)
            {
                continue;
            }
            let manifest = Manifest::new(child, &served, owner)?;
            let (labels, _) = view.selectors();
            let is_selected =
                labels.matches(|key| manifest.json["metadata"]["labels"][key].as_str());
            // It fails also while both namespaces happen to be in this replica's shards.
            if is_selected && view.is_sharded() && manifest.namespace != owner.entry.namespace() {
                is_sharded_off = true;
                continue;
            }
            if is_selected && view.status_in(&manifest.namespace).is_some() {
                let view = number;
                return Ok(Placed {
                    child,
                    view,
                    manifest,
                });
            }
        }
        let child = describe(child);
        if is_sharded_off {
            return Err(ChildError::OtherShard { child });
        }
        Err(ChildError::NotFollowed { child })
    }

    async fn apply_one(
        &self,
        owner: &Owner,
        current: &mut Current,
        placed: &Placed<'_>,
    ) -> Result<Readiness, ChildError> {
        let Placed {
            child, manifest, ..
        } = placed;
        let view = &self.views[placed.view];
        let client = view.cache().connection().client();
        let collection = manifest.served.path(&manifest.namespace);
        let claim = Claim {
            target: Target::new(client, &self.manager, &collection, &manifest.name),
            child: &manifest.describe(),
            owner_uid: owner.entry.uid(),
            adopts: child.adopts,
        };
        let failed = |error| ChildError::request(claim.child, error);
        let has_body = view.holds_bodies();
        let is_secret = manifest.served.name.is_secrets();
        let stored = match view.read_one(&manifest.namespace, &manifest.name).await? {
            None => None,
            // Its digest leaves its data out, so that has to be compared.
            Some(_) if is_secret && !has_body => {
                claim.target.read(Part::Whole).await.map_err(failed)?
            }
            Some(entry) => Some(entry.to_value()?),
        };
        let stored = match stored {
            None => claim.apply(manifest.json.clone(), Known::Absent).await?,
            Some(stored) => {
                claim.judge(&stored["metadata"])?;
                if !self.differs(manifest, &stored, has_body) {
                    stored
                } else if !manifest.is_distant
                    && is_orphaned(&stored, current).await.map_err(failed)?
                {
                    return Ok(Readiness::reconciling(
                        "Terminating",
                        "its owner is being deleted",
                    ));
                } else {
                    claim
                        .apply(manifest.json.clone(), Known::Object(stored))
                        .await?
                }
            }
        };
        Ok(match &child.is_ready {
            _ if !stored["metadata"]["deletionTimestamp"].is_null() => Readiness::of(&stored),
            _ if !has_body => Readiness::ready("Exists", ""),
            None => Readiness::of(&stored),
            Some(is_ready) if is_ready(&stored) => Readiness::ready("Current", ""),
            Some(_) => Readiness::reconciling("InProgress", "it is not ready yet"),
        })
    }

    /// Deletes the owner's children that are not among `declared`. It deletes none unless every
    /// view can be read.
    pub async fn prune(
        &self,
        owner: &Owner,
        current: &Current,
        declared: &HashSet<Place>,
    ) -> Result<(), ChildError> {
        let has_distant = current.has_finalizer(&self.finalizer());
        let mut doomed = Vec::new();
        for view in self.served_views() {
            let mut found = self.near_children(view, owner).await?;
            if has_distant {
                let place = match view.is_sharded() {
                    true => Query::namespace(owner.entry.namespace()),
                    false => Query::all(),
                };
                let distant = place.index(&BY_DISTANT_OWNER, owner.entry.uid());
                found.extend(read_cached(view, &distant).await?);
            }
            for entry in found {
                if !self.is_declared(view, &entry, declared) && self.has_declared(owner, &entry)? {
                    doomed.push((view, entry));
                }
            }
        }
        self.delete_all(&doomed).await
    }

    /// Deletes the distant children of an owner that is being deleted, and says whether all are gone.
    /// That is asked of the server, as a child that the cache does not show yet would stay for ever.
    pub async fn delete_distant(&self, owner: &Owner) -> Result<bool, ChildError> {
        let selector = format!("{OWNER_UID}={}", owner.entry.uid()).parse();
        let Ok(selector) = selector else {
            // No child can have been given that label.
            return Ok(true);
        };
        let query = Query::all().labels(selector);
        let mut doomed = Vec::new();
        for view in self.served_views() {
            for entry in view.live().read(&query).await? {
                if self.has_declared(owner, &entry)? {
                    doomed.push((view, entry));
                }
            }
        }
        self.delete_all(&doomed).await?;
        Ok(doomed.is_empty())
    }

    /// A resource that is not served has no objects.
    fn served_views(&self) -> impl Iterator<Item = &View> {
        let views = self.views.iter();
        views.filter(|view| view.status().state != State::NotFound)
    }

    /// The objects of one view that have the owner as their controller.
    async fn near_children(&self, view: &View, owner: &Owner) -> Result<Vec<Entry>, ChildError> {
        if view.cache().server() != owner.server {
            return Ok(Vec::new());
        }
        let uid = owner.entry.uid();
        let query = match owner.entry.namespace() {
            "" => Query::all(),
            namespace => Query::namespace(namespace),
        };
        let mut entries = match read_cached(view, &query.owned_by(uid)).await {
            Err(cache::Error::NotFollowed { .. }) => Vec::new(),
            entries => entries?,
        };
        entries.retain(|entry| entry.controller().is_some_and(|owner| owner.uid == uid));
        Ok(entries)
    }

    /// Two views of one resource may both show a child, which was declared in only the first.
    fn is_declared(&self, view: &View, entry: &Entry, declared: &HashSet<Place>) -> bool {
        self.views.iter().enumerate().any(|(number, other)| {
            other.resource() == view.resource()
                && other.cache().server() == view.cache().server()
                && declared.contains(&(number, entry.namespace().into(), entry.name().into()))
        })
    }

    /// Whether an object that is the owner's has to be applied.
    fn differs(&self, manifest: &Manifest, stored: &Value, has_body: bool) -> bool {
        // One that is being deleted is made again once it is gone.
        if !stored["metadata"]["deletionTimestamp"].is_null() {
            return false;
        }
        let mut data = manifest.json["data"].as_object().into_iter().flatten();
        if manifest.served.name.is_secrets()
            && data.any(|(key, value)| stored["data"][key] != *value)
        {
            return true;
        }
        let is_comparable = has_body && stored["apiVersion"] == manifest.json["apiVersion"];
        !is_in_place(&manifest.json, stored, is_comparable, &self.manager)
    }

    /// What was made for the same owner in another way, or has another controller by now, is not
    /// ours to delete.
    fn has_declared(&self, owner: &Owner, entry: &Entry) -> Result<bool, ChildError> {
        let uid = owner.entry.uid();
        let stored = entry.to_value()?;
        Ok(entry
            .controller()
            .is_none_or(|controller| controller.uid == uid)
            && is_declared_by(&stored["metadata"], uid)
            && is_applied_by(&stored, &self.manager))
    }

    /// One that fails does not keep the others from being deleted.
    async fn delete_all(&self, doomed: &[(&View, Entry)]) -> Result<(), ChildError> {
        let mut outcome = Ok(());
        for (view, entry) in doomed.iter().filter(|(_, entry)| !entry.is_deleting()) {
            let target = Target::of(view.cache().connection().client(), &self.manager, entry);
            if let Err(error) = target.delete_unchanged(entry).await {
                let child = description(&entry.served().kind, entry.namespace(), entry.name());
                outcome = outcome.and(Err(ChildError::request(&child, error)));
            }
        }
        outcome
    }
}

/// Reads without waiting for this turn's writes, which were all to children that are declared.
async fn read_cached(view: &View, query: &Query) -> Result<Vec<Entry>, cache::Error> {
    Journal::default().recording(view.read(query)).await
}

/// Whether the garbage collector has taken a child's reference away, as its owner is deleted without
/// its dependents. The cache may not show that yet, and a new reference would have the child deleted.
async fn is_orphaned(child: &Value, owner: &mut Current) -> kube::Result<bool> {
    let mut references = items(&child["metadata"]["ownerReferences"]).iter();
    if references.any(|reference| reference["controller"] == true) {
        return Ok(false);
    }
    let exists = owner.refresh(Part::Whole).await?;
    Ok(!exists || !owner.object["metadata"]["deletionTimestamp"].is_null())
}
