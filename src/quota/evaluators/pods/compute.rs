//! What a pod requests and is limited to in all, from its containers, their statuses and its overhead.

use super::fields::{Container, Pod, Resources};
use crate::quota::{
    evaluators::versions::Resize,
    values::{Amounts, Quantity},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Requests,
    Limits,
}

static NOTHING: Amounts = Amounts::new();

impl Resources {
    fn of(&self, side: Side) -> &Amounts {
        match side {
            Side::Requests => &self.requests,
            Side::Limits => &self.limits,
        }
    }
}

impl Container {
    fn amounts(&self, side: Side) -> &Amounts {
        self.resources
            .as_ref()
            .map_or(&NOTHING, |resources| resources.of(side))
    }

    /// Limits are not allocated.
    fn allocated(&self, side: Side) -> &Amounts {
        match side {
            Side::Requests => &self.allocated_resources,
            Side::Limits => &NOTHING,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Running,
    /// An init container that is no sidecar.
    RunsOnce,
}

pub(super) fn is_hugepages(name: &str) -> bool {
    name.starts_with("hugepages-")
}

pub(super) fn total(pod: &Pod, side: Side, resize: Resize) -> Amounts {
    let mut total = match resize {
        Resize::Ignored => sum(pod, |container, _| container.amounts(side).clone()),
        Resize::LargestOfEachContainer => largest_of_each_container(pod, side),
        Resize::LargestSum => largest_sum(pod, side),
    };
    // What the pod states as a whole replaces what its containers add up to.
    for (name, amount) in pod.spec.resources.of(side) {
        if name == "cpu" || name == "memory" || is_hugepages(name) {
            total.insert(name.clone(), *amount);
        }
    }
    for (name, overhead) in &pod.spec.overhead {
        let is_stated = total
            .get(name)
            .is_some_and(|amount| *amount != Quantity::ZERO);
        // No limit stays no limit.
        if side == Side::Requests || is_stated {
            *total.entry(name.clone()).or_default() += *overhead;
        }
    }
    total
}

/// The most that a pod needs at any time: while an init container runs beside the sidecars before
/// it, or once all sidecars and containers run.
fn sum(pod: &Pod, amounts_of: impl Fn(&Container, Role) -> Amounts) -> Amounts {
    let mut running = Amounts::new();
    let mut peak = Amounts::new();
    for container in &pod.spec.init_containers {
        if container.restart_policy == "Always" {
            add(&mut running, &amounts_of(container, Role::Running));
        } else {
            let mut step = amounts_of(container, Role::RunsOnce);
            add(&mut step, &running);
            raise(&mut peak, &step);
        }
    }
    for container in &pod.spec.containers {
        add(&mut running, &amounts_of(container, Role::Running));
    }
    raise(&mut running, &peak);
    running
}

/// For [`Resize::LargestOfEachContainer`].
fn largest_of_each_container(pod: &Pod, side: Side) -> Amounts {
    sum(pod, |container, role| match status_of(pod, container) {
        Some(status) if role == Role::Running && status.resources.is_some() => {
            let mut largest = feasible_spec(pod, container, side).clone();
            raise(&mut largest, status.amounts(side));
            raise(&mut largest, status.allocated(side));
            largest
        }
        _ => container.amounts(side).clone(),
    })
}

/// For [`Resize::LargestSum`].
fn largest_sum(pod: &Pod, side: Side) -> Amounts {
    // A container whose status lacks one sort of amount has the sort before it.
    let allocated = |container: &Container| match status_of(pod, container) {
        Some(status) if !status.allocated(side).is_empty() => status.allocated(side).clone(),
        _ => feasible_spec(pod, container, side).clone(),
    };
    let actuated = |container: &Container| match status_of(pod, container) {
        Some(status) if !status.amounts(side).is_empty() => status.amounts(side).clone(),
        _ => allocated(container),
    };
    let mut largest = sum(pod, |container, _| {
        feasible_spec(pod, container, side).clone()
    });
    raise(&mut largest, &sum(pod, |container, _| allocated(container)));
    raise(&mut largest, &sum(pod, |container, _| actuated(container)));
    largest
}

fn status_of<'a>(pod: &'a Pod, container: &Container) -> Option<&'a Container> {
    let mut statuses = pod
        .status
        .container_statuses
        .iter()
        .chain(&pod.status.init_container_statuses);
    statuses.find(|status| status.name == container.name)
}

/// A spec that the node can never meet holds nothing.
fn feasible_spec<'a>(pod: &Pod, container: &'a Container, side: Side) -> &'a Amounts {
    if pod.is_infeasible() {
        &NOTHING
    } else {
        container.amounts(side)
    }
}

fn add(total: &mut Amounts, more: &Amounts) {
    for (name, amount) in more {
        *total.entry(name.clone()).or_default() += *amount;
    }
}

fn raise(most: &mut Amounts, other: &Amounts) {
    for (name, amount) in other {
        let largest = most.entry(name.clone()).or_insert(*amount);
        *largest = (*amount).max(*largest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Resize::{Ignored, LargestOfEachContainer, LargestSum};

    const INFEASIBLE: &str =
        "conditions: [{type: Ready}, {type: PodResizePending, reason: Infeasible}]";

    /// In the YAML, `<3>` stands for a request and a limit of 3 CPUs.
    fn pod(yaml: &str) -> Pod {
        let mut yaml = yaml.to_owned();
        for cpu in 0..10 {
            let resources =
                format!("resources: {{requests: {{cpu: {cpu}}}, limits: {{cpu: {cpu}}}}}");
            yaml = yaml.replace(&format!("<{cpu}>"), &resources);
        }
        serde_saphyr::from_str(&yaml).unwrap()
    }

    /// The CPUs under each way of counting a resize, from the oldest to the newest.
    fn cpu(side: Side, yaml: &str) -> [f64; 3] {
        [Ignored, LargestOfEachContainer, LargestSum].map(|resize| {
            let total = total(&pod(yaml), side, resize);
            total.get("cpu").map_or(0.0, |cpu| cpu.to_f64())
        })
    }

    fn requests(yaml: &str) -> [f64; 3] {
        cpu(Side::Requests, yaml)
    }

    /// One container that asks for `spec`, with these fields in its status and in the pod's.
    fn resizing(spec: u32, status: &str, conditions: &str) -> String {
        format!(
            "spec: {{containers: [{{name: a, <{spec}>}}]}}\n\
             status: {{containerStatuses: [{{name: a, {status}}}], {conditions}}}"
        )
    }

    #[test]
    fn containers_add_up_with_their_sidecars() {
        let pod =
            "spec: {containers: [{<2>}, {<3>}], initContainers: [{restartPolicy: Always, <4>}]}";
        assert_eq!(requests(pod), [9.0; 3]);
    }

    #[test]
    fn an_init_container_runs_beside_only_the_sidecars_before_it() {
        let sidecar = "{restartPolicy: Always, <1>}";
        let pod = |init: &str| format!("spec: {{containers: [{{<1>}}], initContainers: [{init}]}}");
        assert_eq!(
            requests(&pod(&format!("{{<3>}}, {{<2>}}, {sidecar}"))),
            [3.0; 3]
        );
        assert_eq!(requests(&pod(&format!("{sidecar}, {{<3>}}"))), [4.0; 3]);
    }

    #[test]
    fn each_side_counts_its_own_amounts() {
        let pod = "spec: {containers: [{resources: {requests: {cpu: 1}, limits: {cpu: 2}}}]}";
        assert_eq!(requests(pod), [1.0; 3]);
        assert_eq!(cpu(Side::Limits, pod), [2.0; 3]);
    }

    #[test]
    fn what_a_pod_states_as_a_whole_replaces_only_the_resources_that_it_may_state() {
        let each = |n| {
            format!(
                "resources: {{requests: {{cpu: {n}, memory: {n}, hugepages-2Mi: {n}, x.io/gpu: {n}}}}}"
            )
        };
        let pod = pod(&format!(
            "spec: {{containers: [{{{}}}], {}}}",
            each(1),
            each(5)
        ));
        assert_eq!(
            format!("{:?}", total(&pod, Side::Requests, Ignored)),
            r#"{"cpu": 5, "hugepages-2Mi": 5, "memory": 5, "x.io/gpu": 1}"#
        );
    }

    #[test]
    fn overhead_adds_to_any_request() {
        assert_eq!(
            requests("spec: {containers: [{<2>}], overhead: {cpu: 3}}"),
            [5.0; 3]
        );
        assert_eq!(requests("spec: {overhead: {cpu: 3}}"), [3.0; 3]);
    }

    #[test]
    fn overhead_adds_only_to_a_limit_that_is_set() {
        let limits = |container| {
            cpu(
                Side::Limits,
                &format!("spec: {{containers: [{container}], overhead: {{cpu: 3}}}}"),
            )
        };
        assert_eq!(
            ["{<2>}", "{<0>}", "{}"].map(limits),
            [[5.0; 3], [0.0; 3], [0.0; 3]]
        );
    }

    #[test]
    fn a_resizing_container_counts_the_largest_of_its_amounts() {
        assert_eq!(
            requests(&resizing(4, "<1>, allocatedResources: {cpu: 2}", "")),
            [4.0; 3]
        );
        assert_eq!(
            requests(&resizing(1, "<4>, allocatedResources: {cpu: 2}", "")),
            [1.0, 4.0, 4.0]
        );
        assert_eq!(
            requests(&resizing(1, "<2>, allocatedResources: {cpu: 4}", "")),
            [1.0, 4.0, 4.0]
        );
    }

    #[test]
    fn what_is_allocated_is_no_limit() {
        let pod = resizing(1, "<2>, allocatedResources: {cpu: 4}", "");
        assert_eq!(cpu(Side::Limits, &pod), [1.0, 2.0, 2.0]);
    }

    #[test]
    fn a_status_without_resources_counts_only_in_the_largest_sum() {
        assert_eq!(
            requests(&resizing(1, "allocatedResources: {cpu: 4}", "")),
            [1.0, 1.0, 4.0]
        );
    }

    #[test]
    fn an_infeasible_spec_holds_nothing() {
        let pod = resizing(4, "<1>, allocatedResources: {cpu: 2}", INFEASIBLE);
        assert_eq!(requests(&pod), [4.0, 2.0, 2.0]);
        assert_eq!(requests(&pod.replace("Infeasible", "Deferred")), [4.0; 3]);
        assert_eq!(
            requests(&pod.replace("PodResizePending", "Other")),
            [4.0; 3]
        );
    }

    #[test]
    fn cpu_that_moves_between_containers_counts_twice_unless_sums_are_compared() {
        let pod = "spec: {containers: [{name: a, <3>}, {name: b, <1>}]}
status: {containerStatuses: [{name: a, <1>}, {name: b, <3>}]}";
        assert_eq!(requests(pod), [4.0, 6.0, 4.0]);
    }

    #[test]
    fn the_status_of_a_plain_init_container_counts_only_in_the_largest_sum() {
        let pod = "spec: {initContainers: [{name: a, <1>}]}
status: {initContainerStatuses: [{name: a, <5>}]}";
        assert_eq!(requests(pod), [1.0, 1.0, 5.0]);
    }

    #[test]
    fn in_a_sum_a_status_that_lacks_an_amount_has_the_one_before_it() {
        let pod = |status: &str| {
            format!(
                "spec: {{containers: [{{name: a, <1>}}, {{name: b, <1>}}]}}\n\
                 status: {{containerStatuses: [{status}]}}"
            )
        };
        let nothing_allocated = pod("{name: a, <0>}, {name: b, allocatedResources: {cpu: 4}}");
        assert_eq!(requests(&nothing_allocated)[2], 5.0);
        let nothing_actuated = pod("{name: a, allocatedResources: {cpu: 2}}, {name: b, <4>}");
        assert_eq!(requests(&nothing_actuated)[2], 6.0);
    }
}
