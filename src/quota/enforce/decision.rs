//! The answer to one write.

use crate::crds::Enforcement;

/// The default admits, with no warning.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Decision {
    /// The first reason to refuse the write.
    pub refusal: Option<String>,
    pub warnings: Vec<String>,
}

impl Decision {
    /// Adds something that speaks against the write. Only under `Deny` does that refuse it.
    pub fn add_objection(&mut self, enforcement: Enforcement, message: String) {
        if enforcement != Enforcement::Deny {
            self.warnings.push(message);
        } else if self.refusal.is_none() {
            self.refusal = Some(message);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_objection_under_deny_is_the_refusal() {
        let mut decision = Decision::default();
        decision.add_objection(Enforcement::Warn, "a".into());
        decision.add_objection(Enforcement::Deny, "b".into());
        decision.add_objection(Enforcement::Deny, "c".into());
        assert_eq!(
            decision,
            Decision {
                refusal: Some("b".into()),
                warnings: vec!["a".into()]
            }
        );
    }
}
