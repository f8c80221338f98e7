//! The protobuf decoders on replies that are whole, cut short and damaged.

use k8s_openapi::api::core::v1::ConfigMap;
use proptest::prelude::*;

use super::{DecodeError, Item, Packer, RawObject, ReplyKind, fixtures, protobuf::Expected};
use crate::{
    cache::record::{Access, Entry},
    protobuf::{
        Schema, Unfit,
        tests::{damage, field},
    },
};

fn envelope(kind: &str, content: &[u8]) -> Vec<u8> {
    let type_meta = [field(1, "v1"), field(2, kind)].concat();
    let fields = [
        field(1, type_meta),
        field(2, content),
        field(3, ""),
        field(4, ""),
    ];
    [b"k8s\0".to_vec(), fields.concat()].concat()
}

fn object(name: &str) -> Vec<u8> {
    let data = field(2, [field(1, "k"), field(2, "v".repeat(200))].concat());
    [field(1, [field(1, name), field(6, "7")].concat()), data].concat()
}

fn page() -> Vec<u8> {
    let list_meta = [field(2, "9"), field(3, "next")].concat();
    let list = [
        field(1, list_meta),
        field(2, object("a")),
        field(2, object("b")),
    ];
    envelope("ConfigMapList", &list.concat())
}

fn watch() -> Vec<u8> {
    let end = field(
        12,
        [field(1, "k8s.io/initial-events-end"), field(2, "true")].concat(),
    );
    let status = [field(3, "too old"), vec![6 << 3, 0x9a, 0x03]].concat();
    let events = [
        ("ADDED", envelope("ConfigMap", &object("a"))),
        (
            "BOOKMARK",
            envelope("ConfigMap", &field(1, [field(6, "8"), end].concat())),
        ),
        ("MODIFIED", envelope("ConfigMap", &object("a"))),
        ("DELETED", envelope("ConfigMap", &object("a"))),
        ("ERROR", envelope("Status", &status)),
    ];
    let frames = events.map(|(kind, object)| {
        let event = [field(1, kind), field(2, field(1, object))].concat();
        [&(event.len() as u32).to_be_bytes()[..], &event].concat()
    });
    frames.concat()
}

/// Gives a decoder one more byte at a time, packs what comes out, and describes it.
fn decode(kind: ReplyKind, reply: &[u8]) -> Result<Vec<String>, DecodeError> {
    let expected = Expected::new(Schema::newest().kind("v1", "ConfigMap").unwrap(), false);
    let mut decoder = expected.decoder(kind);
    let mut packer = Packer::default();
    let mut name =
        |object: &dyn RawObject| packer.pack(object, &fixtures::format()).name().to_string();
    let mut items = Vec::new();
    let mut start = 0;
    for end in 1..=reply.len() {
        loop {
            let mut is_last = kind == ReplyKind::Object;
            let decoded = decoder.decode(&reply[start..end], &mut |item| {
                items.push(match item {
                    Item::Stored(object) => format!("stored {}", name(object)),
                    Item::Modified(object) => format!("modified {}", name(object)),
                    Item::Deleted(object) => format!("deleted {}", name(object)),
                    Item::Bookmark { version, ends_list } => format!("mark {version} {ends_list}"),
                    Item::Error { status, message } => format!("{} {message}", status.as_u16()),
                    Item::EndOfPage {
                        version,
                        continue_token,
                    } => {
                        is_last = true;
                        format!("end {version} {continue_token}")
                    }
                });
            });
            match decoded {
                Ok(_) if is_last => return Ok(items),
                Ok(length) => start += length,
                Err(DecodeError::Incomplete) => break,
                Err(error) => return Err(error),
            }
        }
    }
    match kind {
        ReplyKind::Watch if start == reply.len() => Ok(items),
        _ => Err(DecodeError::Incomplete),
    }
}

#[test]
fn a_page_is_taken_apart_as_it_arrives() {
    let items = decode(ReplyKind::Page, &page()).unwrap();
    assert_eq!(items, ["stored a", "stored b", "end 9 next"]);
}

#[test]
fn each_kind_of_event_is_told_apart() {
    assert_eq!(
        decode(ReplyKind::Watch, &watch()).unwrap(),
        [
            "stored a",
            "mark 8 true",
            "modified a",
            "deleted a",
            "410 too old"
        ]
    );
}

/// By way of serde, bytes are first written as base64.
#[test]
fn a_typed_read_of_a_common_kind_does_without_serde() {
    let data = field(3, [field(1, "k"), field(2, [0xff; 30_000])].concat());
    let reply = envelope("ConfigMap", &[field(1, field(1, "a")), data].concat());
    let expected = Expected::new(Schema::newest().kind("v1", "ConfigMap").unwrap(), false);
    let mut records = Vec::new();
    let mut keep = |item: Item<'_>| {
        if let Item::Stored(object) = item {
            records.push(Packer::default().plain(object, &fixtures::format()));
        }
    };
    expected
        .decoder(ReplyKind::Object)
        .decode(&reply, &mut keep)
        .unwrap();
    let access = Access {
        body: true,
        keep_decoded: false,
    };
    let entry = Entry::<ConfigMap>::new(records.remove(0).into(), access);

    let by_serde: ConfigMap = entry.decode().unwrap();
    let allocated = allocation_counter::measure(|| assert_eq!(*entry.object().unwrap(), by_serde));
    assert!(allocated.bytes_total < 40_000, "{allocated:?}");
}

#[test]
fn a_page_that_is_cut_short_never_ends() {
    let page = page();
    // Its last four bytes are empty fields of the envelope.
    for length in 0..page.len() - 4 {
        let decoded = decode(ReplyKind::Page, &page[..length]);
        assert_eq!(decoded, Err(DecodeError::Incomplete));
    }
}

#[test]
fn another_kind_is_not_taken_for_an_empty_page() {
    let decoded = decode(ReplyKind::Page, &envelope("Status", &[]));
    assert_eq!(decoded, Err(Unfit::OtherKind.into()));
}

#[test]
fn a_huge_length_is_refused_before_its_bytes_come() {
    let huge = [2 << 3 | 2, 0xff, 0xff, 0xff, 0x7f];
    let opening = |kind| [b"k8s\0", &field(1, field(2, kind))[..], &huge].concat();
    for (kind, start) in [
        (ReplyKind::Watch, vec![0xff; 4]),
        (ReplyKind::Object, opening("ConfigMap")),
        (
            ReplyKind::Page,
            [&opening("ConfigMapList")[..], &huge].concat(),
        ),
    ] {
        assert_eq!(decode(kind, &start), Err(DecodeError::TooLarge));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..crate::seeded() })]
    #[test]
    fn a_damaged_reply_takes_no_more_memory_than_a_whole_one(seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        for (kind, mut reply) in [
            (ReplyKind::Object, envelope("ConfigMap", &object("a"))),
            (ReplyKind::Page, page()),
            (ReplyKind::Watch, watch()),
        ] {
            prop_assert!(decode(kind, &reply).is_ok());
            damage(&mut reply, &mut random);
            let memory = allocation_counter::measure(|| drop(decode(kind, &reply)));
            prop_assert!(memory.bytes_max < 64 << 10, "{} bytes", memory.bytes_max);
        }
    }
}
