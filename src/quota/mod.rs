//! What objects really use of their ResourceQuotas, and giving back what Kubernetes has leaked.
//!
//! *Recorded* usage is a quota's `status.used`. *Actual* usage is what the stored objects add up to.
//!
//! ```no_run
//! use watchkeeper::{
//!     cache::Namespaces,
//!     cluster::Cluster,
//!     controller::Runtime,
//!     quota::{Accountant, Mode, Zone},
//! };
//!
//! # async fn demo(cluster: Cluster, runtime: Runtime) -> Result<(), Box<dyn std::error::Error>> {
//! let (accountant, job) = Accountant::new(&cluster, runtime.leadership(), "my-operator");
//! accountant.set_zones(vec![Zone::new(Namespaces::all().into(), Mode::Replenish)]);
//! runtime.add(job)?;
//! # Ok(()) }
//! ```

// Each of these uses only those before it:
//
//   values      quantities, usages and limits
//   evaluators  what one object uses
//   workers     threads for costly work, for which namespaces take turns
//   census      what the objects of a namespace add up to
//   replenish   charges in flight, and corrections
//   shared      limits over many namespaces
//   enforce     reservations against accounts
//   accountant  puts them together

mod accountant;
mod census;
#[cfg(feature = "operator")]
pub(crate) mod enforce;
mod evaluators;
mod replenish;
#[cfg(feature = "operator")]
pub(crate) mod shared;
mod values;
pub(crate) mod workers;

pub use self::{
    accountant::Accountant,
    census::{Balance, Census},
    evaluators::{Charge, Evaluator, NoEvaluator, OutOfTime, Registry},
    replenish::{Doubt, Zone},
    values::{Limits, Quantity, QuantityError, Total, Unknown, Usage, is_kubernetes_key},
};
#[cfg(feature = "operator")]
pub(crate) use self::{
    accountant::ZoneShare,
    evaluators::{Demand, Obstacle, refusal},
};
pub use crate::crds::Mode;

/// Objects for the unit tests of this folder, written as YAML.
#[cfg(test)]
mod tests {
    use std::{borrow::Cow, marker::PhantomData};

    use k8s_openapi::jiff::Timestamp;
    use kube::{Resource, core::ObjectMeta};
    use serde::{Deserialize, Serialize};
    use serde_json::{Map, Value};

    use super::{
        Charge, Evaluator, Limits, Quantity, Usage,
        census::{Observer, UsageChange},
    };
    use crate::cache::{Entry, Query};
    pub use crate::testing::Memory;

    /// An observer that wants to hear of nothing.
    pub struct Deaf;

    impl Observer for Deaf {
        fn wants(&self, _: &str, _: &dyn Evaluator) -> bool {
            false
        }

        fn usage_changed(&self, _: &str, _: &dyn Evaluator, _: &[UsageChange<'_>]) {}

        fn keys_changed(&self, _: &dyn Fn(&str) -> bool) {}

        fn evaluators_changed(&self) {}
    }

    /// Any fields, as an object of `K`'s resource: also those that `K` lacks or would refuse.
    #[derive(Serialize, Deserialize)]
    #[serde(bound = "")]
    struct Loose<K> {
        #[serde(default)]
        metadata: ObjectMeta,
        #[serde(flatten)]
        fields: Map<String, Value>,
        #[serde(skip)]
        kind: PhantomData<fn() -> K>,
    }

    impl<K: Resource<DynamicType = ()>> Resource for Loose<K> {
        type DynamicType = ();
        type Scope = K::Scope;

        fn kind(unit: &()) -> Cow<'_, str> {
            K::kind(unit)
        }

        fn group(unit: &()) -> Cow<'_, str> {
            K::group(unit)
        }

        fn version(unit: &()) -> Cow<'_, str> {
            K::version(unit)
        }

        fn plural(unit: &()) -> Cow<'_, str> {
            K::plural(unit)
        }

        fn meta(&self) -> &ObjectMeta {
            &self.metadata
        }

        fn meta_mut(&mut self) -> &mut ObjectMeta {
            &mut self.metadata
        }
    }

    /// The object as a cache would hold it. By default it is `team/x`, and its UID is its name.
    pub fn entry<K: Resource<DynamicType = ()> + 'static>(yaml: &str) -> Entry {
        let fields: Value = serde_saphyr::from_str(yaml).unwrap();
        let mut object: Loose<K> = serde_json::from_value(fields).unwrap();
        let name = object.metadata.name.get_or_insert("x".into()).clone();
        object.metadata.uid.get_or_insert(name);
        object.metadata.namespace.get_or_insert("team".into());
        object.metadata.resource_version.get_or_insert("1".into());

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let _inside = runtime.enter();
        let view = Memory::new().view(&[object]);
        view.entries(&Query::all()).unwrap()[0].cast()
    }

    pub fn charge<K: Resource<DynamicType = ()> + 'static>(
        evaluator: &dyn Evaluator,
        yaml: &str,
    ) -> Charge {
        Charge::new(evaluator, entry::<K>(yaml), Timestamp::UNIX_EPOCH)
    }

    pub fn limits(yaml: &str) -> Limits {
        Limits::from(&serde_saphyr::from_str(yaml).unwrap())
    }

    pub fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    /// Every amount, as `key=amount` in the order of the keys.
    pub fn amounts(usage: &Usage) -> String {
        let pairs = usage.amounts.iter();
        let pairs: Vec<_> = pairs
            .map(|(key, amount)| format!("{key}={amount}"))
            .collect();
        pairs.join(" ")
    }
}
