//! Copies an object without the parts that are not to be kept.

use super::{
    schema::{Element, Message},
    value::MAP_KEY,
    wire::{Fields, Wire, write_header},
};

/// The generator checks that every kind has its metadata here.
const METADATA: u64 = 1;

pub(crate) struct Selection<'a> {
    pub body: bool,
    pub managed_fields: bool,
    /// The keys of the annotations to leave out.
    pub without_annotations: &'a [&'a [u8]],
}

/// `bytes` have passed the check.
pub(crate) fn select(kind: &Message, bytes: &[u8], selection: &Selection<'_>, out: &mut Vec<u8>) {
    let mut body = Fields(bytes);
    let (Some((METADATA, Wire::Bytes(metadata))), Some(Element::Message(object_meta))) = (
        body.next(),
        kind.fields().first().map(|field| field.element),
    ) else {
        // With no metadata it has no name, and is not kept.
        return;
    };
    out.reserve(bytes.len());
    let start = out.len();
    for field in kept_fields(object_meta, metadata, selection) {
        out.extend_from_slice(field);
    }
    // Only now is the length known, which has to come first.
    let length = out.len() - start;
    write_header(METADATA, length, out);
    out[start..].rotate_left(length);
    if selection.body {
        out.extend_from_slice(body.0);
    }
}

/// Each as it is on the wire, with its number.
fn kept_fields<'a>(
    object_meta: &'a Message,
    metadata: &'a [u8],
    selection: &'a Selection<'_>,
) -> impl Iterator<Item = &'a [u8]> {
    let number_of = |name| {
        let mut known = object_meta.fields().iter();
        Some(known.rfind(|field| field.name == name)?.number)
    };
    let managed_fields = number_of("managedFields");
    let annotations = number_of("annotations");
    let mut fields = Fields(metadata);
    std::iter::from_fn(move || {
        loop {
            let start = fields.0;
            let (number, wire) = fields.next()?;
            let is_kept = match wire {
                _ if Some(number) == managed_fields => selection.managed_fields,
                Wire::Bytes(entry) if Some(number) == annotations => {
                    let key = Fields(entry).bytes_of(MAP_KEY);
                    !selection.without_annotations.contains(&key)
                }
                _ => true,
            };
            if is_kept {
                return Some(&start[..start.len() - fields.0.len()]);
            }
        }
    })
}
