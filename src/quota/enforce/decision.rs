//! The answer to one write.

use crate::crds::Enforcement;

/// The default admits, with no warning.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Decision {
    /// The first reason to refuse the write.
    pub refusal: Option<String>,
    pub warnings: Vec<String>,
    /// That of the refusal. Without one, that of a warning: [`Ground::Unchecked`] if any has it.
    pub ground: Option<Ground>,
}

/// What kind of thing speaks against a write.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Ground {
    /// It does not fit in the quota of this name.
    Exceeded { quota: String },
    /// The QuotaRule of this name cannot tell what the object uses of a key.
    Untold { key: String, rule: String },
    /// It does not fit in a SharedQuota, or Kubernetes is about to refuse it.
    Shared,
    /// It could not be checked, through no fault of the object.
    Unchecked,
}

impl Decision {
    /// Adds something that speaks against the write. Only under `Deny` does that refuse it.
    pub fn add_objection(&mut self, enforcement: Enforcement, ground: Ground, message: String) {
        let mut objection = Self {
            ground: Some(ground),
            ..Self::default()
        };
        if enforcement == Enforcement::Deny {
            objection.refusal = Some(message);
        } else {
            objection.warnings.push(message);
        }
        self.merge(objection);
    }

    /// Says that its objections are those of a SharedQuota.
    pub fn of_shared_quota(mut self, name: &str) -> Self {
        for message in self.refusal.iter_mut().chain(&mut self.warnings) {
            *message = format!("SharedQuota {name}: {message}");
        }
        if self
            .ground
            .as_ref()
            .is_some_and(|ground| *ground != Ground::Unchecked)
        {
            self.ground = Some(Ground::Shared);
        }
        self
    }

    /// Adds the objections of a later part of the same check.
    pub fn merge(&mut self, later: Self) {
        self.warnings.extend(later.warnings);
        if self.refusal.is_some() || later.ground.is_none() {
            return;
        }
        if later.refusal.is_some() || self.ground != Some(Ground::Unchecked) {
            self.ground = later.ground;
        }
        self.refusal = later.refusal;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exceeded(quota: &str) -> Ground {
        Ground::Exceeded {
            quota: quota.into(),
        }
    }

    #[test]
    fn the_first_objection_under_deny_is_the_refusal() {
        let mut decision = Decision::default();
        decision.add_objection(Enforcement::Warn, Ground::Unchecked, "a".into());
        decision.add_objection(Enforcement::Deny, exceeded("b"), "b".into());
        decision.add_objection(Enforcement::Deny, exceeded("c"), "c".into());
        assert_eq!(
            decision,
            Decision {
                refusal: Some("b".into()),
                warnings: vec!["a".into()],
                ground: Some(exceeded("b")),
            }
        );
    }

    #[test]
    fn a_later_warning_does_not_hide_a_failed_check() {
        let mut decision = Decision::default();
        decision.add_objection(Enforcement::Warn, Ground::Unchecked, "a".into());
        decision.add_objection(Enforcement::Warn, exceeded("b"), "b".into());
        assert_eq!(decision.ground, Some(Ground::Unchecked));
    }
}
