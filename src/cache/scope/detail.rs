//! How much of each object is fetched and kept.

/// The default is metadata without `managedFields`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Detail {
    pub body: bool,
    pub managed_fields: bool,
}

impl Detail {
    pub const ALL: [Self; 4] = [
        Self::new(false, false),
        Self::new(false, true),
        Self::new(true, false),
        Self::new(true, true),
    ];

    const fn new(body: bool, managed_fields: bool) -> Self {
        Self {
            body,
            managed_fields,
        }
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            body: self.body | other.body,
            managed_fields: self.managed_fields | other.managed_fields,
        }
    }

    pub fn common(self, other: Self) -> Self {
        Self {
            body: self.body & other.body,
            managed_fields: self.managed_fields & other.managed_fields,
        }
    }

    pub fn includes(self, other: Self) -> bool {
        self.union(other) == self
    }
}
