//! The keys that are counted although no ResourceQuota names them.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{
    interner::KeysByNamespace,
    observer::{Observer, UsageChange},
};
use crate::quota::evaluators::Evaluator;

/// Stands between the counter and the observer of ResourceQuotas, and passes everything on.
///
/// Keys under the namespace `""` have their resource followed before any namespace needs it.
/// Nothing else is locked while `contents` is held.
pub(in crate::quota) struct Watchlist {
    of_quotas: Arc<dyn Observer>,
    contents: Mutex<Contents>,
    #[cfg_attr(not(feature = "operator"), allow(dead_code))]
    needs_changed: Arc<Notify>,
    shared_changed: watch::Sender<()>,
}

#[derive(Default)]
struct Contents {
    /// Those of SharedQuotas.
    shared: KeysByNamespace,
    /// Those that are only reported by workload.
    reported: KeysByNamespace,
    /// The namespaces in `shared` whose usage has changed since that was last asked.
    changed: BTreeSet<String>,
}

impl Watchlist {
    pub fn new(of_quotas: Arc<dyn Observer>, needs_changed: Arc<Notify>) -> Self {
        Self {
            of_quotas,
            contents: Mutex::default(),
            needs_changed,
            shared_changed: watch::Sender::new(()),
        }
    }

    /// The keys of ResourceQuotas, with these.
    pub fn added_to(&self, mut keys: Arc<KeysByNamespace>) -> Arc<KeysByNamespace> {
        let contents = self.contents.lock();
        // Most namespaces have the same keys as many others, so there are few unions to make.
        let mut unions = HashMap::new();
        for (namespace, further) in contents.shared.iter().chain(&contents.reported) {
            let keys = Arc::make_mut(&mut keys);
            let Some(named) = keys.get_mut(namespace) else {
                keys.insert(namespace.clone(), further.clone());
                continue;
            };
            let union = unions.entry((named.clone(), further));
            *named = union
                .or_insert_with(|| Arc::new(&**named | further))
                .clone();
        }
        keys
    }
}

#[cfg(feature = "operator")]
impl Watchlist {
    pub fn set_shared(&self, keys: KeysByNamespace) {
        self.set(keys, |contents| &mut contents.shared);
    }

    pub fn set_reported(&self, keys: KeysByNamespace) {
        self.set(keys, |contents| &mut contents.reported);
    }

    fn set(&self, keys: KeysByNamespace, part: fn(&mut Contents) -> &mut KeysByNamespace) {
        let mut contents = self.contents.lock();
        let present = part(&mut contents);
        if *present != keys {
            *present = keys;
            self.needs_changed.notify_one();
        }
    }

    /// Yields when [`take_changed`](Self::take_changed) has more.
    pub fn changes(&self) -> futures::stream::BoxStream<'static, ()> {
        futures::StreamExt::boxed(crate::ticks(&self.shared_changed))
    }

    pub fn take_changed(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.contents.lock().changed)
    }
}

impl Contents {
    fn shares(&self, namespace: &str, evaluator: &dyn Evaluator) -> bool {
        let keys = self.shared.get(namespace);
        keys.is_some_and(|keys| keys.iter().any(|key| evaluator.counts(key)))
    }
}

impl Observer for Watchlist {
    fn wants(&self, namespace: &str, evaluator: &dyn Evaluator) -> bool {
        let is_shared = self.contents.lock().shares(namespace, evaluator);
        is_shared || self.of_quotas.wants(namespace, evaluator)
    }

    fn usage_changed(
        &self,
        namespace: &str,
        evaluator: &dyn Evaluator,
        changes: &[UsageChange<'_>],
    ) {
        self.of_quotas.usage_changed(namespace, evaluator, changes);
        let mut contents = self.contents.lock();
        if contents.shares(namespace, evaluator) && contents.changed.insert(namespace.into()) {
            self.shared_changed.send_replace(());
        }
    }

    fn keys_changed(&self, is_affected: &dyn Fn(&str) -> bool) {
        self.of_quotas.keys_changed(is_affected);
        let Contents {
            shared, changed, ..
        } = &mut *self.contents.lock();
        for (namespace, keys) in shared {
            if keys.iter().any(|key| is_affected(key)) && changed.insert(namespace.clone()) {
                self.shared_changed.send_replace(());
            }
        }
    }

    fn evaluators_changed(&self) {
        self.of_quotas.evaluators_changed();
    }
}

#[cfg(all(test, feature = "operator"))]
mod tests {
    use super::*;
    use crate::quota::tests::Deaf;

    /// Each entry is a namespace and its keys.
    fn keys(entries: &[&str]) -> KeysByNamespace {
        let entry = |text: &&str| {
            let mut words = text.split(' ').map(String::from);
            (words.next().unwrap(), Arc::new(words.collect()))
        };
        entries.iter().map(entry).collect()
    }

    #[test]
    fn its_keys_are_added_to_those_of_quotas_and_equal_unions_are_shared() {
        let watchlist = Watchlist::new(Arc::new(Deaf), Arc::default());
        watchlist.set_shared(keys(&["b gpus"]));
        watchlist.set_reported(keys(&["a pods", "b pods", "c pods", "d pods"]));
        let all = watchlist.added_to(keys(&["a cpu", "b cpu", "c cpu", "e cpu"]).into());
        let expected = [
            "a cpu pods",
            "b cpu gpus pods",
            "c cpu pods",
            "d pods",
            "e cpu",
        ];
        assert_eq!(*all, keys(&expected));
        assert!(Arc::ptr_eq(&all["a"], &all["c"]));
    }
}
