//! What a server serves: a cache of its discovery documents, and lookups in it.

mod document;

use std::{sync::Arc, time::Duration};

use kube::core::ApiResource;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::document::Document;
use super::{ResourceName, segment};

const MAX_AGE: Duration = Duration::from_secs(300);
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The older form takes a request for each version of each group.
const MIN_OLDER_FORM_INTERVAL: Duration = Duration::from_secs(10);

/// One version of a resource, as the server describes it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Served {
    /// Its canonical name.
    pub name: ResourceName,
    /// The version, such as `v1`.
    pub version: String,
    /// The kind of its objects.
    pub kind: String,
    /// Its singular name.
    pub singular: String,
    /// Its short names.
    pub short_names: Vec<String>,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// Whether it can be listed and watched.
    pub watchable: bool,
    /// Whether it has a scale subresource.
    pub scalable: bool,
}

impl Served {
    /// `group/version`, or the version alone in the core group.
    pub fn api_version(&self) -> String {
        match self.name.group() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// The description that kube's dynamic `Api` takes.
    pub fn api_resource(&self) -> ApiResource {
        ApiResource {
            group: self.name.group().into(),
            version: self.version.clone(),
            api_version: self.api_version(),
            kind: self.kind.clone(),
            plural: self.name.plural().into(),
        }
    }

    /// The path of its collection in a namespace, or everywhere for `""`.
    pub(crate) fn path(&self, namespace: &str) -> String {
        let root = if self.name.group().is_empty() {
            "api"
        } else {
            "apis"
        };
        let (version, plural) = (self.api_version(), self.name.plural());
        if self.namespaced && !namespace.is_empty() {
            format!(
                "/{root}/{version}/namespaces/{}/{plural}",
                segment(namespace)
            )
        } else {
            format!("/{root}/{version}/{plural}")
        }
    }
}

/// Why a resource could not be looked up.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DiscoveryError {
    /// The server does not serve it. The text suggests the nearest name, if one is near.
    #[error("{0}")]
    NotServed(String),
    /// The server, or the aggregated API of that group, did not say.
    #[error("discovery failed: {0}")]
    Unavailable(String),
}

/// A cache of what the server serves. A lookup refreshes it when it is five minutes old, and on a
/// miss at most once a second, or once in ten where aggregated discovery is not served.
pub struct Discovery {
    client: kube::Client,
    known: Mutex<Known>,
    refreshing: tokio::sync::Mutex<()>,
}

#[derive(Default, Clone)]
struct Known {
    /// From `/api` and from `/apis`.
    documents: [Arc<Document>; 2],
    fetched: Option<Instant>,
    tried: Option<(Instant, Result<(), DiscoveryError>)>,
}

impl Known {
    fn resources(&self) -> impl Iterator<Item = &Arc<Served>> {
        self.documents
            .iter()
            .flat_map(|document| &document.resources)
    }
}

impl Discovery {
    pub(super) fn new(client: kube::Client) -> Self {
        Self {
            client,
            known: Mutex::default(),
            refreshing: tokio::sync::Mutex::default(),
        }
    }

    /// The preferred version of a resource.
    ///
    /// # Errors
    /// When it is not served, or discovery fails.
    pub async fn resource(&self, name: &ResourceName) -> Result<Arc<Served>, DiscoveryError> {
        self.find(name.group(), |served| served.name == *name)
            .await?
            .ok_or_else(|| self.not_served(name.as_str()))
    }

    /// One version of a resource.
    ///
    /// # Errors
    /// When that version is not served, or discovery fails.
    pub async fn version(
        &self,
        name: &ResourceName,
        version: &str,
    ) -> Result<Arc<Served>, DiscoveryError> {
        let found = self
            .find(name.group(), |served| {
                served.name == *name && served.version == version
            })
            .await?;
        found.ok_or_else(|| {
            DiscoveryError::NotServed(format!("the server does not serve {name} as {version}"))
        })
    }

    /// The preferred version of the resource whose objects have this group and kind.
    ///
    /// # Errors
    /// When there is none, or discovery fails.
    pub async fn kind(&self, group: &str, kind: &str) -> Result<Arc<Served>, DiscoveryError> {
        let found = self
            .find(group, |served| {
                served.kind == kind && served.name.group() == group
            })
            .await?;
        found.ok_or_else(|| {
            DiscoveryError::NotServed(format!("no kind {kind:?} is served in the group {group:?}"))
        })
    }

    /// What [`kind`](Self::kind) last found, without a request: `None` before the first answer,
    /// and `Some(None)` for a kind that was not served then.
    pub fn known_kind(&self, group: &str, kind: &str) -> Option<Option<Arc<Served>>> {
        let known = self.known.lock();
        known.fetched?;
        Some(
            known
                .resources()
                .find(|served| served.kind == kind && served.name.group() == group)
                .cloned(),
        )
    }

    /// The resource that kubectl would take `text` for: a plural, singular, kind or short name,
    /// optionally followed by `.group` or `.version.group`. What it finds depends on the installed
    /// CRDs, so store a [`ResourceName`] instead.
    ///
    /// # Errors
    /// When nothing matches, or discovery fails.
    pub async fn search(&self, text: &str) -> Result<Arc<Served>, DiscoveryError> {
        let name: ResourceName = text
            .parse()
            .map_err(|error| DiscoveryError::NotServed(format!("{error}")))?;
        if name.is_builtin() {
            return self.resource(&name).await;
        }
        let (word, rest) = (name.plural(), name.group());
        let matches = |served: &Served| {
            let group = served.name.group();
            let is_word = served.name.plural() == word
                || served.singular == word
                || served.kind.eq_ignore_ascii_case(word)
                || served.short_names.iter().any(|short| short == word);
            is_word
                && (group.starts_with(rest)
                    || rest.split_once('.') == Some((&served.version, group)))
        };
        self.find(rest, matches)
            .await?
            .ok_or_else(|| self.not_served(name.as_str()))
    }

    /// Looks again, unless that has just been done.
    pub(crate) async fn refresh(&self) -> Result<(), DiscoveryError> {
        let _alone = self.refreshing.lock().await;
        let known = self.known.lock().clone();
        let is_older_form = known
            .documents
            .iter()
            .any(|document| document.is_older_form);
        let interval = if is_older_form {
            MIN_OLDER_FORM_INTERVAL
        } else {
            MIN_REFRESH_INTERVAL
        };
        if let Some((at, result)) = known.tried
            && at.elapsed() < interval
        {
            return result;
        }
        let [core, groups] = known.documents;
        let fetched = tokio::try_join!(
            document::fetch(&self.client, "/api", core),
            document::fetch(&self.client, "/apis", groups)
        );
        let mut known = self.known.lock();
        let result = fetched
            .map_err(|error| DiscoveryError::Unavailable(error.message))
            .map(|documents| {
                known.documents = documents.into();
                known.fetched = Some(Instant::now());
            });
        known.tried = Some((Instant::now(), result.clone()));
        result
    }

    pub(super) fn forget(&self) {
        *self.known.lock() = Known::default();
    }

    async fn find(
        &self,
        group: &str,
        matches: impl Fn(&Served) -> bool,
    ) -> Result<Option<Arc<Served>>, DiscoveryError> {
        let look = || {
            self.known
                .lock()
                .resources()
                .find(|served| matches(served))
                .cloned()
        };
        let is_fresh = self
            .known
            .lock()
            .fetched
            .is_some_and(|at| at.elapsed() < MAX_AGE);
        if let Some(found) = look().filter(|_| is_fresh) {
            return Ok(Some(found));
        }
        let refreshed = self.refresh().await;
        if let Some(found) = look() {
            return Ok(Some(found));
        }
        refreshed?;
        if self
            .known
            .lock()
            .documents
            .iter()
            .any(|document| document.broken_groups.contains(group))
        {
            return Err(DiscoveryError::Unavailable(format!(
                "the aggregated API {group} is not answering"
            )));
        }
        Ok(None)
    }

    fn not_served(&self, wanted: &str) -> DiscoveryError {
        let known = self.known.lock().clone();
        let word = wanted.split('.').next().unwrap_or(wanted);
        let distance = |served: &Served| {
            let by_word = [served.name.plural(), &served.singular]
                .map(|name| strsim::damerau_levenshtein(word, name));
            (
                by_word[0].min(by_word[1]),
                strsim::damerau_levenshtein(wanted, served.name.as_str()),
            )
        };
        let nearest = known
            .resources()
            .map(|served| (distance(served), &served.name))
            .min();
        let hint = nearest.filter(|((by_word, _), _)| *by_word <= (word.len() / 4).clamp(1, 2));
        let hint = hint
            .map(|(_, name)| format!("; did you mean {name}?"))
            .unwrap_or_default();
        DiscoveryError::NotServed(format!("the server has no resource {wanted}{hint}"))
    }
}

impl std::fmt::Debug for Discovery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Discovery").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use http::Request;
    use kube::client::Body;
    use tokio::time;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn what_is_known_is_asked_for_again_after_five_minutes() {
        let plurals = Arc::new(Mutex::new("olds"));
        let served = plurals.clone();
        let server = tower::service_fn(move |_: Request<Body>| {
            let resource = serde_json::json!({"resource": *served.lock(), "responseKind": {"kind": "K"}, "verbs": []});
            let group =
                serde_json::json!({"versions": [{"version": "v1", "resources": [resource]}]});
            let body = Body::from(
                serde_json::json!({"items": [group]})
                    .to_string()
                    .into_bytes(),
            );
            std::future::ready(Ok::<_, kube::Error>(http::Response::new(body)))
        });
        let discovery = Discovery::new(kube::Client::new(server, "default"));
        for (pause, expected) in [(0, "olds"), (299, "olds"), (2, "news")] {
            time::sleep(Duration::from_secs(pause)).await;
            assert_eq!(
                discovery.kind("", "K").await.unwrap().name.plural(),
                expected
            );
            *plurals.lock() = "news";
        }
    }
}
