//! One view as its store knows it: what it covers, and who listens to it.

use std::sync::{Arc, Weak};

use super::{
    Status,
    mailbox::{Exit, Letter, Mailbox},
    namespaces::Coverage,
    record::{Detail, Format, Record},
};

/// What a view asks of its store.
#[derive(Debug, Clone)]
pub(super) struct Demand {
    /// `None` takes whichever version the store has.
    pub version: Option<String>,
    pub detail: Detail,
    pub cached: bool,
}

impl Demand {
    pub fn accepts_version(&self, version: &str) -> bool {
        self.version.as_ref().is_none_or(|wanted| wanted == version)
    }

    pub fn is_met_by(&self, format: &Format) -> bool {
        self.cached
            && format.detail.includes(self.detail)
            && self.accepts_version(&format.served.version)
    }
}

pub(super) struct Reader {
    pub demand: Demand,
    /// The namespaces that the view asks for.
    pub asked: Coverage,
    /// Whether it asks for anything at all, which is what counts for a cluster-scoped resource.
    pub active: bool,
    /// Why `asked` may be incomplete, while the namespaces to match against are not known.
    pub unresolved: Option<Status>,
    /// The namespaces that it gets, after the policy and the resource's own scope.
    pub coverage: Coverage,
    /// Whether the policy allows caching.
    pub cached: bool,
    pub status: Status,
    /// Whether each of its namespaces has been synced or failed at one time.
    pub settled: bool,
    pub listeners: Vec<Weak<Mailbox>>,
}

/// One step of one name in a store.
pub(super) struct Transition<'a> {
    pub old: Option<&'a Arc<Record>>,
    pub new: Option<&'a Arc<Record>>,
    /// The final state of a deleted object, if the server told it.
    pub last: Option<&'a Arc<Record>>,
    /// What it means if the object of `old` is not that of `new`.
    pub exit: Exit,
    pub listed: bool,
}

impl Reader {
    pub fn sees(&self, record: &Record) -> bool {
        self.demand.is_met_by(&record.shape.format) && self.coverage.contains(&record.namespace)
    }

    pub fn mailboxes(&self) -> impl Iterator<Item = Arc<Mailbox>> {
        self.listeners.iter().filter_map(Weak::upgrade)
    }

    /// Tells the listeners what a transition means from this view.
    pub fn announce(&self, step: &Transition<'_>) {
        for mailbox in self.mailboxes() {
            let same_object = step
                .old
                .zip(step.new)
                .is_some_and(|(old, new)| old.uid() == new.uid());
            match (
                step.old.filter(|old| self.sees(old)),
                step.new.filter(|new| self.sees(new)),
            ) {
                (Some(old), Some(new)) if old.is_at(new.uid(), new.version) => {
                    mailbox.reformat(old, new)
                }
                (Some(old), Some(new)) if same_object => {
                    mailbox.post(
                        Some(old),
                        Letter::Updated {
                            old: old.clone(),
                            new: new.clone(),
                        },
                    );
                }
                (old, new) => {
                    if let Some(old) = old {
                        let last = step
                            .last
                            .filter(|last| last.uid() == old.uid())
                            .unwrap_or(old)
                            .clone();
                        let exit = if same_object {
                            Exit::Unfollowed
                        } else {
                            step.exit
                        };
                        mailbox.post(Some(old), Letter::Left { last, exit });
                    }
                    if let Some(new) = new {
                        mailbox.post(
                            None,
                            Letter::Added {
                                new: new.clone(),
                                listed: step.listed,
                            },
                        );
                    }
                }
            }
        }
    }
}
