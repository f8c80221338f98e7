//! An apply that cannot take an object from someone else.
//!
//! Server-side apply alone would: with one field manager for all owners, it drops the first owner's
//! reference when the second applies. So each apply is conditional on the state that was judged.

use serde_json::Value;

use super::{
    error::ChildError,
    marks::{OWNER, OWNER_UID, is_declared_by},
};
use crate::cluster::{
    json::{items, text},
    target::{Part, TRIES, Target},
};

/// No stored object has it. The server ignores it when it creates one, so the apply can only create.
const NO_VERSION: &str = "1";

/// What a first try can go by.
pub(in crate::cluster) enum Known {
    Nothing,
    Absent,
    /// At least its metadata. It may be out of date.
    Object(Value),
}

/// An owner's wish for one name.
pub(in crate::cluster) struct Claim<'a> {
    pub target: Target,
    /// Its kind and name, for errors.
    pub child: &'a str,
    pub owner_uid: &'a str,
    /// Whether an object that nothing controls may be taken.
    pub adopts: bool,
}

impl Claim<'_> {
    /// Returns the stored object. A manifest with a resourceVersion of its own is tried only once.
    pub async fn apply(&self, mut manifest: Value, known: Known) -> Result<Value, ChildError> {
        let failed = |error| ChildError::request(self.child, error);
        let is_pinned = !manifest["metadata"]["resourceVersion"].is_null();
        let mut stored = match known {
            Known::Nothing => self.target.read(Part::Whole).await.map_err(failed)?,
            Known::Absent => None,
            Known::Object(object) => Some(object),
        };
        let mut tries = 1;
        loop {
            let mut version = NO_VERSION.into();
            if let Some(stored) = &stored {
                self.judge(&stored["metadata"])?;
                version = stored["metadata"]["resourceVersion"].clone();
            }
            if !is_pinned {
                manifest["metadata"]["resourceVersion"] = version;
            }
            match self.target.apply(&manifest).await {
                Err(kube::Error::Api(status))
                    if status.code == 409 && !is_pinned && tries < TRIES => {}
                applied => return applied.map_err(failed),
            }
            stored = self.target.read(Part::Whole).await.map_err(failed)?;
            tries += 1;
        }
    }

    /// Fails unless an object with this metadata is the owner's, or may become so.
    pub(super) fn judge(&self, metadata: &Value) -> Result<(), ChildError> {
        let taken = |holder| {
            let child = self.child.into();
            Err(ChildError::NameTaken { child, holder })
        };
        let mut owners = items(&metadata["ownerReferences"]).iter();
        if let Some(controller) = owners.find(|owner| owner["controller"] == true) {
            if controller["uid"] == self.owner_uid {
                return Ok(());
            }
            let [kind, name, uid] = ["kind", "name", "uid"].map(|field| text(&controller[field]));
            return taken(format!("{kind} {name} (UID {uid}) controls"));
        }
        let annotations = &metadata["annotations"];
        if let Some(owner) = annotations[OWNER].as_str()
            && let Some(uid) = metadata["labels"][OWNER_UID].as_str()
            && uid != self.owner_uid
        {
            return taken(format!("{owner} (UID {uid}) controls"));
        }
        // Somebody may have removed the reference from a child, which is a drift like any other.
        if self.adopts || is_declared_by(metadata, self.owner_uid) {
            return Ok(());
        }
        taken("has no controller; delete that, or adopt it".into())
    }
}
