//! What a validator or a mutator is told beside its objects.

use k8s_openapi::api::authentication::v1::UserInfo;
use kube::core::admission::Operation;

use crate::webhook::serving::review;

/// The write that is to be admitted. For a unit test, start from the default, which is a create.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// Whether it creates, updates or deletes.
    pub operation: Operation,
    /// The object's namespace, or empty for one that has none.
    pub namespace: String,
    /// The object's name. It is empty while the server has yet to generate one.
    pub name: String,
    /// Who writes.
    pub user: UserInfo,
    /// Whether nothing will be stored. A webhook must then have no side effect either.
    pub is_dry_run: bool,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            operation: Operation::Create,
            namespace: String::new(),
            name: String::new(),
            user: UserInfo::default(),
            is_dry_run: false,
        }
    }
}

impl Request {
    pub(super) fn of(review: &review::Request) -> Self {
        Self {
            operation: review.operation.clone(),
            namespace: review.namespace.clone().unwrap_or_default(),
            name: review.name.clone(),
            user: review.user_info.clone(),
            is_dry_run: review.dry_run,
        }
    }
}
