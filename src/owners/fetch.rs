//! Owners that are read one by one: those of kinds that cannot be watched, and those that a watch
//! has not shown, to tell "late" from "gone".

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::{
    Api,
    api::{DynamicObject, ListParams, PartialObjectMeta},
};
use tokio::time::Instant;

use super::{ObjectId, State, walk::Link};
use crate::{
    cache::{FieldSelector, OwnerRef},
    connection::Served,
};

const MAX_REMEMBERED: usize = 10_000;
const REFRESH: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);
/// An owner usually arrives a moment after its dependent, which is not worth a request.
const WAIT_FOR_WATCH: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);

/// An owner to read.
#[derive(Clone)]
pub(super) struct Wanted {
    pub id: ObjectId,
    pub served: Arc<Served>,
    /// Whether its kind is watched, so that a list is sure to be allowed.
    pub watched: bool,
}

struct Known {
    wanted: Wanted,
    link: Link,
    due: Option<Instant>,
    used: Instant,
}

#[derive(Default)]
pub(super) struct Fetched(HashMap<ObjectId, Known>);

impl Fetched {
    /// What is known of an owner, and whether this call has put it on the list to read.
    pub fn look(&mut self, wanted: Wanted) -> (Link, bool) {
        let (ObjectId { name, uid, .. }, now) = (&wanted.id, Instant::now());
        if !crate::connection::is_object_name(name) || name.len() > 1024 || uid.len() > 128 {
            return (Link::unread(wanted.id, State::MissingOwner), false);
        }
        if let Some(known) = self
            .0
            .get_mut(&wanted.id)
            .filter(|known| known.wanted.watched == wanted.watched)
        {
            known.used = now;
            return (known.link.clone(), false);
        }
        let (link, has_room) = (
            Link::unread(wanted.id.clone(), State::Pending),
            self.0.len() < MAX_REMEMBERED,
        );
        if has_room {
            let due = Some(if wanted.watched {
                now + WAIT_FOR_WATCH
            } else {
                now
            });
            self.0.insert(
                wanted.id.clone(),
                Known {
                    wanted,
                    link: link.clone(),
                    due,
                    used: now,
                },
            );
        }
        (link, has_room)
    }

    /// The owner to read next, and when.
    pub fn next(&self) -> Option<(Instant, Wanted)> {
        let (due, known) = self
            .0
            .values()
            .filter_map(|known| Some((known.due?, known)))
            .min_by_key(|(due, _)| *due)?;
        Some((due, known.wanted.clone()))
    }

    /// Notes the result of [`read`].
    pub fn record(&mut self, id: &ObjectId, link: Option<Link>) {
        let Some(known) = self.0.get_mut(id) else {
            return;
        };
        known.due = match &link {
            None => Some(Instant::now() + RETRY),
            // A UID does not come back, and if a restore brings it back the watch shows it.
            Some(link) if link.state == State::MissingOwner && known.wanted.watched => None,
            Some(_) => Some(Instant::now() + REFRESH),
        };
        // An owner that exists is pending until its watch shows it.
        if let Some(link) =
            link.filter(|link| !known.wanted.watched || link.state != State::Resolved)
        {
            known.link = link;
        }
    }

    pub fn forget(&mut self, id: &ObjectId) {
        self.0.remove(id);
    }

    pub fn release(&mut self, idle: Duration) {
        self.0.retain(|_, known| known.used.elapsed() < idle);
    }
}

/// `None` when the server gave no answer.
pub(super) async fn read(client: kube::Client, wanted: &Wanted) -> Option<Link> {
    let Wanted {
        id,
        served,
        watched,
    } = wanted;
    let api: Api<PartialObjectMeta<DynamicObject>> = match served.namespaced {
        true => Api::namespaced_with(client, &id.namespace, &served.api_resource()),
        false => Api::all_with(client, &served.api_resource()),
    };
    let unread = |state| Some(Link::unread(id.clone(), state));
    let reading = async {
        let found = match watched {
            true => api
                .list(&ListParams::default().fields(&FieldSelector::name(&id.name).to_string()))
                .await
                .map(|list| list.into_iter().next()),
            false => api.get_opt(&id.name).await,
        };
        match found {
            Ok(Some(object)) if object.metadata.uid.as_ref() == Some(&id.uid) => {
                let owners =
                    serde_json::to_value(object.metadata.owner_references.unwrap_or_default())
                        .ok()?;
                let owners = serde_json::from_value::<Vec<OwnerRef>>(owners).ok()?;
                Some(Link {
                    id: id.clone(),
                    state: State::Resolved,
                    scalable: served.scalable,
                    owners,
                })
            }
            Ok(_) => unread(State::MissingOwner),
            Err(kube::Error::Api(status)) if status.code == 403 && !served.scalable => {
                unread(State::Forbidden)
            }
            // A scale reply has no owner references: it shows a workload, but not the end of a chain.
            Err(kube::Error::Api(status)) if status.code == 403 => match api
                .get_scale(&id.name)
                .await
            {
                Ok(scale) if scale.metadata.uid.as_ref() == Some(&id.uid) => Some(Link {
                    scalable: true,
                    ..unread(State::Forbidden)?
                }),
                Ok(_) => unread(State::MissingOwner),
                Err(kube::Error::Api(status)) if status.code == 404 => unread(State::MissingOwner),
                Err(_) => unread(State::Forbidden),
            },
            Err(_) => None,
        }
    };
    tokio::time::timeout(TIMEOUT, reading).await.ok()?
}
