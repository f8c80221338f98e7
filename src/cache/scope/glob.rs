//! Patterns for names, in which `*` is any text and `?` any one character.
//!
//! A name is tested against these for every event and every read. Glob crates first compile a
//! pattern into a value of their own, and bring syntax that a FollowSet does not have.

use std::collections::BTreeSet;

pub(super) fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?'])
}

pub(super) fn any_matches(patterns: &BTreeSet<String>, name: &str) -> bool {
    patterns.contains(name)
        || patterns
            .iter()
            .any(|pattern| matches(pattern.as_bytes(), name.as_bytes()))
}

/// Only the latest `*` is ever retried, so the cost is at most the product of the two lengths.
fn matches(mut pattern: &[u8], mut name: &[u8]) -> bool {
    // The pattern after the latest `*`, and the part of the name that this `*` has not taken.
    let mut latest_star: Option<(&[u8], &[u8])> = None;
    while let [letter, rest_of_name @ ..] = name {
        match (pattern, latest_star) {
            ([b'*', rest @ ..], _) => {
                pattern = rest;
                latest_star = Some((rest, name));
            }
            ([wanted, rest @ ..], _) if *wanted == b'?' || wanted == letter => {
                pattern = rest;
                name = rest_of_name;
            }
            // That `*` takes one more letter.
            (_, Some((after_star, [_, not_taken @ ..]))) => {
                pattern = after_star;
                name = not_taken;
                latest_star = Some((after_star, not_taken));
            }
            _ => return false,
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn by_definition(pattern: &[u8], name: &[u8]) -> bool {
        match (pattern, name) {
            ([], _) => name.is_empty(),
            ([b'*', rest @ ..], _) => {
                (0..=name.len()).any(|skip| by_definition(rest, &name[skip..]))
            }
            ([first, rest @ ..], [head, tail @ ..]) => {
                (*first == b'?' || first == head) && by_definition(rest, tail)
            }
            (_, []) => false,
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn globs_match_by_their_definition(pattern in "[ab*?]{0,6}", name in "[ab]{0,6}") {
            let [pattern, name] = [pattern.as_bytes(), name.as_bytes()];
            prop_assert_eq!(matches(pattern, name), by_definition(pattern, name));
        }
    }
}
