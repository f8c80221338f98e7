//! A custom resource with the fields of a pod, so that only its encoding sets it apart.

use std::borrow::Cow;

use serde::Deserialize;
use watchkeeper::{
    k8s_openapi::api::core::v1::{PodSpec, PodStatus},
    kube::{Resource, api::ObjectMeta, core::NamespaceResourceScope},
};

#[derive(Debug, Clone, Deserialize)]
pub struct Machine {
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

impl Machine {
    pub const GROUP: &str = "bench.watchkeeper.dev";
    pub const DEFINITION: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: machines.bench.watchkeeper.dev}
spec:
  group: bench.watchkeeper.dev
  scope: Namespaced
  names: {plural: machines, kind: Machine}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";
}

impl Resource for Machine {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Machine".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        Self::GROUP.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "machines".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
