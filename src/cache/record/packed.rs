//! What the cache keeps of one object.

use std::{
    borrow::Cow,
    sync::{Arc, atomic::AtomicU32},
};

use once_cell::race::OnceBox;

use super::{
    Family, Labels, OwnerRef, Shape,
    body::{Body, Ids, Known, Packing},
    compression::UnpackError,
    decoded::Decoded,
};
use crate::protobuf::wire::{Fields, write_varint};

/// One state of one object. There is one for each cached object, so every byte of it counts.
pub(crate) struct Record {
    /// Its [`Parts`], one after another and each number as a varint.
    own: Box<[u8]>,
    pub family: Arc<Family>,
    pub labels: Arc<Labels>,
    /// Of the object as it came, so it can be compared only within one shape.
    pub checksum: u32,
    /// The number of the last list that held this object, so that a relist needs no second table.
    pub listed: AtomicU32,
    /// The decoded object, for views that keep it.
    pub pinned: OnceBox<Decoded>,
}

// With its two counts it just fits an allocation of 64 bytes, and the next size is 80.
const _: () = assert!(size_of::<Record>() <= 48);

/// What a record shares with no other.
#[derive(Clone, Copy)]
pub(crate) struct Parts<'a> {
    pub ids: Ids<'a>,
    /// 0 from the rare aggregated API whose resourceVersions are no numbers.
    pub version: u64,
    pub generation: i64,
    /// In seconds since 1970.
    pub created: i64,
    pub deleting: bool,
    pub body: Body<'a>,
}

impl<'a> Ids<'a> {
    #[inline]
    fn read(own: &mut Fields<'a>) -> Self {
        let name_len = read_number(own) as usize;
        let length = read_number(own) as usize;
        let both = own.0.split_off(..length).unwrap_or_default();
        Self { both, name_len }
    }
}

impl<'a> Parts<'a> {
    fn write(self) -> Box<[u8]> {
        let mut lengths = Vec::with_capacity(8);
        write_varint(self.ids.name_len as u64, &mut lengths);
        write_varint(self.ids.both.len() as u64, &mut lengths);
        let mut numbers = Vec::with_capacity(32);
        write_varint(self.version, &mut numbers);
        write_varint(self.generation.cast_unsigned(), &mut numbers);
        write_varint(self.created.cast_unsigned(), &mut numbers);
        numbers.push((self.body.packing as u8) << 1 | u8::from(self.deleting));
        [&lengths, self.ids.both, &numbers, self.body.bytes]
            .concat()
            .into()
    }

    #[inline]
    fn read(own: &'a [u8]) -> Self {
        let mut own = Fields(own);
        let ids = Ids::read(&mut own);
        let version = read_number(&mut own);
        let generation = read_number(&mut own).cast_signed();
        let created = read_number(&mut own).cast_signed();
        let flags = read_number(&mut own) as usize;
        Self {
            ids,
            version,
            generation,
            created,
            deleting: flags & 1 == 1,
            body: Body {
                packing: Packing::ALL[flags >> 1],
                bytes: own.0,
            },
        }
    }
}

/// Only [`Parts::write`] has written what it reads, so there always is one.
#[inline]
fn read_number(own: &mut Fields<'_>) -> u64 {
    own.varint().unwrap_or_default()
}

impl Record {
    pub fn new(parts: Parts<'_>, family: Arc<Family>, labels: Arc<Labels>, checksum: u32) -> Self {
        Self {
            own: parts.write(),
            family,
            labels,
            checksum,
            listed: AtomicU32::new(0),
            pinned: OnceBox::new(),
        }
    }

    #[inline]
    pub fn parts(&self) -> Parts<'_> {
        Parts::read(&self.own)
    }

    /// In the same order as names, and quicker to get at.
    #[inline]
    pub fn name_bytes(&self) -> &[u8] {
        let ids = Ids::read(&mut Fields(&self.own));
        &ids.both[..ids.name_len]
    }

    pub fn name(&self) -> &str {
        str::from_utf8(self.name_bytes()).unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        let ids = Ids::read(&mut Fields(&self.own));
        str::from_utf8(&ids.both[ids.name_len..]).unwrap_or_default()
    }

    pub fn version(&self) -> u64 {
        self.parts().version
    }

    pub fn namespace(&self) -> &str {
        &self.family.parentage.namespace
    }

    pub fn owners(&self) -> &[OwnerRef] {
        &self.family.parentage.owners
    }

    pub fn shape(&self) -> &Arc<Shape> {
        &self.family.shape
    }

    /// The object, in the encoding that it came in.
    pub fn unpack(&self) -> Result<Cow<'_, [u8]>, UnpackError> {
        let parts = self.parts();
        let known = Known {
            ids: parts.ids,
            version: parts.version,
            created: parts.created,
        };
        parts.body.unpack(&self.family, known)
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels()
            .find_map(|(name, value)| (name == key).then_some(value))
    }

    /// Whether this is the given version of the given object. A restore of etcd gives versions out
    /// again, so the same state also needs the same checksum.
    pub fn is_at(&self, uid: &str, version: u64) -> bool {
        version != 0 && self.version() == version && self.uid() == uid
    }

    /// Whether both stand for one state of one object, perhaps in two formats.
    pub fn is_same_state(&self, other: &Self) -> bool {
        let is_comparable = Arc::ptr_eq(self.shape(), other.shape());
        self.is_at(other.uid(), other.version())
            && (!is_comparable || self.checksum == other.checksum)
    }

    /// Its own memory, without what it shares with other records.
    pub fn bytes(&self) -> usize {
        let model = match (self.parts().body.packing, &self.family.model) {
            (Packing::Model, Some(model)) => model.bytes.len(),
            _ => 0,
        };
        size_of::<Self>() + self.own.len() + model
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::cache::codec::fixtures;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_record_gives_back_its_parts(
            name in ".{0,300}",
            uid in ".{0,40}",
            (version, generation, created, deleting, bytes) in any::<(u64, i64, i64, bool, Vec<u8>)>(),
            packing in prop::sample::select(&Packing::ALL),
        ) {
            let both = format!("{name}{uid}");
            let ids = Ids { both: both.as_bytes(), name_len: name.len() };
            let body = Body { packing, bytes: &bytes };
            let other = fixtures::record("shop/web", 1);
            let parts = Parts { ids, version, generation, created, deleting, body };
            let record = Record::new(parts, other.family.clone(), other.labels.clone(), 0);

            prop_assert_eq!((record.name(), record.uid()), (&*name, &*uid));
            prop_assert_eq!(record.version(), version);
            let read = record.parts();
            prop_assert_eq!((read.generation, read.created, read.deleting), (generation, created, deleting));
            prop_assert_eq!((read.body.packing, read.body.bytes), (packing, &*bytes));
        }
    }
}
