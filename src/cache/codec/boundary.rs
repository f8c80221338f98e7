//! What the cache asks of an encoding.

use std::borrow::Cow;

use http::StatusCode;

use crate::{
    cache::record::{LabelTexts, OwnerRef, Shape},
    protobuf::{Message, Unfit},
};

/// Far above the 1.5 MiB that etcd stores, also after escaping.
pub(crate) const MAX_OBJECT_BYTES: usize = 64 << 20;
/// The annotation of the bookmark that ends a streaming list.
pub(super) const END_OF_LIST: &str = "k8s.io/initial-events-end";

/// What a request is answered with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReplyKind {
    Object,
    /// One page of a list.
    Page,
    Watch,
}

/// Cuts one reply into items.
pub(crate) trait Decoder: Send {
    /// Decodes one piece from the start of `bytes`, and returns its length. If the piece is an item,
    /// and not just framing, it goes to `emit`.
    ///
    /// After [`DecodeError::Incomplete`] nothing has been emitted, and the next call has the same
    /// bytes with more behind them.
    fn decode(
        &mut self,
        bytes: &[u8],
        emit: &mut dyn FnMut(Item<'_>),
    ) -> Result<usize, DecodeError>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("the reply ends in the middle of a value")]
    Incomplete,
    #[error("the reply is not the {0} that was asked for")]
    Malformed(&'static str),
    #[error("the server sent an object of more than {} MiB", MAX_OBJECT_BYTES >> 20)]
    TooLarge,
    /// The same request may succeed in JSON.
    #[error("an object cannot be read as protobuf: {0}")]
    Unfit(#[from] Unfit),
}

/// One thing that a reply says.
pub(crate) enum Item<'a> {
    /// An object as it is stored: the answer to a get, an item of a list, or one that a watch adds.
    Stored(&'a dyn RawObject),
    /// The new state of an object that the watch already had. No list has such an item.
    Modified(&'a dyn RawObject),
    /// The last state of an object that is gone, or no longer selected.
    Deleted(&'a dyn RawObject),
    /// A watch has sent everything up to this resourceVersion.
    Bookmark {
        version: Cow<'a, str>,
        ends_list: bool,
    },
    /// The last item of a page. The token is empty on the last page.
    EndOfPage {
        version: String,
        continue_token: String,
    },
    /// The last item of a watch that has failed.
    Error { status: StatusCode, message: String },
}

/// An object in the bytes that it came in. Each method reads only what it returns.
pub(crate) trait RawObject {
    fn identity(&self) -> Identity<'_>;

    fn resource_version(&self) -> Cow<'_, str>;

    fn metadata(&self) -> Metadata<'_>;

    fn labels(&self) -> LabelTexts;

    fn owners(&self) -> Vec<OwnerRef>;

    /// Tells two states apart that have the same resourceVersion, which a restore of etcd can bring
    /// about. It is the same in a list and in a watch of one encoding.
    fn checksum(&self) -> u32;

    /// What its bytes are, if they are protobuf.
    fn message(&self) -> Option<&'static Message>;

    /// Appends as much of it as `shape` keeps, in the encoding that it came in.
    fn write(&self, shape: &Shape, out: &mut Vec<u8>);
}

/// What tells one state of one object from any other. A field that is absent is empty.
pub(crate) struct Identity<'a> {
    pub namespace: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub uid: Cow<'a, str>,
    /// See [`version_number`].
    pub version: u64,
}

/// The rest of what a record keeps unpacked.
pub(crate) struct Metadata<'a> {
    /// These two are as they came, and only to be compared: equal bytes mean equal values.
    pub raw_labels: &'a [u8],
    pub raw_owners: &'a [u8],
    pub generation: i64,
    /// In seconds since 1970.
    pub created: i64,
    pub deleting: bool,
}

/// A resourceVersion as a number, or 0 from the rare aggregated API whose versions are not.
pub(crate) fn version_number(text: &str) -> u64 {
    text.parse().unwrap_or(0)
}
