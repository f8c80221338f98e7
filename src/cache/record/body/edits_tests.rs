//! What edits cost, and that they restore any bytes.

use proptest::prelude::*;

use super::{
    edits,
    known::{Ids, Known},
};
use crate::protobuf::wire::{write_header, write_number};

const CREATED: u64 = 1_790_000_000;
const KNOWN: Known<'_> = Known {
    ids: Ids {
        both: b"web-x7k2pthe-uid",
        name_len: 9,
    },
    version: 4711,
    created: CREATED.cast_signed(),
};

fn field(number: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_header(number, content.as_ref().len(), &mut bytes);
    bytes.extend_from_slice(content.as_ref());
    bytes
}

fn integer(number: u64, value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_number(number, value, &mut bytes);
    bytes
}

/// A message of one list.
fn list(items: &[&str]) -> Vec<u8> {
    items.iter().flat_map(|item| field(1, item)).collect()
}

/// The size of the edits, which have to restore `bytes`.
fn cost(model: &[u8], bytes: &[u8]) -> usize {
    let edits = edits::encode(model, bytes, KNOWN, usize::MAX).unwrap();
    assert_eq!(edits::decode(model, KNOWN, &edits).unwrap(), bytes);
    edits.len()
}

#[test]
fn an_equal_object_takes_nothing() {
    assert_eq!(cost(&list(&["a", "b"]), &list(&["a", "b"])), 0);
}

#[test]
fn the_messages_around_a_longer_value_cost_nothing() {
    let [short, long] = ["x".repeat(120), "x".repeat(130)].map(|text| field(1, text));
    let nested = |inner: &[u8]| field(1, field(2, field(3, inner)));
    for (model, bytes) in [(&short, &long), (&long, &short)] {
        assert_eq!(cost(&nested(model), &nested(bytes)), cost(model, bytes));
    }
}

#[test]
fn an_address_takes_half_of_what_differs() {
    assert_eq!(cost(&list(&["10.1.2.3"]), &list(&["10.200.100.99"])), 4 + 5);
}

#[test]
fn what_is_known_and_a_value_that_comes_again_take_two_bytes_each() {
    let once = cost(&list(&["a"]), &list(&["xyzzy"]));
    let bytes = list(&["xyzzy", "web-x7k2p", "xyzzy", "the-uid", "4711"]);
    assert_eq!(cost(&list(&["a"; 5]), &bytes), once + 4 * 2);
}

#[test]
fn times_close_to_the_creation_take_two_bytes_each() {
    let times = |seconds: [u64; 3]| seconds.map(|second| integer(1, second)).concat();
    let bytes = times([CREATED, CREATED + 40, CREATED + 3]);
    assert_eq!(cost(&times([1_700_000_000; 3]), &bytes), 3 * 2);
}

#[test]
fn items_that_are_added_to_a_list_or_missing_from_it_leave_the_rest_alone() {
    let few = list(&["first", "fourth", "fifth", "sixth"]);
    let more = list(&["first", "second", "third", "fourth", "fifth", "sixth"]);
    assert_eq!(cost(&few, &more), more.len() - few.len() + 2 * 2);
    assert_eq!(cost(&more, &few), 2 * 2);
}

#[test]
fn a_text_that_looks_like_a_message_comes_back_with_its_padded_varints() {
    let texts: [&[u8]; 4] = [
        b"\x08\x01",
        b"\x08\x81\x00",
        b"\x88\x00\x01",
        b"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x7f",
    ];
    for model in texts {
        for text in texts {
            cost(&field(1, model), &field(1, text));
        }
    }
    cost(b"\x0a\x82\x00\x08\x01", b"\x0a\x02\x08\x01");
}

#[test]
fn deep_nesting_does_not_exhaust_the_stack() {
    let nested = |text: &str| (0..20_000).fold(field(1, text), |inner, _| field(1, inner));
    cost(&nested("one"), &nested("another"));
}

/// Messages from so few parts that any two have much in common.
fn messages() -> impl Strategy<Value = Vec<u8>> {
    let numbers = prop_oneof![0..3u64, CREATED..CREATED + 200, any::<u64>()];
    let leaf = prop_oneof![
        (1..5u64, numbers).prop_map(|(number, value)| integer(number, value)),
        (1..5u64, "(ab|0f|\\.1|web-x7k2p|\n|x{60}){0,3}")
            .prop_map(|(number, text)| field(number, text)),
    ];
    let fields =
        |field| prop::collection::vec(field, 1..6).prop_map(|all: Vec<Vec<u8>>| all.concat());
    fields(leaf.boxed()).prop_recursive(3, 40, 4, move |inner| {
        let nested = (1..4u64, inner).prop_map(|(number, content)| field(number, content));
        fields(nested.boxed())
    })
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn edits_restore_any_message_within_their_limit(
        model in messages(),
        bytes in messages(),
        limit in 0..500usize,
    ) {
        let whole = cost(&model, &bytes);
        let limited = edits::encode(&model, &bytes, KNOWN, limit);
        prop_assert_eq!(limited.map(|edits| edits.len()), (whole <= limit).then_some(whole));
    }

    #[test]
    fn edits_restore_a_damaged_message_and_work_against_one(
        sound in messages(),
        damages in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut damaged = sound.clone();
        for (place, byte) in damages {
            *place.get_mut(&mut damaged) = byte;
        }
        cost(&sound, &damaged);
        cost(&damaged, &sound);
    }
}
