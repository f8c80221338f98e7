//! The CRDs, from which the files in `crds/` are generated.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON,
};
use kube::CustomResourceExt;
use serde_json::json;

use super::{FollowSet, QuotaRule};

/// The CRDs of [`FollowSet`] and [`QuotaRule`], as `watchkeeper crds` prints them.
pub fn definitions() -> Vec<CustomResourceDefinition> {
    let mut definitions = vec![FollowSet::crd(), QuotaRule::crd()];
    let versions = definitions
        .iter_mut()
        .flat_map(|definition| &mut definition.spec.versions);
    let roots = versions.filter_map(|version| {
        version
            .schema
            .as_mut()?
            .open_api_v3_schema
            .as_mut()?
            .properties
            .as_mut()
    });
    // Helm and kstatus take an object with no status for ready, so a new one has to look unseen.
    for status in roots.filter_map(|root| root.get_mut("status")) {
        status.default = Some(JSON(json!({"observedGeneration": -1})));
    }
    definitions
}
