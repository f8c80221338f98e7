//! Questions to a view, and the indexes that answer them quickly.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use serde::de::DeserializeOwned;

use crate::cache::{
    Entry, LabelSelector,
    record::{Access, Record},
};

/// Which of a view's objects to read. All of its conditions have to hold.
///
/// ```
/// use watchkeeper::cache::Query;
///
/// let web_in_shop = Query::namespace("shop").labels("app=web".parse()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Query {
    pub(in crate::cache) namespace: Option<String>,
    pub(in crate::cache) labels: LabelSelector,
    pub(in crate::cache) lookups: Vec<(Index, String)>,
}

impl Query {
    /// Everything in the view's scope.
    pub fn all() -> Self {
        Self {
            namespace: None,
            labels: LabelSelector::default(),
            lookups: Vec::new(),
        }
    }

    /// Everything in one namespace. For a cluster-scoped resource that is everything.
    pub fn namespace(name: impl Into<String>) -> Self {
        Self {
            namespace: Some(name.into()),
            ..Self::all()
        }
    }

    /// Only objects with these labels. No body is decoded to test them.
    pub fn labels(self, labels: LabelSelector) -> Self {
        Self { labels, ..self }
    }

    /// Only objects that `index` files under `key`.
    pub fn index(mut self, index: &Index, key: impl Into<String>) -> Self {
        self.lookups.push((index.clone(), key.into()));
        self
    }

    /// Only objects with an owner reference to this UID.
    pub fn owned_by(self, uid: impl Into<String>) -> Self {
        static OWNERS: LazyLock<Index> = LazyLock::new(|| {
            Index::of_metadata(|entry| {
                entry
                    .owners()
                    .iter()
                    .map(|owner| owner.uid.clone())
                    .collect::<Vec<_>>()
            })
        });
        self.index(&OWNERS, uid)
    }
}

/// A function from an object to the keys that it is filed under.
///
/// An index is a value and needs no registration. A view builds it on first use, in any cluster,
/// and keeps it up to date until the last clone is dropped. The function runs inside the cache for
/// each change, so it should be quick and must not read a view. A build calls it on other threads
/// too. An object that it panics on, or that does not fit its type, has no keys.
///
/// ```
/// use watchkeeper::{cache::{Index, Query}, k8s_openapi::api::core::v1::Pod};
///
/// let by_node = Index::new(|pod: Pod| pod.spec.and_then(|spec| spec.node_name));
/// let on_node_a = Query::all().index(&by_node, "node-a");
/// ```
#[derive(Clone)]
pub struct Index(pub(in crate::cache) Arc<Indexer>);

type KeysOf = dyn Fn(&Entry) -> Vec<String> + Send + Sync;

pub(crate) struct Indexer {
    keys: Box<KeysOf>,
    pub needs_body: bool,
}

impl Index {
    /// An index over decoded objects. `T` may be any struct with just the fields that it needs.
    pub fn new<T: DeserializeOwned, I: IntoIterator<Item = String>>(
        keys: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> Self {
        let keys = move |entry: &Entry| entry.decode().into_iter().flat_map(&keys).collect();
        Self(Arc::new(Indexer {
            keys: Box::new(keys),
            needs_body: true,
        }))
    }

    /// An index over what an [`Entry`] tells without decoding.
    pub fn of_metadata<I: IntoIterator<Item = String>>(
        keys: impl Fn(&Entry) -> I + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Indexer {
            keys: Box::new(move |entry| keys(entry).into_iter().collect()),
            needs_body: false,
        }))
    }
}

impl Indexer {
    /// An object that the function panics on has none. The panic hook has reported it.
    pub fn keys(&self, record: &Arc<Record>) -> Vec<String> {
        let entry = Entry::new(
            record.clone(),
            Access {
                body: true,
                keep_decoded: false,
            },
        );
        catch_unwind(AssertUnwindSafe(|| (self.keys)(&entry))).unwrap_or_default()
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").finish_non_exhaustive()
    }
}
