//! The ConfigMaps that hold reservations, one for each account. Replicas of two releases find each
//! other's by these names and labels.

use http::StatusCode;
use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
};

use super::{account::Account, error::Error, reservations::Reservations};
use crate::{
    cache::{InvalidScope, Scope, View},
    cluster::Cluster,
};

const DATA_KEY: &str = "reservations.json";
const INSTANCE_LABEL: &str = "watchkeeper.dev/instance";
const NAMESPACE_LABEL: &str = "watchkeeper.dev/namespace";
/// The first release passes over a record that has this in place of a namespace.
const SHARED_LABEL: &str = "watchkeeper.dev/sharedquota";

/// The records of one installation.
pub(super) struct Records {
    pub cluster: Cluster,
    pub instance: String,
    /// Where the ConfigMaps are.
    pub namespace: String,
}

/// An account's record as the server had it.
pub(super) struct Record {
    /// `None` if the account has none yet.
    stored: Option<ConfigMap>,
    pub reservations: Reservations,
}

pub(super) enum Swap {
    /// With the record as it is now.
    Done(Box<Record>),
    /// Another replica has changed the record since it was read.
    Lost,
}

impl Records {
    pub fn follow(&self) -> Result<View<ConfigMap>, InvalidScope> {
        let selector = format!("{INSTANCE_LABEL}={}", self.instance).parse()?;
        let scope = Scope::namespace(&*self.namespace).labels(selector);
        Ok(self.cluster.cache().follow(scope))
    }

    /// Reads from the server.
    pub async fn read(&self, account: &Account) -> Result<Record, Error> {
        let stored = self
            .api()
            .get_opt(&self.name(account))
            .await
            .map_err(Error::Read)?;
        let reservations = match &stored {
            Some(map) => reservations_in(map)?,
            None => Reservations::default(),
        };
        Ok(Record {
            stored,
            reservations,
        })
    }

    /// Stores reservations in place of `before`, if that is still what the server has.
    pub async fn swap(
        &self,
        account: &Account,
        before: Record,
        mut after: Reservations,
    ) -> Result<Swap, Error> {
        after.written = Timestamp::now();
        let text = serde_json::to_string(&after).map_err(Error::Encode)?;
        let name = self.name(account);
        let exists = before.stored.is_some();
        let mut map = before.stored.unwrap_or_default();
        map.metadata.name = Some(name.clone());
        map.data = Some([(DATA_KEY.into(), text)].into());
        let labels = map.labels_mut();
        labels.insert(INSTANCE_LABEL.into(), self.instance.clone());
        match account {
            Account::Namespace(name) => labels.insert(NAMESPACE_LABEL.into(), name.clone()),
            Account::Shared(name) => labels.insert(SHARED_LABEL.into(), name.clone()),
        };

        let written = if exists {
            self.api()
                .replace(&name, &PostParams::default(), &map)
                .await
        } else {
            self.api().create(&PostParams::default(), &map).await
        };
        match written {
            Ok(stored) => Ok(Swap::Done(Box::new(Record {
                stored: Some(stored),
                reservations: after,
            }))),
            Err(kube::Error::Api(status)) if status.code == StatusCode::CONFLICT => Ok(Swap::Lost),
            Err(kube::Error::Api(status)) if exists && status.code == StatusCode::NOT_FOUND => {
                Ok(Swap::Lost)
            }
            Err(error) => Err(Error::Write(error)),
        }
    }

    /// Deletes a record, unless it has changed.
    pub async fn delete(&self, map: &ConfigMap) -> Result<(), Error> {
        let unchanged = Preconditions {
            resource_version: map.resource_version(),
            uid: None,
        };
        let params = DeleteParams::default().preconditions(unchanged);
        self.api()
            .delete(&map.name_any(), &params)
            .await
            .map_err(Error::Delete)?;
        Ok(())
    }

    fn name(&self, account: &Account) -> String {
        match account {
            Account::Namespace(namespace) => format!("{}-reservations-{namespace}", self.instance),
            // Neither an instance nor a namespace has a dot, so no two accounts have one name.
            Account::Shared(name) => format!("{}.shared.{name}", self.instance),
        }
    }

    fn api(&self) -> Api<ConfigMap> {
        Api::namespaced(self.cluster.client(), &self.namespace)
    }
}

/// `None` for a ConfigMap that is no record.
pub(super) fn account_of(map: &ConfigMap) -> Option<Account> {
    let label = |name| map.labels().get(name).cloned();
    let of_namespace = label(NAMESPACE_LABEL).map(Account::Namespace);
    of_namespace.or(label(SHARED_LABEL).map(Account::Shared))
}

pub(super) fn reservations_in(map: &ConfigMap) -> Result<Reservations, Error> {
    let Some(text) = map.data.as_ref().and_then(|data| data.get(DATA_KEY)) else {
        return Ok(Reservations::default());
    };
    Reservations::parse(text).map_err(|source| Error::Format {
        name: map.name_any(),
        source,
    })
}
