//! What a pod requests and is limited to in all, from its containers, their statuses and its overhead.

use serde::Deserialize;

use super::{
    pods::{Pod, is_hugepages},
    versions::Resize,
};
use crate::quota::{Quantity, values::limits::Amounts};

/// A container, or its status.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    name: String,
    restart_policy: String,
    /// In a status, what the container runs with.
    resources: Option<Resources>,
    /// The requests that the kubelet has set aside.
    allocated_resources: Amounts,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Resources {
    requests: Amounts,
    limits: Amounts,
}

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
        // No limit stays no limit.
        if side == Side::Requests
            || total
                .get(name)
                .is_some_and(|limit| *limit != Quantity::ZERO)
        {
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
    let pending = pod
        .status
        .conditions
        .iter()
        .find(|condition| condition.r#type == "PodResizePending");
    if pending.is_some_and(|pending| pending.reason == "Infeasible") {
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
        most.entry(name.clone())
            .and_modify(|most| *most = (*amount).max(*most))
            .or_insert(*amount);
    }
}
