//! Entries of objects that no server has stored.

use std::sync::Arc;

use serde_json::Value;

use super::packer::Packer;
use crate::{
    cache::{
        Entry,
        record::{Access, Format, scan::Cursor},
        scope::Detail,
    },
    connection::Served,
};

impl Entry {
    /// That of an object which is about to be written, so that it can be read like a stored one.
    pub(crate) fn detached(served: Arc<Served>, object: &Value) -> Result<Self, crate::BoxError> {
        let json = object.to_string();
        let object = Cursor::new(json.as_bytes()).object()?;
        let detail = Detail {
            body: true,
            managed_fields: false,
        };
        let record = Packer::default().plain(&object, &Format { served, detail });
        let access = Access {
            body: true,
            keep_decoded: false,
        };
        Ok(Self::new(record.into(), access))
    }
}
