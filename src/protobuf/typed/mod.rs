//! The kinds that clusters have most of, read straight into k8s-openapi's types.
//!
//! serde compares each field's name, prints and parses each time, and moves each struct several
//! times. This fills an object where it will stay, in under half of that time.
//!
//! It is only ever a short cut. It gives what serde would give, or it gives up: at any other type, and
//! at anything unusual in the bytes, such as text that is no UTF-8 or a number that is too large.
//! serde then reads the object, or says why it cannot.

mod fill;
#[rustfmt::skip]
mod members;
#[cfg(test)]
pub(super) mod tests;

use std::{
    any::{Any, TypeId},
    sync::Arc,
};

use k8s_openapi::Resource;

use self::fill::Fill;
use super::{schema::Message, wire::Wire};

/// `bytes` have passed the check as a `kind`.
pub(crate) fn read<K: Any + Send + Sync>(kind: &Message, bytes: &[u8]) -> Option<Arc<K>> {
    // All but one comparison is false at compile time, so a program has the code of its own kinds only.
    macro_rules! read_as_one_of {
        ($($type:ty,)*) => {$(
            if TypeId::of::<K>() == TypeId::of::<$type>() {
                return read_as::<$type>(kind, bytes)?.downcast().ok();
            }
        )*};
    }
    members::with_kinds!(read_as_one_of);
    None
}

fn read_as<T>(kind: &Message, bytes: &[u8]) -> Option<Arc<dyn Any + Send + Sync>>
where
    T: Fill + Resource + Default + Send + Sync + 'static,
{
    if kind.name.rsplit_once('.') != Some((T::API_VERSION, T::KIND)) {
        return None;
    }
    let mut object = Arc::<T>::default();
    Arc::get_mut(&mut object)?.fill(Wire::Bytes(bytes))?;
    Some(object)
}
