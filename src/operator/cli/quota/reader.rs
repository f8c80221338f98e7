//! Reads quotas and what they count. A tenant may see only a part, so what is refused is noted, and
//! the rest is still answered.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ResourceQuota;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::{
    cache::{self, Entry, LabelSelector, Mode, Query, Scope},
    cluster::Cluster,
    connection::ResourceName,
    crds::{QuotaRule, SharedQuota, SharedQuotaStatus},
    operator::{cli::output::progress, rules::Rule, state::limits_of},
    quota::{
        Census, Limits, Quantity, Registry, Unknown, is_kubernetes_key,
        shared::{SharedCensus, SharedLimits},
    },
};

const NAMESPACES_AT_ONCE: usize = 8;

pub(in crate::operator::cli) struct Reader<'a> {
    cluster: &'a Cluster,
    /// The built-in evaluators, and the `rules`.
    pub registry: Registry,
    pub rules: Vec<Arc<Rule>>,
    are_rules_hidden: bool,
    pub choice: Choice,
    /// What could not be seen, and what follows from that.
    unseen: Mutex<BTreeSet<String>>,
}

/// Which quotas are read. The default is all.
#[derive(Default)]
pub(in crate::operator::cli) struct Choice {
    pub names: Vec<String>,
    pub labels: LabelSelector,
}

impl Choice {
    fn takes(&self, quota: &Entry) -> bool {
        let is_named = self.names.is_empty() || self.names.iter().any(|name| name == quota.name());
        is_named && self.labels.matches(|key| quota.label(key))
    }
}

/// A SharedQuota, as far as it can be read.
pub(super) struct Shared {
    pub shared: SharedLimits,
    /// `status.used`.
    pub recorded: BTreeMap<String, Quantity>,
    /// What the operator says of a usage that it cannot tell.
    pub unknown: Option<String>,
    /// It has only the namespaces that were asked about, unless `is_whole`.
    pub census: SharedCensus,
    is_whole: bool,
}

impl<'a> Reader<'a> {
    pub async fn new(cluster: &'a Cluster) -> Result<Self, cache::Error> {
        let minor = cluster.connection().minor_version();
        let mut reader = Self {
            cluster,
            registry: Registry::builtin(minor.unwrap_or(Registry::NEWEST_MINOR)),
            rules: Vec::new(),
            are_rules_hidden: false,
            choice: Choice::default(),
            unseen: Mutex::default(),
        };
        let stored = match reader.list(ResourceName::of::<QuotaRule>(), None).await {
            Err(cache::Error::NotServed { .. }) => Vec::new(),
            Err(cache::Error::Forbidden { .. }) => {
                reader.are_rules_hidden = true;
                Vec::new()
            }
            stored => stored?,
        };
        for stored in stored
            .iter()
            .filter_map(|entry| entry.decode::<QuotaRule>().ok())
        {
            // As in the operator, the last spec that compiled stands in for one that does not.
            let active = stored.status.iter().flat_map(|status| &status.active);
            let mut specs = [&stored.spec].into_iter().chain(active);
            if let Some(rule) = specs.find_map(|spec| Rule::compile(spec).ok()) {
                let rule = Arc::new(rule);
                reader.registry = reader.registry.with(rule.evaluator());
                reader.rules.push(rule);
            }
        }
        Ok(reader)
    }

    /// In order of namespace. `None` is all of them, here and below.
    pub async fn quotas(&self, namespace: Option<&str>) -> Result<Vec<Limits>, cache::Error> {
        let entries = self
            .list(ResourceName::of::<ResourceQuota>(), namespace)
            .await?;
        let limits = |entry: &Entry| Ok(Limits::from(&entry.decode::<ResourceQuota>()?));
        let chosen = entries.iter().filter(|entry| self.choice.takes(entry));
        chosen.map(limits).collect()
    }

    pub async fn census(&self, namespace: &str, keys: &[&str]) -> Census {
        Census::live(self.cluster.cache(), &self.registry, namespace, keys).await
    }

    /// Why a key's usage is unknown. It would be false to say that nothing counts it.
    pub fn explain(&self, key: &str, cause: &Unknown) -> String {
        if self.are_rules_hidden && !is_kubernetes_key(key) {
            return "a QuotaRule may count it, and you may not list quotarules.watchkeeper.dev"
                .into();
        }
        cause.to_string()
    }

    /// Notes it if a quota has a key whose rule cannot be seen.
    pub fn note_hidden_rules(&self, quota: &Limits) {
        let mut keys = quota.hard.keys().filter(|key| !is_kubernetes_key(key));
        if let Some(key) = keys.next().filter(|_| self.are_rules_hidden) {
            self.note(format!(
                "you may not list quotarules.watchkeeper.dev, so keys such as {key} are left out"
            ));
        }
    }

    /// `None` if the user may not list them, which is noted with its `consequence`.
    pub async fn list_if_allowed(
        &self,
        resource: ResourceName,
        namespace: Option<&str>,
        consequence: &str,
    ) -> Result<Option<Vec<Entry>>, cache::Error> {
        match self.list(resource.clone(), namespace).await {
            Ok(entries) => Ok(Some(entries)),
            Err(cache::Error::NotServed { .. }) => Ok(Some(Vec::new())),
            Err(cache::Error::Forbidden { .. }) => {
                self.note(format!("you may not list {resource}, so {consequence}"));
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub fn note(&self, unseen: String) {
        self.unseen.lock().insert(unseen);
    }

    pub fn unseen(&self) -> Vec<String> {
        self.unseen.lock().iter().cloned().collect()
    }

    /// The SharedQuotas that select a namespace or are chosen by name, among those that are `wanted`.
    pub(super) async fn shared(
        &self,
        namespace: Option<&str>,
        wanted: impl Fn(&SharedLimits, &SharedQuotaStatus) -> bool,
    ) -> Result<Vec<Shared>, cache::Error> {
        let resource = ResourceName::of::<SharedQuota>();
        let stored = self.list_if_allowed(resource, None, "their limits are left out");
        let mut specs = Vec::new();
        let stored = stored.await?.unwrap_or_default();
        for entry in stored.iter().filter(|entry| self.choice.takes(entry)) {
            let object = entry.to_value()?;
            let mut choices = [&object["spec"], &object["status"]["active"]].into_iter();
            let shared = choices.find_map(|spec| limits_of(entry.name(), spec).ok());
            let status = SharedQuotaStatus::deserialize(&object["status"]).unwrap_or_default();
            let shared = shared.filter(|shared| wanted(shared, &status));
            specs.extend(shared.map(|shared| (shared, status)));
        }
        if specs.is_empty() {
            return Ok(Vec::new());
        }
        let (namespaces, is_whole) = self.namespaces(namespace).await?;

        let mut all = Vec::new();
        for (shared, status) in specs {
            let members = namespaces.iter().filter(|one| shared.selects(one));
            let mut members = BTreeSet::from_iter(members.map(Entry::name));
            if namespaces.is_empty() {
                let listed = status.namespaces.iter().map(|row| row.namespace.as_str());
                members.extend(listed.filter(|name| namespace.is_none_or(|only| only == *name)));
            }
            let is_named = !self.choice.names.is_empty();
            if !is_named && namespace.is_some_and(|namespace| !members.contains(namespace)) {
                continue;
            }
            let census = self.shared_census(&shared, members).await;
            let parsed = |(key, used): (&String, &String)| Some((key.clone(), used.parse().ok()?));
            let mut conditions = status.conditions.iter();
            all.push(Shared {
                recorded: status.used.iter().filter_map(parsed).collect(),
                unknown: conditions
                    .find(|found| found.reason == "UsageUnknown")
                    .map(|found| found.message.clone()),
                shared,
                census,
                is_whole,
            });
        }
        Ok(all)
    }

    /// The Namespace objects that can be read, and whether those are all.
    async fn namespaces(&self, own: Option<&str>) -> Result<(Vec<Entry>, bool), cache::Error> {
        let resource = ResourceName::new("", "namespaces");
        let consequence = "the totals of SharedQuotas are those in their status";
        if let Some(all) = self
            .list_if_allowed(resource.clone(), None, consequence)
            .await?
        {
            return Ok((all, true));
        }
        let view = self.cluster.cache().live_resource(resource, Scope::all());
        match view.read_one("", own.unwrap_or_default()).await {
            Ok(own) => Ok((own.into_iter().collect(), false)),
            Err(cache::Error::Forbidden { .. }) => {
                self.note("you may not get the namespace, so only a SharedQuota whose status names it is shown".into());
                Ok((Vec::new(), false))
            }
            Err(error) => Err(error),
        }
    }

    async fn shared_census(&self, shared: &SharedLimits, members: BTreeSet<&str>) -> SharedCensus {
        let keys = shared.keys();
        let count = async |name: &str| (name.to_owned(), self.census(name, &keys).await);
        let bar = progress("Counting a SharedQuota's namespaces", members.len());
        let counts = stream::iter(members)
            .map(count)
            .buffer_unordered(NAMESPACES_AT_ONCE)
            .inspect(move |_| bar.inc(1));
        SharedCensus::new(&self.registry, &keys, counts.collect().await)
    }

    async fn list(
        &self,
        resource: ResourceName,
        namespace: Option<&str>,
    ) -> Result<Vec<Entry>, cache::Error> {
        let scope = namespace.map_or(Scope::all(), Scope::namespace);
        let view = self
            .cluster
            .cache()
            .live_resource(resource, scope.mode(Mode::Full));
        view.read(&Query::all()).await
    }
}

impl Shared {
    /// What the stored objects of all its namespaces add up to.
    pub fn actual(&self, key: &str) -> Result<Quantity, Unknown> {
        if !self.is_whole {
            return Err(Unknown::because("you may not see its other namespaces"));
        }
        self.census.used(&self.shared.limits, key)
    }
}
