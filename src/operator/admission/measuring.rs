//! The part of a check whose cost the writer decides. It runs on a worker, and does no I/O.

use std::{sync::Arc, time::Instant};

use serde_json::Value;

use super::{
    measure::{NamedRule, measure},
    shared::{Applying, Subject},
};
use crate::{
    cache::Entry,
    connection::{ResourceName, Served},
    crds::Enforcement,
    quota::{
        Demand, Limits, Registry, Unknown,
        enforce::{Account, ChargeRequest, Decision, Write},
        shared::SharedTable,
    },
    webhook::serving::review::{Request, decode},
};

pub(super) struct Measuring {
    pub request: Arc<Request>,
    pub resource: ResourceName,
    /// Those that the namespace's own `quotas` limit.
    pub rules: Vec<NamedRule>,
    pub quotas: Vec<Limits>,
    pub shared: Vec<Applying>,
    pub table: Arc<SharedTable>,
    pub registry: Registry,
    /// The written resource, if Kubernetes' own keys are to be measured.
    pub served: Option<Arc<Served>>,
    /// For a request to the scale subresource, the whole object before and after.
    pub scaled: Option<(Value, Value)>,
    pub deadline: Instant,
}

pub(super) struct Measured {
    /// What is wrong with the object itself.
    pub decision: Decision,
    /// What the write asks of each account that it adds to.
    pub requests: Vec<(Account, ChargeRequest)>,
    /// What it asks of Kubernetes' keys, if it would take room from a SharedQuota that denies.
    pub draining: Option<Demand>,
}

impl Measuring {
    pub fn run(mut self) -> serde_json::Result<Measured> {
        let old = decode(self.request.old_object.as_ref())?;
        let new = decode(self.request.object.as_ref())?;
        // A Scale has the UID and the resourceVersion of its object, as the write found it.
        let write = self.write(&old, &new);
        let (old, new) = self.scaled.take().unwrap_or((old, new));
        let demand = self
            .served
            .as_ref()
            .map(|served| self.demand(served, &old, &new));

        let mut decision = Decision::default();
        let mut requests = Vec::new();
        let mut may_drain = false;
        let subject = Subject {
            write: &write,
            old: &old,
            new: &new,
            demand: demand.as_ref(),
            deadline: self.deadline,
        };
        for applying in &self.shared {
            let (own, request) = applying.measure(&self.table, &subject);
            decision.merge(own);
            may_drain |=
                !request.is_free() && applying.shared.spec.enforcement == Enforcement::Deny;
            requests.push((Account::Shared(applying.shared.name().into()), request));
        }
        let measurements = measure(&self.rules, &old, &new, self.deadline, &mut decision);
        let namespace = self.request.namespace.clone().unwrap_or_default();
        let request = ChargeRequest::new(write, &measurements, self.quotas);
        requests.push((Account::Namespace(namespace), request));
        requests.retain(|(_, request)| !request.is_free());
        Ok(Measured {
            decision,
            requests,
            draining: match demand {
                Some(Ok(demand)) if may_drain => Some(demand),
                _ => None,
            },
        })
    }

    fn demand(&self, served: &Arc<Served>, old: &Value, new: &Value) -> Result<Demand, Unknown> {
        let entry =
            |object: &Value| Entry::detached(served.clone(), object).map_err(Unknown::because);
        let mut new = new.clone();
        // That the last resize was infeasible says nothing about this one, which has to fit.
        if self.request.sub_resource.as_deref() == Some("resize")
            && let Some(status) = new.get_mut("status").and_then(Value::as_object_mut)
        {
            status.remove("conditions");
        }
        let old = (!old.is_null()).then(|| entry(old)).transpose()?;
        Demand::new(&self.registry, old.as_ref(), &entry(&new)?)
    }

    fn write(&self, old: &Value, new: &Value) -> Write {
        let object = if old.is_null() { new } else { old };
        let replaced_version = old["metadata"]["resourceVersion"].as_str();
        Write {
            resource: self.resource.clone(),
            uid: object["metadata"]["uid"]
                .as_str()
                .unwrap_or_default()
                .into(),
            replaces: replaced_version
                .and_then(|version| version.parse().ok())
                .unwrap_or(0),
            dry_run: self.request.dry_run,
        }
    }
}
