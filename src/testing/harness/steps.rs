//! The turns that a harness has run.

use std::{fmt, ops::Deref, time::Duration};

use crate::controller::{Key, Stepped};

/// One turn of one key.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// The controller's name.
    pub controller: String,
    /// What it reconciled.
    pub key: Key,
    /// Each write that the server accepted, as in `PATCH deployments.apps/status web`. An object
    /// outside the test's namespace has its own before its name.
    pub writes: Vec<String>,
    /// Why it failed, with every source.
    pub error: Option<String>,
    /// When it has asked to run again.
    pub requeue_after: Option<Duration>,
}

impl Step {
    pub(super) fn new(controller: &str, stepped: Stepped, home: &str) -> Self {
        let mut writes = Vec::new();
        for mut write in stepped.writes {
            if write.namespace == home {
                write.namespace.clear();
            }
            writes.push(write.to_string());
        }
        Self {
            controller: controller.into(),
            key: stepped.key,
            writes,
            error: stepped.error,
            requeue_after: stepped.requeue_after,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} on {} wrote [{}]",
            self.controller,
            self.key.name,
            self.writes.join(", ")
        )?;
        match &self.error {
            Some(error) => write!(f, " and failed: {error}"),
            None => Ok(()),
        }
    }
}

/// Turns in the order that they ran in. It derefs to a slice.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Steps(pub(super) Vec<Step>);

impl Steps {
    /// The writes of all of them.
    pub fn writes(&self) -> Vec<&str> {
        let writes = self.0.iter().flat_map(|step| &step.writes);
        writes.map(String::as_str).collect()
    }

    /// The errors of those that failed.
    pub fn errors(&self) -> Vec<&str> {
        self.0
            .iter()
            .filter_map(|step| step.error.as_deref())
            .collect()
    }
}

impl Deref for Steps {
    type Target = [Step];

    fn deref(&self) -> &[Step] {
        &self.0
    }
}

/// A line for each.
impl fmt::Display for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for step in &self.0 {
            writeln!(f, "{step}")?;
        }
        Ok(())
    }
}
