//! How much of each object is fetched and kept.

/// The default is metadata without `managedFields`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Detail {
    pub body: bool,
    pub managed_fields: bool,
}

impl Detail {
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
