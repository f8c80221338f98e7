//! A text as its differences from a model that it resembles.
//!
//! A delta is a list of steps. Each is three numbers and some bytes: where to copy from the model,
//! how much, how many bytes of its own follow, and those bytes.
//!
//! Siblings run in parallel but for a few values, so one walk over both finds what zstd would need
//! a hash table of the model for.

/// After a difference, this much text from a quote on has to match for copying to go on.
const ANCHOR_BYTES: usize = 8;
/// How far from the end of the last copy the next one may start.
const REACH: usize = 1024;

/// `None` if the delta would be longer than `limit`. The walk can lose its place in a long list of
/// look-alike items, and then runs into that too.
pub(super) fn encode(model: &[u8], mut json: &[u8], limit: usize) -> Option<Vec<u8>> {
    let mut delta = Vec::with_capacity(limit.min(REACH));
    let mut from = 0;
    while !json.is_empty() {
        let copied = common_prefix(&model[from..], json);
        json = &json[copied..];
        let (added, next) = realign(model, from + copied, json, limit).unwrap_or((json.len(), 0));
        for number in [from, copied, added] {
            write_number(number, &mut delta);
        }
        if delta.len() + added > limit {
            return None;
        }
        delta.extend_from_slice(&json[..added]);
        json = &json[added..];
        from = next;
    }
    Some(delta)
}

/// `None` if the delta was not made against this model.
pub(super) fn decode(model: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    let mut json = Vec::with_capacity(model.len() + delta.len());
    while !delta.is_empty() {
        let from = read_number(&mut delta)?;
        let copied = read_number(&mut delta)?;
        let added = read_number(&mut delta)?;
        json.extend_from_slice(model.get(from..from + copied)?);
        json.extend_from_slice(delta.split_off(..added)?);
    }
    Some(json)
}

/// The first place in `json` from which it matches the model near `at` again, and that place in the model.
fn realign(model: &[u8], at: usize, json: &[u8], limit: usize) -> Option<(usize, usize)> {
    let mut quotes = memchr::memchr_iter(b'"', json).take_while(|&quote| quote <= limit);
    quotes.find_map(|quote| {
        let anchor = json[quote..].first_chunk()?;
        Some((quote, find_near(model, at, anchor)?))
    })
}

fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    // Whole blocks are compared in one instruction each.
    let blocks = one
        .as_chunks::<16>()
        .0
        .iter()
        .zip(other.as_chunks::<16>().0);
    let in_blocks = 16 * blocks.take_while(|(one, other)| one == other).count();
    let bytes = one[in_blocks..].iter().zip(&other[in_blocks..]);
    in_blocks + bytes.take_while(|(one, other)| one == other).count()
}

/// Where `anchor` next occurs in `model`. Looking back too undoes a jump to a false match.
fn find_near(model: &[u8], at: usize, anchor: &[u8; ANCHOR_BYTES]) -> Option<usize> {
    let start = at.saturating_sub(REACH);
    let end = model.len().min(at + REACH);
    let ahead = memchr::memchr_iter(b'"', &model[at..end]).map(|quote| at + quote);
    let behind = memchr::memrchr_iter(b'"', &model[start..at]).map(|quote| start + quote);
    ahead
        .chain(behind)
        .find(|&quote| model[quote..].first_chunk() == Some(anchor))
}

/// Seven bits a byte, the lowest first. The eighth says that more follow.
fn write_number(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn read_number(bytes: &mut &[u8]) -> Option<usize> {
    let digits = bytes.split_off(..=bytes.iter().position(|byte| *byte < 0x80)?)?;
    Some(
        digits
            .iter()
            .rev()
            .fold(0, |number, digit| number << 7 | usize::from(digit & 0x7f)),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn copying_goes_on_after_an_added_or_a_missing_field() {
        let fields: Vec<_> = (0..300)
            .map(|n| format!(r#""{n}-field":"{n}-value""#))
            .collect();
        let all = fields.join(",");
        let some = [&fields[..100], &fields[103..]].concat().join(",");
        for (model, json) in [(&all, &some), (&some, &all)] {
            let delta = encode(model.as_bytes(), json.as_bytes(), 150).unwrap();
            assert_eq!(decode(model.as_bytes(), &delta).unwrap(), json.as_bytes());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_delta_restores_any_text_within_its_limit(
            model in r#"("aaaa"|"bbbbbbb|[a"é]){0,400}"#,
            json in r#"("aaaa"|"bbbbbbb|[a"é]){0,400}"#,
            limit in 0..3000usize,
        ) {
            let [model, json] = [model.as_bytes(), json.as_bytes()];
            prop_assert_eq!(decode(model, &encode(model, json, usize::MAX).unwrap()).unwrap(), json);
            if let Some(delta) = encode(model, json, limit) {
                prop_assert!(delta.len() <= limit);
                prop_assert_eq!(decode(model, &delta).unwrap(), json);
            }
        }
    }
}
