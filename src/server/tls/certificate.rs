//! Where an author wants a listener's certificate from.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

use super::source::{Shared, Source};
use crate::cluster::Right;

/// Where the certificate of a listener comes from.
#[derive(Debug, Clone)]
pub struct Certificate(Origin);

#[derive(Debug, Clone)]
enum Origin {
    Directory(PathBuf),
    Secret { name: String, hosts: Vec<String> },
}

impl Certificate {
    /// `tls.crt` and `tls.key` in a directory, such as a mounted Secret of cert-manager's. They are
    /// read again every 5 s.
    pub fn in_directory(directory: impl Into<PathBuf>) -> Self {
        Self(Origin::Directory(directory.into()))
    }

    /// One for these DNS names or addresses, which is made and renewed here. Replicas share it
    /// through this Secret in the client's default namespace, whose `ca.crt` is the one to trust.
    /// That takes the rights to get, create and update the Secret.
    pub fn kept_in_secret(name: &str, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(Origin::Secret {
            name: name.into(),
            hosts: hosts.into_iter().map(Into::into).collect(),
        })
    }

    /// `home` is the client's default namespace.
    pub(crate) fn rights(&self, home: &str) -> Vec<Right> {
        let Origin::Secret { name, .. } = &self.0 else {
            return Vec::new();
        };
        let right = |verbs| Right::to::<Secret>(verbs).in_namespaces([home]);
        vec![right(&["create"]), right(&["get", "update"]).named(name)]
    }

    pub(crate) fn source(self, client: Client) -> Source {
        match self.0 {
            Origin::Directory(directory) => Source {
                shared: None,
                names: Vec::new(),
                directory: Some(directory),
            },
            Origin::Secret { name, hosts } => Source {
                shared: Some(Shared {
                    secrets: Api::default_namespaced(client),
                    name,
                }),
                names: hosts,
                directory: None,
            },
        }
    }
}
