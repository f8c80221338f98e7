//! The form in which objects are fetched, and what all records in one form share.

use std::sync::Arc;

use serde_json::Value;

use super::{decoded::Recent, scan::Keep};
use crate::{cache::scope::Detail, connection::Served, protobuf::Message};

/// The version and the detail in which objects are fetched.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Format {
    pub served: Arc<Served>,
    pub detail: Detail,
}

impl Format {
    pub fn keep(&self) -> Keep {
        let Detail {
            body,
            managed_fields,
        } = self.detail;
        Keep {
            body,
            managed_fields,
            copies: body || !self.served.name.is_secrets(),
        }
    }

    /// Whole objects of a Rust type, for views that no server describes.
    #[cfg(any(test, feature = "testing"))]
    pub fn of<K: kube::Resource<DynamicType = (), Scope: 'static>>() -> Self {
        use std::any::TypeId;
        let served = Served {
            name: crate::connection::ResourceName::of::<K>(),
            version: K::version(&()).into(),
            kind: K::kind(&()).into(),
            singular: K::kind(&()).to_lowercase(),
            short_names: Vec::new(),
            namespaced: TypeId::of::<K::Scope>()
                != TypeId::of::<kube::core::ClusterResourceScope>(),
            watchable: true,
            scalable: false,
        };
        Self {
            served: served.into(),
            detail: Detail {
                body: true,
                managed_fields: false,
            },
        }
    }
}

/// What all records of one format and one encoding share.
pub(crate) struct Shape {
    pub format: Format,
    /// What their bodies are, if those are protobuf and not JSON.
    pub message: Option<&'static Message>,
    /// Their `apiVersion` and `kind`.
    pub type_names: [String; 2],
    /// The start of each object's JSON, up to and including its kind.
    pub head: String,
    /// By the address of a record.
    pub recent: Recent,
}

impl Shape {
    pub fn new(format: Format, message: Option<&'static Message>) -> Self {
        let type_names = [format.served.api_version(), format.served.kind.to_string()];
        let [api_version, kind] = type_names.clone().map(Value::from);
        Self {
            message,
            type_names,
            head: format!(r#"{{"apiVersion":{api_version},"kind":{kind}"#),
            format,
            recent: Recent::new(),
        }
    }
}
