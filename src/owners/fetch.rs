//! Owners that are read one by one: those of kinds that cannot be watched, and those that a watch
//! has not shown, to tell "late" from "gone".

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api,
    api::{DynamicObject, ListParams, PartialObjectMeta},
};
use tokio::time::Instant;

use super::{
    answer::{ObjectId, State},
    retention::{Purpose, Retention},
    walk::Link,
};
use crate::{
    cache::{FieldSelector, OwnerRef},
    connection::{Served, is_object_name},
};

const MAX_REMEMBERED: usize = 10_000;
const MAX_NAME_BYTES: usize = 1024;
const MAX_UID_BYTES: usize = 128;
/// Without a watch, only another get shows a change.
const REFRESH: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);
/// An owner usually arrives a moment after its dependent, which is not worth a request.
const WAIT_FOR_WATCH: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);

type Owners = Api<PartialObjectMeta<DynamicObject>>;

/// An owner to read.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Wanted {
    pub id: ObjectId,
    /// Whether its kind is watched, so that a list is sure to be allowed.
    pub watched: bool,
}

/// The next read to make.
pub(super) struct Due {
    pub at: Instant,
    pub wanted: Wanted,
    pub served: Arc<Served>,
}

/// What a walk finds among the owners that are read one by one.
pub(super) struct Lookup {
    pub link: Link,
    /// Whether this walk has put it on the list to read.
    pub is_new: bool,
}

struct Known {
    served: Arc<Served>,
    link: Link,
    /// `None` if it is never read again.
    due: Option<Instant>,
    retention: Retention,
}

/// What is known of at most [`MAX_REMEMBERED`] owners, and when each is read next.
///
/// This is no cache from a library, as it is a schedule too, and as a full one has to refuse
/// newcomers: if it evicted, a tenant with many references could cause gets without end.
#[derive(Default)]
pub(super) struct Fetched(HashMap<Wanted, Known>);

impl Fetched {
    pub fn look(&mut self, wanted: Wanted, served: Arc<Served>, purpose: Purpose) -> Lookup {
        let settled = |link| Lookup {
            link,
            is_new: false,
        };
        if !could_exist(&wanted.id) {
            return settled(Link::unread(wanted.id, State::MissingOwner));
        }
        if let Some(known) = self.0.get_mut(&wanted) {
            known.retention.renew(purpose);
            return settled(known.link.clone());
        }
        let link = Link::unread(wanted.id.clone(), State::Pending);
        if self.is_full() {
            return settled(link);
        }
        let delay = if wanted.watched {
            WAIT_FOR_WATCH
        } else {
            Duration::ZERO
        };
        let known = Known {
            served,
            link: link.clone(),
            due: Some(Instant::now() + delay),
            retention: Retention::new(purpose),
        };
        self.0.insert(wanted, known);
        Lookup { link, is_new: true }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_REMEMBERED
    }

    pub fn next(&self) -> Option<Due> {
        let scheduled = self.0.iter().filter(|(_, known)| known.due.is_some());
        let (wanted, known) = scheduled.min_by_key(|(_, known)| known.due)?;
        Some(Due {
            at: known.due?,
            wanted: wanted.clone(),
            served: known.served.clone(),
        })
    }

    /// Notes the result of [`read`]. If that is news, it returns what was known before.
    pub fn record(&mut self, wanted: &Wanted, link: Option<Link>) -> Option<Link> {
        let known = self.0.get_mut(wanted)?;
        let Some(link) = link else {
            known.due = Some(Instant::now() + RETRY);
            return None;
        };
        known.due = match link.state {
            // A UID does not come back, and if a restore brings it back the watch shows it.
            State::MissingOwner if wanted.watched => None,
            _ => Some(Instant::now() + REFRESH),
        };
        // An owner that exists is pending until its watch shows it.
        let awaits_watch = wanted.watched && link.state == State::Resolved;
        if awaits_watch || link == known.link {
            return None;
        }
        Some(std::mem::replace(&mut known.link, link))
    }

    pub fn forget(&mut self, wanted: &Wanted) {
        self.0.remove(wanted);
    }

    pub fn begin_sweep(&mut self) {
        for known in self.0.values_mut() {
            known.retention.begin_sweep();
        }
    }

    /// Lets go of the owners whose time is over. Returns when that of the next one is.
    pub fn release(&mut self) -> Option<Instant> {
        self.0.retain(|_, known| !known.retention.is_over());
        self.0
            .values()
            .filter_map(|known| known.retention.end())
            .min()
    }
}

fn could_exist(id: &ObjectId) -> bool {
    is_object_name(&id.name) && id.name.len() <= MAX_NAME_BYTES && id.uid.len() <= MAX_UID_BYTES
}

/// `None` when the server gave no answer.
pub(super) async fn read(client: kube::Client, wanted: &Wanted, served: &Served) -> Option<Link> {
    let api = if served.namespaced {
        Api::namespaced_with(client, &wanted.id.namespace, &served.api_resource())
    } else {
        Api::all_with(client, &served.api_resource())
    };
    tokio::time::timeout(TIMEOUT, read_from(&api, wanted, served))
        .await
        .ok()?
}

async fn read_from(api: &Owners, wanted: &Wanted, served: &Served) -> Option<Link> {
    let id = &wanted.id;
    let found = if wanted.watched {
        let by_name = ListParams::default().fields(&FieldSelector::name(&id.name).to_string());
        api.list(&by_name).await.map(|list| list.into_iter().next())
    } else {
        api.get_opt(&id.name).await
    };
    match found {
        Ok(Some(object)) if object.metadata.uid.as_ref() == Some(&id.uid) => {
            let references = object.metadata.owner_references.into_iter().flatten();
            Some(Link {
                id: id.clone(),
                state: State::Resolved,
                scalable: served.scalable,
                owners: references.map(owner_ref).collect(),
            })
        }
        Ok(_) => Some(Link::unread(id.clone(), State::MissingOwner)),
        Err(kube::Error::Api(status)) if status.code == StatusCode::FORBIDDEN => {
            if served.scalable {
                Some(read_scale(api, id).await)
            } else {
                Some(Link::unread(id.clone(), State::Forbidden))
            }
        }
        Err(_) => None,
    }
}

/// A scale reply has no owner references: it shows a workload, but not the end of a chain.
async fn read_scale(api: &Owners, id: &ObjectId) -> Link {
    let unread = |state| Link::unread(id.clone(), state);
    match api.get_scale(&id.name).await {
        Ok(scale) if scale.metadata.uid.as_ref() == Some(&id.uid) => Link {
            scalable: true,
            ..unread(State::Forbidden)
        },
        Ok(_) => unread(State::MissingOwner),
        Err(kube::Error::Api(status)) if status.code == StatusCode::NOT_FOUND => {
            unread(State::MissingOwner)
        }
        Err(_) => unread(State::Forbidden),
    }
}

fn owner_ref(reference: OwnerReference) -> OwnerRef {
    OwnerRef {
        api_version: reference.api_version,
        kind: reference.kind,
        name: reference.name,
        uid: reference.uid,
        controller: reference.controller == Some(true),
    }
}
