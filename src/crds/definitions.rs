//! The CRDs, from which the files in `crds/` are generated.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion, JSON, JSONSchemaProps,
};
use kube::CustomResourceExt;
use serde_json::json;

use super::{follow_set::FollowSet, quota_rule::QuotaRule, shared_quota::SharedQuota};

/// The CRDs of [`FollowSet`], [`QuotaRule`] and [`SharedQuota`], as `watchkeeper crds` prints them.
///
/// ```
/// let definitions = watchkeeper::operator::definitions();
/// assert_eq!(definitions[0].spec.names.kind, "FollowSet");
/// ```
pub fn definitions() -> Vec<CustomResourceDefinition> {
    let mut definitions = vec![FollowSet::crd(), QuotaRule::crd(), SharedQuota::crd()];
    let versions = definitions
        .iter_mut()
        .flat_map(|definition| &mut definition.spec.versions);
    // Helm and kstatus take an object with no status for ready, so a new one has to look unseen.
    for status in versions.filter_map(status_schema) {
        status.default = Some(JSON(json!({"observedGeneration": -1})));
    }
    definitions
}

fn status_schema(version: &mut CustomResourceDefinitionVersion) -> Option<&mut JSONSchemaProps> {
    let root = version.schema.as_mut()?.open_api_v3_schema.as_mut()?;
    root.properties.as_mut()?.get_mut("status")
}
