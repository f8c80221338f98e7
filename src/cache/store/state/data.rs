//! The state of a store: its records, its readers, and the watches between them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Policy, State, Status,
    mailbox::{Exit, Letter},
    namespaces::Coverage,
    plan::{self, Situation, Verdict, WIDE},
    reader::{Demand, Reader, Transition},
    record::{Format, Record},
    store::Feed,
    table::Table,
};
use crate::connection::{ResourceName, Served};

pub(super) struct Shelf {
    pub table: Table,
    pub readers: HashMap<u64, Reader>,
    /// By namespace, and [`WIDE`] for the cluster-wide one.
    pub watches: BTreeMap<String, Slot>,
    /// The version that typed readers have asked for.
    pub pinned: Option<String>,
    pub served: Result<Arc<Served>, Status>,
    pub verdict: Verdict,
    /// Numbers readers, watches and lists.
    pub serial: u64,
}

/// One watch, and how it is doing.
pub(super) struct Slot {
    pub id: u64,
    pub format: Format,
    pub status: Status,
    /// The format in which the table has held all of this watch's objects, if it ever has.
    pub held: Option<Format>,
    /// The resourceVersion up to which every change has been applied.
    pub progress: u64,
    pub listed_at: Option<Instant>,
    /// The namespaces that it took over from synced watches as its list began, with their progress.
    /// The table may be ahead of that list there.
    pub inherited: HashMap<String, u64>,
    pub _task: Option<AbortOnDropHandle<()>>,
}

impl Shelf {
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Whether a new reader can share this store without changing the version that others see.
    pub fn can_serve(&self, demand: &Demand) -> bool {
        let version =
            self.pinned
                .as_ref()
                .or(self.served.as_ref().ok().map(|served| &served.version));
        version.is_none_or(|version| demand.accepts_version(version))
    }

    /// The watch that serves a namespace.
    pub fn route(&self, namespace: &str) -> Option<&Slot> {
        self.watches
            .get(namespace)
            .or_else(|| self.watches.get(WIDE))
    }

    /// Whether this feed is the one that writes to this namespace, and this version is news there.
    pub fn takes(&self, namespace: &str, version: u64, feed: &Feed) -> bool {
        let is_news = |slot: &Slot| {
            slot.inherited
                .get(namespace)
                .is_none_or(|known| version > *known)
        };
        self.route(namespace)
            .is_some_and(|slot| slot.id == feed.id && is_news(slot))
    }

    /// A feed's slot, unless the feed has been replaced.
    pub fn slot(&mut self, feed: &Feed) -> Option<&mut Slot> {
        self.watches
            .get_mut(&feed.namespace)
            .filter(|slot| slot.id == feed.id)
    }

    pub fn announce(&self, step: &Transition<'_>) {
        self.readers
            .values()
            .for_each(|reader| reader.announce(step));
    }

    pub fn announce_exits(&self, records: &[Arc<Record>], exit: Exit) {
        for old in records {
            self.announce(&Transition {
                old: Some(old),
                new: None,
                last: None,
                exit,
                listed: true,
            });
        }
    }

    /// Works out what each reader covers, and tells its listeners what came in and what went out.
    pub fn update_coverage(&mut self, resource: &ResourceName, policy: &Policy) {
        let cluster_scoped = self.served.as_ref().is_ok_and(|served| !served.namespaced);
        for reader in self.readers.values_mut() {
            reader.cached = reader.demand.cached && !policy.uncached.contains(resource);
            let coverage = match policy.confined.get(resource) {
                // Until the resource is served again its scope is unknown, and its records stay as they are.
                _ if self.served.is_err() && self.table.partition(WIDE).is_some() => continue,
                _ if cluster_scoped && reader.active => Coverage::all(),
                Some(allowed) => reader.asked.confined_to(allowed),
                None => reader.asked.clone(),
            };
            if coverage == reader.coverage {
                continue;
            }
            let before = std::mem::replace(&mut reader.coverage, coverage);
            for mailbox in reader.mailboxes() {
                for (namespace, partition) in self.table.partitions() {
                    let (was, is) = (
                        before.contains(namespace),
                        reader.coverage.contains(namespace),
                    );
                    let moved = partition.records().take_while(|_| was != is);
                    for record in
                        moved.filter(|record| reader.demand.is_met_by(&record.shape.format))
                    {
                        if is {
                            mailbox.post(
                                None,
                                Letter::Added {
                                    new: record.clone(),
                                    listed: true,
                                },
                            );
                        } else {
                            mailbox.post(
                                Some(record),
                                Letter::Left {
                                    last: record.clone(),
                                    exit: Exit::Unfollowed,
                                },
                            );
                        }
                    }
                }
            }
        }
    }

    /// Starts and ends watches so that they serve the readers. `listing` is a wide watch that is at
    /// the start of a list, and so can take over namespaces without another.
    pub fn update_watches(
        &mut self,
        listing: bool,
        start: impl Fn(Feed, Format) -> Option<AbortOnDropHandle<()>>,
    ) {
        let Ok(served) = self.served.clone() else {
            return self.watches.clear();
        };
        let readers = self
            .readers
            .values()
            .filter(|r| r.cached && served.watchable && r.demand.accepts_version(&served.version));
        let wanted = plan::plan(&Situation {
            demands: readers
                .map(|reader| (&reader.coverage, reader.demand.detail))
                .collect(),
            running: self
                .watches
                .iter()
                .map(|(namespace, slot)| (&**namespace, slot.format.detail))
                .collect(),
            verdict: self.verdict,
            secrets: served.name.is_secrets(),
        });
        let mut before = std::mem::take(&mut self.watches);
        let wide_held = before.get(WIDE).and_then(|slot| slot.held.clone());
        // The wide watch has been skipping the namespaces that had their own.
        let inherits = before
            .keys()
            .any(|namespace| !wanted.contains_key(namespace));
        for (namespace, detail) in wanted {
            let format = Format {
                served: served.clone(),
                detail,
            };
            let must_list = namespace == WIDE && inherits && !listing;
            let slot = match before.remove(&namespace) {
                Some(slot) if slot.format == format && !must_list => slot,
                replaced => {
                    let held = replaced.map_or_else(|| wide_held.clone(), |slot| slot.held);
                    let held = held.filter(|held| held.served.version == served.version);
                    let held = held.map(|held| Format {
                        detail: held.detail.common(detail),
                        ..held
                    });
                    let id = self.next_serial();
                    let _task = start(
                        Feed {
                            id,
                            namespace: namespace.clone(),
                        },
                        format.clone(),
                    );
                    let status = Status::new(State::Stale, "listing");
                    Slot {
                        id,
                        format,
                        status,
                        held,
                        progress: 0,
                        listed_at: None,
                        inherited: HashMap::new(),
                        _task,
                    }
                }
            };
            self.watches.insert(namespace, slot);
        }
        if let Some(wide) = self.watches.get_mut(WIDE).filter(|_| listing) {
            before
                .retain(|_, slot| slot.status.state == State::Synced && slot.format == wide.format);
            wide.inherited = before
                .into_iter()
                .map(|(namespace, slot)| (namespace, slot.progress))
                .collect();
        }
        if !self.watches.contains_key(WIDE) {
            if self.verdict == Verdict::Allowed || self.watches.is_empty() {
                self.verdict = Verdict::Untried;
            }
            let dropped = self
                .table
                .extract(|namespace| !self.watches.contains_key(namespace), |_| true);
            self.announce_exits(&dropped, Exit::Unfollowed);
        }
    }

    pub fn update_statuses(&mut self) {
        let assess = |(id, reader): (&u64, &Reader)| {
            let is_waiting = |status: &Status| status.state == State::Syncing;
            let is_waiting = || {
                self.served.is_err()
                    || reader.unresolved.iter().any(is_waiting)
                    || self.statuses(reader).any(|status| is_waiting(&status))
            };
            (
                *id,
                self.status(reader),
                reader.active && (reader.settled || !is_waiting()),
            )
        };
        for (id, status, settled) in self.readers.iter().map(assess).collect::<Vec<_>>() {
            self.readers
                .entry(id)
                .and_modify(|reader| (reader.status, reader.settled) = (status, settled));
        }
    }

    /// What keeps a reader from every namespace alike, or makes it live.
    fn overall(&self, reader: &Reader) -> Option<Status> {
        match &self.served {
            Err(status) => Some(status.clone()),
            Ok(served) if !reader.demand.accepts_version(&served.version) => {
                let (name, wanted) = (
                    &served.name,
                    reader.demand.version.as_deref().unwrap_or_default(),
                );
                Some(Status::new(
                    State::NotFound,
                    format!(
                        "the server serves {name} as {}, not {wanted}",
                        served.version
                    ),
                ))
            }
            Ok(_) if !reader.cached => Some(Status::new(State::Uncached, "")),
            Ok(served) if !served.watchable => Some(Status::new(
                State::Invalid,
                format!("{} cannot be watched; read it uncached", served.name),
            )),
            Ok(_) => None,
        }
    }

    /// The worst status among a reader's namespaces.
    fn status(&self, reader: &Reader) -> Status {
        let cluster_scoped = self.served.as_ref().is_ok_and(|served| !served.namespaced);
        let unresolved = reader.unresolved.clone().filter(|_| !cluster_scoped);
        if let Some(status) = self.overall(reader) {
            return unresolved
                .filter(|_| status.state == State::Uncached)
                .unwrap_or(status);
        }
        let statuses = self.statuses(reader).chain(unresolved);
        statuses
            .max_by_key(|status| status.state)
            .unwrap_or(Status::SYNCED)
    }

    /// A reader's status under each of its watches.
    fn statuses<'a>(&'a self, reader: &'a Reader) -> impl Iterator<Item = Status> {
        let coverage = &reader.coverage;
        let open = self
            .watches
            .keys()
            .filter(|name| coverage.is_open() && (*name == WIDE || coverage.contains(name)));
        open.chain(coverage.names())
            .filter_map(|name| Some(self.route(name)?.status_for(reader, name)))
    }

    /// Whether each of a reader's namespaces has been synced at some time.
    pub fn is_whole(&self, reader: &Reader) -> bool {
        reader.unresolved.is_none()
            && self
                .statuses(reader)
                .all(|status| status.state != State::Syncing)
    }

    /// A reader's status in one namespace, or `None` if it does not follow that one.
    pub fn status_in(&self, reader: &Reader, namespace: &str) -> Option<Status> {
        if !reader.coverage.contains(namespace) {
            let unknown = self
                .served
                .as_ref()
                .err()
                .filter(|_| namespace.is_empty() && reader.active);
            return unknown.or(reader.unresolved.as_ref()).cloned();
        }
        self.overall(reader)
            .or_else(|| Some(self.route(namespace)?.status_for(reader, namespace)))
    }
}

impl Slot {
    fn status_for(&self, reader: &Reader, namespace: &str) -> Status {
        let held = self.held.as_ref().or(self
            .inherited
            .contains_key(namespace)
            .then_some(&self.format));
        match self.status.state {
            State::Stale if !held.is_some_and(|held| reader.demand.is_met_by(held)) => {
                Status::new(State::Syncing, &*self.status.message)
            }
            _ => self.status.clone(),
        }
    }
}
