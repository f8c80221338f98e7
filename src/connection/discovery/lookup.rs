//! The cache of discovery documents, and lookups in it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Served,
    document::{self, Document},
};
use crate::connection::ResourceName;

const MAX_AGE: Duration = Duration::from_secs(300);
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The older form takes a request for each version of each group.
const MIN_OLDER_FORM_INTERVAL: Duration = Duration::from_secs(10);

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
    /// Held only for a lookup or a swap, and never across a request.
    known: Mutex<Known>,
    /// Held for the whole of a refresh, and taken before `known`.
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
    fn find(&self, matches: impl Fn(&Served) -> bool) -> Option<Arc<Served>> {
        self.resources().find(|served| matches(served)).cloned()
    }

    fn resources(&self) -> impl Iterator<Item = &Arc<Served>> {
        self.documents
            .iter()
            .flat_map(|document| &document.resources)
    }
}

impl Discovery {
    pub(in crate::connection) fn new(client: kube::Client) -> Self {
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
            .find(group, |served| served.is_kind(group, kind))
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
                .find(|served| served.is_kind(group, kind))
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
        let unversioned = without_version(text);
        // A group can itself begin with what looks like a version, as `v1.edp.epam.com` does.
        if unversioned != text
            && let Ok(found) = self.search_as_spelt(text).await
        {
            return Ok(found);
        }
        self.search_as_spelt(&unversioned).await
    }

    async fn search_as_spelt(&self, text: &str) -> Result<Arc<Served>, DiscoveryError> {
        let name: ResourceName = text
            .parse()
            .map_err(|error| DiscoveryError::NotServed(format!("{error}")))?;
        if name.is_builtin() {
            return self.resource(&name).await;
        }
        let word = name.plural();
        let rest = name.group();
        let matches = |served: &Served| {
            let group = served.name.group();
            let is_word = served.name.plural() == word
                || served.singular == word
                || served.kind.eq_ignore_ascii_case(word)
                || served.short_names.iter().any(|short| short == word);
            let is_version_and_group = rest.split_once('.') == Some((&served.version, group));
            is_word && (group.starts_with(rest) || is_version_and_group)
        };
        self.find(rest, matches)
            .await?
            .ok_or_else(|| self.not_served(name.as_str()))
    }

    /// Every resource, in its preferred version.
    #[cfg(feature = "operator")]
    pub(crate) async fn all(&self) -> Result<Vec<Arc<Served>>, DiscoveryError> {
        self.refresh().await?;
        Ok(self.known.lock().resources().cloned().collect())
    }

    /// The preferred version of a resource, if that is known without a request.
    pub(crate) fn known_resource(&self, name: &ResourceName) -> Option<Arc<Served>> {
        self.known.lock().find(|served| served.name == *name)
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
        let result = match fetched {
            Ok(documents) => {
                known.documents = documents.into();
                known.fetched = Some(Instant::now());
                Ok(())
            }
            Err(error) => Err(DiscoveryError::Unavailable(error.to_string())),
        };
        known.tried = Some((Instant::now(), result.clone()));
        result
    }

    pub(in crate::connection) fn forget(&self) {
        *self.known.lock() = Known::default();
    }

    async fn find(
        &self,
        group: &str,
        matches: impl Fn(&Served) -> bool,
    ) -> Result<Option<Arc<Served>>, DiscoveryError> {
        {
            let known = self.known.lock();
            if known.fetched.is_some_and(|at| at.elapsed() < MAX_AGE)
                && let Some(found) = known.find(&matches)
            {
                return Ok(Some(found));
            }
        }
        let refreshed = self.refresh().await;
        let known = self.known.lock();
        // An old answer is better than none.
        if let Some(found) = known.find(&matches) {
            return Ok(Some(found));
        }
        refreshed?;
        match known
            .documents
            .iter()
            .find_map(|document| document.broken_groups.get(group))
        {
            Some(cause) => Err(DiscoveryError::Unavailable(cause.clone())),
            None => Ok(None),
        }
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

/// `deploy.apps` for `deploy.v1.apps`, and `pods` for `pods.v1.`. Every version is the same resource.
fn without_version(text: &str) -> String {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    let is_version = |part: &str| {
        let numbers = part.strip_prefix('v').unwrap_or_default();
        let staged = numbers.split_once("alpha").or(numbers.split_once("beta"));
        staged.map_or(is_number(numbers), |(major, minor)| {
            is_number(major) && is_number(minor)
        })
    };
    let mut parts = Vec::from_iter(text.trim().split('.'));
    if parts.len() > 2 && is_version(parts[1]) {
        parts.remove(1);
    }
    parts.join(".").trim_end_matches('.').into()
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
