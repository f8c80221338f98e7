//! Services, load balancers and node ports.

use k8s_openapi::{
    api::core::v1::{Service, ServicePort, ServiceSpec},
    jiff::Timestamp,
};

use super::evaluator::Evaluator;
use crate::{BoxError, cache::Entry, connection::ResourceName, quota::values::Usage};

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
        let is_load_balancer = spec.type_.as_deref() == Some("LoadBalancer");
        let mut usage = Usage::default();
        usage.add("services", 1);
        usage.add("count/services", 1);
        usage.add("services.loadbalancers", i64::from(is_load_balancer));
        usage.add("services.nodeports", node_ports(&spec) as i64);
        Ok(usage)
    }
}

fn node_ports(spec: &ServiceSpec) -> usize {
    let ports = spec.ports.as_deref().unwrap_or_default();
    let names_node_port = |port: &&ServicePort| port.node_port.is_some_and(|number| number != 0);
    match spec.type_.as_deref() {
        Some("LoadBalancer") if spec.allocate_load_balancer_node_ports == Some(false) => {
            ports.iter().filter(names_node_port).count()
        }
        Some("LoadBalancer" | "NodePort") => ports.len(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::tests::{amounts, charge};

    #[test]
    fn a_service_counts_by_its_type() {
        let ports = "[{port: 1, nodePort: 30001}, {port: 2, nodePort: 30002}, {port: 3}, {port: 4, nodePort: 0}]";
        for (spec, load_balancers, node_ports) in [
            ("type: ClusterIP", 0, 0),
            ("type: NodePort", 0, 4),
            ("type: NodePort, allocateLoadBalancerNodePorts: false", 0, 4),
            ("type: LoadBalancer", 1, 4),
            (
                "type: LoadBalancer, allocateLoadBalancerNodePorts: true",
                1,
                4,
            ),
            (
                "type: LoadBalancer, allocateLoadBalancerNodePorts: false",
                1,
                2,
            ),
        ] {
            let service = format!("spec: {{{spec}, ports: {ports}}}");
            let usage = charge::<Service>(&Services, &service).usage.unwrap();
            let expected = format!(
                "count/services=1 services=1 services.loadbalancers={load_balancers} services.nodeports={node_ports}"
            );
            assert_eq!(amounts(&usage), expected, "{spec}");
        }
    }

    #[test]
    fn only_the_keys_of_services_are_counted() {
        for key in [
            "services",
            "count/services",
            "services.nodeports",
            "services.loadbalancers",
        ] {
            assert!(Services.counts(key), "{key}");
        }
        assert!(!Services.counts("services.other"));
    }
}
