//! The union of reaches that come and go, and the views that follow it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use crate::{
    cache::{
        Namespaces, Reach, View,
        view::{follow::edit_filters, handle::Handle},
    },
    connection::ResourceName,
};

/// A reach to which each party adds a [`Share`]. Clones share everything.
///
/// With 2,000 shares of five namespaces, the next one tells each view of five namespaces, and not
/// of 10,005. Its lock comes before every other lock of the cache.
#[derive(Clone, Default)]
pub(crate) struct JointReach(Arc<Mutex<Joint>>);

/// Each view has been given each share's filters for its resource, once for each share.
#[derive(Default)]
struct Joint {
    shares: BTreeMap<u64, Reach>,
    last_number: u64,
    views: Vec<Weak<Handle>>,
}

/// One party's part of a [`JointReach`], until it is dropped.
#[must_use]
pub(crate) struct Share {
    joint: JointReach,
    number: u64,
}

impl JointReach {
    /// To replace a share, add the new one first: what both have is then not listed again.
    pub fn add(&self, reach: Reach) -> Share {
        let mut joint = self.0.lock();
        for view in joint.views.iter().filter_map(Weak::upgrade) {
            let added = reach.filters_for(&view.store.key.resource).collect();
            edit_filters(&view, &mut view.asked.lock(), added, Vec::new());
        }
        joint.last_number += 1;
        let number = joint.last_number;
        joint.shares.insert(number, reach);
        Share {
            joint: self.clone(),
            number,
        }
    }

    /// Has a view of no namespaces follow this reach from now on, unless it does already.
    pub fn lead<K>(&self, view: &View<K>) {
        let handle = &view.handle;
        let weak = Arc::downgrade(handle);
        let mut joint = self.0.lock();
        if joint.views.iter().any(|known| known.ptr_eq(&weak)) {
            return;
        }
        joint.views.retain(|known| known.strong_count() > 0);
        joint.views.push(weak);
        let shares = joint.shares.values();
        let added = shares.flat_map(|reach| reach.filters_for(view.resource()));
        edit_filters(
            handle,
            &mut handle.asked.lock(),
            added.collect(),
            Vec::new(),
        );
    }

    /// Where a resource may be followed. This looks at every share.
    pub fn namespaces_for(&self, resource: &ResourceName) -> Namespaces {
        let joint = self.0.lock();
        let shares = joint.shares.values();
        Namespaces::of_filters(shares.flat_map(|reach| reach.filters_for(resource)))
    }

    /// Whether a resource may be followed anywhere.
    pub fn allows(&self, resource: &ResourceName) -> bool {
        let joint = self.0.lock();
        let mut shares = joint.shares.values();
        shares.any(|reach| reach.filters_for(resource).next().is_some())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut joint = self.joint.0.lock();
        let Some(reach) = joint.shares.remove(&self.number) else {
            return;
        };
        for view in joint.views.iter().filter_map(Weak::upgrade) {
            let removed = reach.filters_for(&view.store.key.resource).collect();
            edit_filters(&view, &mut view.asked.lock(), Vec::new(), removed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cache::{Cache, Scope},
        connection::Connection,
    };

    fn led_view(joint: &JointReach, resource: &str) -> View {
        let nowhere = Scope::namespaces(Namespaces::none());
        let view =
            Cache::new(Connection::offline()).follow_resource(resource.parse().unwrap(), nowhere);
        joint.lead(&view);
        view
    }

    fn followed(view: &View) -> Vec<&'static str> {
        let mut names = vec!["a", "b", "c"];
        names.retain(|name| view.status_in(name).is_some());
        names
    }

    #[tokio::test]
    async fn a_namespace_is_followed_until_its_last_share_is_dropped() {
        let joint = JointReach::default();
        let first = joint.add(Namespaces::named(["a", "b"]).into());
        let same = joint.add(Namespaces::named(["a", "b"]).into());
        let view = led_view(&joint, "pods");
        let _overlapping = joint.add(Namespaces::named(["b", "c"]).into());
        drop(first);
        assert_eq!(followed(&view), ["a", "b", "c"]);
        drop(same);
        assert_eq!(followed(&view), ["b", "c"]);
    }

    #[tokio::test]
    async fn an_exclusion_binds_only_its_own_share() {
        let joint = JointReach::default();
        let pods = led_view(&joint, "pods");
        let no_pods = [pods.resource().clone()].into();
        let _without = joint.add(Reach::new(Namespaces::named(["a"]), no_pods));
        let _with = joint.add(Namespaces::named(["b"]).into());
        assert_eq!(followed(&pods), ["b"]);
        assert_eq!(followed(&led_view(&joint, "services")), ["a", "b"]);
    }

    #[tokio::test]
    async fn a_view_that_is_led_twice_still_loses_a_share() {
        let joint = JointReach::default();
        let share = joint.add(Namespaces::named(["a"]).into());
        let view = led_view(&joint, "pods");
        joint.lead(&view);
        drop(share);
        assert_eq!(followed(&view), [""; 0]);
    }
}
