//! Services, load balancers and node ports.

use k8s_openapi::{api::core::v1::Service, jiff::Timestamp};

use crate::{
    BoxError,
    cache::Entry,
    connection::ResourceName,
    quota::{Evaluator, Usage},
};

pub(super) struct Services;

impl Evaluator for Services {
    fn resource(&self) -> ResourceName {
        ResourceName::of::<Service>()
    }

    fn counts(&self, key: &str) -> bool {
        matches!(
            key,
            "services" | "count/services" | "services.nodeports" | "services.loadbalancers"
        )
    }

    fn usage(&self, object: &Entry, _: Timestamp) -> Result<Usage, BoxError> {
        let spec = object.decode::<Service>()?.spec.unwrap_or_default();
        let (kind, ports) = (
            spec.type_.unwrap_or_default(),
            spec.ports.unwrap_or_default(),
        );
        let node_ports = match (&*kind, spec.allocate_load_balancer_node_ports) {
            ("LoadBalancer", Some(false)) => ports
                .iter()
                .filter(|port| port.node_port.is_some_and(|port| port != 0))
                .count(),
            ("LoadBalancer" | "NodePort", _) => ports.len(),
            _ => 0,
        };
        let mut usage = Usage::default();
        usage.add("services", 1);
        usage.add("count/services", 1);
        usage.add("services.loadbalancers", i64::from(kind == "LoadBalancer"));
        usage.add("services.nodeports", node_ports as i64);
        Ok(usage)
    }
}
