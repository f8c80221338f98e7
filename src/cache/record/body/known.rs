//! What a record has beside its body, and its differences from a model therefore need not spell out.

#[derive(Clone, Copy)]
pub(crate) struct Known<'a> {
    pub ids: Ids<'a>,
    pub version: u64,
    pub created: i64,
}

/// A name and then a UID. Both are UTF-8.
#[derive(Clone, Copy)]
pub(crate) struct Ids<'a> {
    pub both: &'a [u8],
    pub name_len: usize,
}
