//! What one reconcile declares.

use std::{collections::HashMap, fmt, sync::Arc};

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    cluster::{
        Applied, Child, ChildError, ChildState, Current, Keeper, Owner, Place, Readiness,
        StatusUpdate,
    },
    controller::reconcile::key::Key,
};

/// What the turns of one controller share.
pub(super) struct Family {
    pub keeper: Keeper,
    pub clashes: Arc<Clashes>,
}

/// The owners that want a name which is taken, so that a change of its holder wakes them. No other
/// lock is taken under its own.
#[derive(Default)]
pub(super) struct Clashes(Mutex<HashMap<Place, Vec<Key>>>);

impl Clashes {
    /// They stay noted until their next turn, during which the holder may change again.
    pub fn waiting_for(&self, place: &Place) -> Vec<Key> {
        self.0.lock().get(place).cloned().unwrap_or_default()
    }

    /// Replaces what was noted of this owner.
    pub fn set(&self, owner: &Key, taken: &[Place]) {
        let mut all = self.0.lock();
        all.retain(|_, owners| {
            owners.retain(|other| other != owner);
            !owners.is_empty()
        });
        for place in taken {
            all.entry(place.clone()).or_default().push(owner.clone());
        }
    }
}

/// One reconcile of one object, on which its children and its status are declared. Nothing is
/// written before the reconciler has returned, unless it calls [`apply_children`](Self::apply_children).
/// See [`Declaring`](super::Declaring) for an example.
#[derive(Clone)]
pub struct Turn(pub(super) Arc<Inner>);

/// `declared` is never held across an `await`, and is taken after `current`.
pub(super) struct Inner {
    pub family: Arc<Family>,
    pub owner: Owner,
    pub current: tokio::sync::Mutex<Current>,
    pub declared: Mutex<Declared>,
}

#[derive(Default)]
pub(super) struct Declared {
    children: Vec<Child>,
    keeps_children: bool,
    pub status: StatusUpdate,
    /// The worst that the reconciler has said.
    readiness: Option<Readiness>,
}

impl Declared {
    /// The worst of what the reconciler has said and `of_children`, with the answer for `Ready`.
    pub fn conclude(&self, of_children: Readiness) -> (Readiness, Option<bool>) {
        let own = self.readiness.clone();
        let worst = own.filter(|own| own.standing >= of_children.standing);
        let worst = worst.unwrap_or(of_children);
        let is_ready = worst.is_ready();
        // It may have set that condition itself.
        let Some(ready) = self.status.declared("Ready").filter(|_| is_ready) else {
            return (worst, Some(is_ready));
        };
        let waiting = Readiness::reconciling(&ready.reason, &ready.message);
        match &*ready.status {
            "True" => (Readiness::ready(&ready.reason, &ready.message), Some(true)),
            "False" => (waiting, Some(false)),
            _ => (waiting, None),
        }
    }
}

impl Turn {
    /// The object should have this child: a [`Child`], or anything that one can be made of.
    pub fn child(&self, child: impl Into<Child>) {
        let child = child.into();
        self.0.declared.lock().children.push(child);
    }

    /// Deletes no child in this turn. It is for a reconciler that returns early with success, as
    /// for an object that is paused. A turn that fails deletes none anyway.
    pub fn keep_children(&self) {
        self.0.declared.lock().keeps_children = true;
    }

    /// Applies the children that have been declared so far, and tells how each is doing. A later
    /// `get` shows them. It is for a reconciler that goes on from the result.
    ///
    /// # Errors
    /// When one of them cannot be applied.
    pub async fn apply_children(&self) -> Result<Vec<ChildState>, ChildError> {
        Ok(self.apply().await?.states)
    }

    /// Sets the status's own fields; see [`StatusUpdate::set`].
    ///
    /// # Errors
    /// When `status` does not serialize as a map.
    pub fn status<S: Serialize + DeserializeOwned>(&self, status: &S) -> serde_json::Result<()> {
        self.0.declared.lock().status.set(status)
    }

    /// Sets one field of the status. `None` removes it.
    pub fn status_field(&self, name: &str, value: impl Into<Value>) {
        let value = value.into();
        self.0.declared.lock().status.set_field(name, value);
    }

    /// Sets a condition to `true`, `false`, or with `None` to `Unknown`. One that a turn does not
    /// mention stays as it is.
    pub fn condition(
        &self,
        kind: &str,
        holds: impl Into<Option<bool>>,
        reason: &str,
        message: &str,
    ) {
        let holds = holds.into();
        let status = &mut self.0.declared.lock().status;
        status.condition(kind, holds, reason, message);
    }

    /// Takes a condition out of the status.
    pub fn remove_condition(&self, kind: &str) {
        self.0.declared.lock().status.remove_condition(kind);
    }

    /// Says how the object is doing beside its children. `Ready` shows the worst of all.
    pub fn readiness(&self, readiness: Readiness) {
        let worst = &mut self.0.declared.lock().readiness;
        if worst
            .as_ref()
            .is_none_or(|worst| readiness.standing > worst.standing)
        {
            *worst = Some(readiness);
        }
    }

    /// Applies the children, and deletes those that are no longer declared.
    pub(super) async fn settle_children(&self) -> Result<Vec<ChildState>, ChildError> {
        let Inner { family, owner, .. } = &*self.0;
        let applied = self.apply().await?;
        let keeps_children = self.0.declared.lock().keeps_children;
        if let Some(declared) = &applied.complete
            && !keeps_children
        {
            let current = self.0.current.lock().await;
            family.keeper.prune(owner, &current, declared).await?;
        }
        Ok(applied.states)
    }

    async fn apply(&self) -> Result<Applied, ChildError> {
        let Inner { family, owner, .. } = &*self.0;
        let mut current = self.0.current.lock().await;
        let children = self.0.declared.lock().children.clone();
        let mut applied = family.keeper.apply(owner, &mut current, &children).await?;
        family.clashes.set(&Key::from(&owner.entry), &applied.taken);
        applied.error.take().map_or(Ok(applied), Err)
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Turn").field(&self.0.owner.entry).finish()
    }
}
