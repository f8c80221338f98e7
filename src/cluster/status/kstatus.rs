//! The rules by which kstatus (`sigs.k8s.io/cli-utils`) tells whether an object is ready.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::readiness::Readiness;
use crate::cluster::json::{group_and_kind, items, text};

/// An unschedulable pod has failed only when it is this old.
const SCHEDULING: SignedDuration = SignedDuration::from_secs(15);

/// `Err` ends the judgement with that answer.
type Judgement = Result<(), Readiness>;

impl Readiness {
    /// Judges an object's JSON by the rules of kstatus, which Flux, Helm and kpt also wait by. Its
    /// `Failed` is `Stalled`, and its `InProgress` and `Terminating` are `Reconciling`.
    pub fn of(object: &Value) -> Self {
        let object = Object(object);
        let judgement = object
            .judge_any_kind()
            .and_then(|()| object.judge_its_kind());
        judgement.err().unwrap_or(Readiness::ready("Current", ""))
    }
}

fn in_progress(message: impl ToString) -> Judgement {
    Err(Readiness::reconciling("InProgress", message))
}

fn failed(message: impl ToString) -> Judgement {
    Err(Readiness::stalled("Failed", message))
}

/// `what` is as in "2 of 3 replicas are ready".
fn at_least(found: i64, wanted: i64, what: &str) -> Judgement {
    if found < wanted {
        return in_progress(format!("{found} of {wanted} {what}"));
    }
    Ok(())
}

/// What a condition says of itself.
fn cause(condition: &Value) -> String {
    let parts = ["message", "reason", "type"].map(|field| text(&condition[field]));
    let first = parts.into_iter().find(|part| !part.is_empty());
    first.unwrap_or_default().into()
}

struct Object<'a>(&'a Value);

impl Object<'_> {
    fn status(&self, field: &str) -> &Value {
        &self.0["status"][field]
    }

    fn count(&self, field: &str) -> i64 {
        self.status(field).as_i64().unwrap_or(0)
    }

    fn replicas(&self) -> i64 {
        self.0["spec"]["replicas"].as_i64().unwrap_or(1)
    }

    /// Null if it has none of this type.
    fn condition(&self, kind: &str) -> &Value {
        let mut conditions = items(self.status("conditions")).iter();
        let found = conditions.find(|condition| condition["type"] == kind);
        found.unwrap_or(&Value::Null)
    }

    fn holds(&self, kind: &str) -> bool {
        self.condition(kind)["status"] == "True"
    }

    fn judge_any_kind(&self) -> Judgement {
        let metadata = &self.0["metadata"];
        if !metadata["deletionTimestamp"].is_null() {
            return Err(Readiness::reconciling("Terminating", "it is being deleted"));
        }
        if let Some(generation) = metadata["generation"].as_i64()
            && let Some(observed) = self.status("observedGeneration").as_i64()
            && observed != generation
        {
            return in_progress("its controller has not seen its spec yet");
        }
        for condition in items(self.status("conditions")) {
            match (text(&condition["type"]), text(&condition["status"])) {
                ("Reconciling", "True") => return in_progress(cause(condition)),
                ("Stalled", "True") => return failed(cause(condition)),
                _ => {}
            }
        }
        Ok(())
    }

    fn judge_its_kind(&self) -> Judgement {
        match group_and_kind(self.0) {
            ("apps", "Deployment") => self.deployment(),
            ("apps", "StatefulSet") => self.stateful_set(),
            ("apps", "DaemonSet") => self.daemon_set(),
            ("apps", "ReplicaSet") => self.replica_set(),
            ("batch", "Job") => self.job(),
            ("", "Pod") => self.pod(),
            ("", "PersistentVolumeClaim") if self.status("phase") != "Bound" => {
                in_progress("it is not bound")
            }
            ("", "Service") => self.service(),
            ("apiextensions.k8s.io", "CustomResourceDefinition") => self.definition(),
            _ => match self.condition("Ready") {
                ready if matches!(text(&ready["status"]), "False" | "Unknown") => {
                    in_progress(cause(ready))
                }
                _ => Ok(()),
            },
        }
    }

    fn no_surplus(&self) -> Judgement {
        match self.count("replicas").saturating_sub(self.replicas()) {
            surplus @ 1.. => in_progress(format!("{surplus} old replicas have yet to end")),
            _ => Ok(()),
        }
    }

    fn deployment(&self) -> Judgement {
        let progressing = self.condition("Progressing");
        if progressing["reason"] == "ProgressDeadlineExceeded" {
            return failed("its progress deadline has passed");
        }
        let wanted = self.replicas();
        let updated = self.count("updatedReplicas");
        at_least(self.count("replicas"), wanted, "replicas exist")?;
        at_least(updated, wanted, "replicas are updated")?;
        self.no_surplus()?;
        at_least(
            self.count("availableReplicas"),
            updated,
            "replicas are available",
        )?;
        at_least(self.count("readyReplicas"), wanted, "replicas are ready")?;
        // With no deadline, its controller sets no such condition.
        let deadline = self.0["spec"]["progressDeadlineSeconds"].as_i64();
        let has_rolled_out = deadline.is_none_or(|seconds| seconds == i64::from(i32::MAX))
            || (self.holds("Progressing") && progressing["reason"] == "NewReplicaSetAvailable");
        if !has_rolled_out || !self.holds("Available") {
            return in_progress("it is not available yet");
        }
        Ok(())
    }

    fn stateful_set(&self) -> Judgement {
        let strategy = &self.0["spec"]["updateStrategy"];
        if strategy["type"] == "OnDelete" {
            return Ok(());
        }
        let wanted = self.replicas();
        at_least(self.count("replicas"), wanted, "replicas exist")?;
        at_least(self.count("readyReplicas"), wanted, "replicas are ready")?;
        self.no_surplus()?;
        if let Some(partition) = strategy["rollingUpdate"]["partition"].as_i64() {
            let to_update = wanted.saturating_sub(partition);
            return at_least(
                self.count("updatedReplicas"),
                to_update,
                "replicas are updated",
            );
        }
        at_least(
            self.count("currentReplicas"),
            wanted,
            "replicas are current",
        )?;
        if self.status("currentRevision") != self.status("updateRevision") {
            return in_progress("its update has not finished");
        }
        Ok(())
    }

    fn daemon_set(&self) -> Judgement {
        let wanted = self.status("desiredNumberScheduled").as_i64();
        let (Some(wanted), false) = (wanted, self.status("observedGeneration").is_null()) else {
            return in_progress("its controller has not seen it yet");
        };
        at_least(
            self.count("currentNumberScheduled"),
            wanted,
            "pods are scheduled",
        )?;
        at_least(
            self.count("updatedNumberScheduled"),
            wanted,
            "pods are updated",
        )?;
        at_least(self.count("numberAvailable"), wanted, "pods are available")?;
        at_least(self.count("numberReady"), wanted, "pods are ready")
    }

    fn replica_set(&self) -> Judgement {
        if self.holds("ReplicaFailure") {
            return in_progress(cause(self.condition("ReplicaFailure")));
        }
        let wanted = self.replicas();
        at_least(
            self.count("fullyLabeledReplicas"),
            wanted,
            "replicas are labelled",
        )?;
        at_least(
            self.count("availableReplicas"),
            wanted,
            "replicas are available",
        )?;
        at_least(self.count("readyReplicas"), wanted, "replicas are ready")?;
        self.no_surplus()
    }

    /// One that is running counts as ready.
    fn job(&self) -> Judgement {
        if self.holds("Failed") {
            return failed(cause(self.condition("Failed")));
        }
        if self.status("startTime").is_null() && !self.holds("Complete") && !self.holds("Suspended")
        {
            return in_progress("it has not started");
        }
        Ok(())
    }

    /// One that has ended counts as ready, also if it has failed.
    fn pod(&self) -> Judgement {
        let is_crashing =
            |container: &Value| container["state"]["waiting"]["reason"] == "CrashLoopBackOff";
        match text(self.status("phase")) {
            "Succeeded" | "Failed" => Ok(()),
            "Running" if self.holds("Ready") => Ok(()),
            "Running"
                if items(self.status("containerStatuses"))
                    .iter()
                    .any(is_crashing) =>
            {
                failed("a container keeps crashing")
            }
            "Running" => in_progress("it is running, and not ready"),
            "Pending" if self.is_unschedulable() => failed("it cannot be scheduled"),
            _ => in_progress("it is not running yet"),
        }
    }

    fn is_unschedulable(&self) -> bool {
        let scheduled = self.condition("PodScheduled");
        let created = text(&self.0["metadata"]["creationTimestamp"]).parse::<Timestamp>();
        scheduled["status"] == "False"
            && scheduled["reason"] == "Unschedulable"
            && created.is_ok_and(|created| Timestamp::now().duration_since(created) >= SCHEDULING)
    }

    fn service(&self) -> Judgement {
        let spec = &self.0["spec"];
        if spec["type"] == "LoadBalancer" && text(&spec["clusterIP"]).is_empty() {
            return in_progress("it has no cluster IP");
        }
        Ok(())
    }

    fn definition(&self) -> Judgement {
        let names = self.condition("NamesAccepted");
        let established = self.condition("Established");
        if names["status"] == "False" {
            failed(cause(names))
        } else if established["status"] == "False" && established["reason"] != "Installing" {
            failed(cause(established))
        } else if self.holds("Established") {
            Ok(())
        } else {
            in_progress("it is being installed")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Standing::{self, *};

    const ROLLED_OUT: &str =
        "replicas: 2, updatedReplicas: 2, availableReplicas: 2, readyReplicas: 2";
    const AVAILABLE: &str = "{type: Available, status: 'True'}";

    fn standing(kind: &str, body: &str) -> Standing {
        let (api_version, kind) = kind.split_once(' ').unwrap();
        let yaml = format!("{{apiVersion: {api_version}, kind: {kind}, {body}}}");
        Readiness::of(&serde_saphyr::from_str(&yaml).unwrap()).standing
    }

    #[test]
    fn a_deployment_is_ready_when_its_rollout_has_ended() {
        let with = |spec: &str, status: &str| {
            standing(
                "apps/v1 Deployment",
                &format!("spec: {{{spec}}}, status: {{{status}}}"),
            )
        };
        let done = format!("{ROLLED_OUT}, conditions: [{AVAILABLE}]");
        assert_eq!(with("replicas: 2", &done), Ready);
        assert_eq!(with("replicas: 3", &done), Reconciling);
        assert_eq!(with("replicas: 1", &done), Reconciling);
        assert_eq!(with("replicas: 2", ROLLED_OUT), Reconciling);
        assert_eq!(
            with("replicas: 2, progressDeadlineSeconds: 9", &done),
            Reconciling
        );
        let late = "conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]";
        assert_eq!(with("replicas: 2", late), Stalled);
    }

    #[test]
    fn each_kind_has_its_rules() {
        let unschedulable = "status: {phase: Pending, conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}";
        let old_unschedulable =
            format!("metadata: {{creationTimestamp: '2020-01-01T00:00:00Z'}}, {unschedulable}");
        let set = "replicas: 1, readyReplicas: 1, currentReplicas: 1, currentRevision: a";
        let daemons = "observedGeneration: 1, desiredNumberScheduled: 1, currentNumberScheduled: 1, updatedNumberScheduled: 1, numberAvailable: 1";
        let definition = "apiextensions.k8s.io/v1 CustomResourceDefinition";
        for (kind, body, expected) in [
            ("v1 ConfigMap", "data: {}", Ready),
            (
                "v1 ConfigMap",
                "metadata: {deletionTimestamp: now}",
                Reconciling,
            ),
            (
                "a/v1 Own",
                "metadata: {generation: 2}, status: {observedGeneration: 1}",
                Reconciling,
            ),
            (
                "a/v1 Own",
                "status: {conditions: [{type: Ready, status: Unknown}]}",
                Reconciling,
            ),
            (
                "a/v1 Own",
                "status: {conditions: [{type: Stalled, status: 'True'}]}",
                Stalled,
            ),
            ("a/v1 Deployment", "status: 7", Ready),
            (
                "v1 PersistentVolumeClaim",
                "status: {phase: Pending}",
                Reconciling,
            ),
            ("v1 Service", "spec: {type: LoadBalancer}", Reconciling),
            ("v1 Pod", "status: {phase: Failed}", Ready),
            ("v1 Pod", "status: {phase: Running}", Reconciling),
            (
                "v1 Pod",
                "status: {phase: Running, containerStatuses: [{state: {waiting: {reason: CrashLoopBackOff}}}]}",
                Stalled,
            ),
            ("v1 Pod", &old_unschedulable, Stalled),
            ("batch/v1 Job", "status: {}", Reconciling),
            ("batch/v1 Job", "status: {startTime: now}", Ready),
            (
                "batch/v1 Job",
                "status: {conditions: [{type: Failed, status: 'True'}]}",
                Stalled,
            ),
            (
                "apps/v1 StatefulSet",
                &format!("status: {{{set}, updateRevision: a}}"),
                Ready,
            ),
            (
                "apps/v1 StatefulSet",
                &format!("status: {{{set}, updateRevision: b}}"),
                Reconciling,
            ),
            (
                "apps/v1 StatefulSet",
                "spec: {updateStrategy: {type: OnDelete}}",
                Ready,
            ),
            (
                "apps/v1 DaemonSet",
                "status: {desiredNumberScheduled: 0}",
                Reconciling,
            ),
            (
                "apps/v1 DaemonSet",
                &format!("status: {{{daemons}}}"),
                Reconciling,
            ),
            (
                "apps/v1 DaemonSet",
                &format!("status: {{{daemons}, numberReady: 1}}"),
                Ready,
            ),
            ("apps/v1 ReplicaSet", "spec: {replicas: 0}", Ready),
            ("apps/v1 ReplicaSet", "spec: {replicas: 1}", Reconciling),
            (definition, "status: {}", Reconciling),
            (
                definition,
                "status: {conditions: [{type: NamesAccepted, status: 'False'}]}",
                Stalled,
            ),
            (
                definition,
                "status: {conditions: [{type: Established, status: 'True'}]}",
                Ready,
            ),
        ] {
            assert_eq!(standing(kind, body), expected, "{kind} {body}");
        }
    }
}
