//! Random expressions have the value that the `cel` crate's interpreter gives them.

use kube_cel::KubeCelExt;
use proptest::prelude::*;

use super::*;

/// For each type, the ways to write one. `I`, `B`, `S` and `L` stand for an int, a bool, a string
/// and a list of ints. The first two are leaves.
fn forms(kind: char) -> &'static [&'static str] {
    match kind {
        'I' => &[
            "2",
            "7",
            "-3",
            "0",
            "I + I",
            "I - I",
            "I * I",
            "I / I",
            "I % I",
            "(I)",
            "size(L)",
            "S.size()",
            "(L)[I]",
            "(B ? I : I)",
            "S.indexOf(S)",
            "L.indexOf(I)",
            "L.max()",
            "L.sum()",
            "L[?I].orValue(I)",
            "{'k': I}.k",
        ],
        'B' => &[
            "true",
            "false",
            "B && B",
            "B || B",
            "!(B)",
            "(I < I)",
            "(I == I)",
            "(S >= S)",
            "(L != L)",
            "(I in L)",
            "L.all(x, x > I)",
            "L.exists(x, x == I)",
            "L.exists_one(x, x < I)",
            "S.startsWith(S)",
            "S.contains(S)",
            "sets.contains(L, L)",
            "L.isSorted()",
        ],
        'S' => &[
            "'ab'",
            "'a,B '",
            "(S + S)",
            "string(I)",
            "S.replace(S, S)",
            "S.substring(I)",
            "S.lowerAscii()",
            "S.trim()",
            "S.split(',').join(S)",
            "S.charAt(I)",
            "S.reverse()",
            "S.find('[ab]+')",
            "S.findAll('b|,').join()",
        ],
        _ => &[
            "[3, 1, 3]",
            "[]",
            "[I, I]",
            "(L + L)",
            "L.map(x, x * I)",
            "L.filter(x, x != I)",
            "L.distinct()",
            "L.sort()",
            "L.reverse()",
            "L.slice(I, I)",
            "[L, L].flatten()",
        ],
    }
}

/// In a form, a capital letter stands for a type unless it is part of a word or a string.
fn generate(kind: char, depth: usize, random: &mut fastrand::Rng) -> String {
    let forms = forms(kind);
    let form = forms[random.usize(..if depth == 0 { 2 } else { forms.len() })];
    let mut source = String::new();
    let mut previous = ' ';
    for letter in form.chars() {
        if "IBSL".contains(letter) && " ([?:".contains(previous) {
            source += &generate(letter, depth - 1, random);
        } else {
            source.push(letter);
        }
        previous = letter;
    }
    source
}

fn value_by_the_crate(source: &str) -> Option<Value> {
    fn import(value: &cel::Value) -> Value {
        match value {
            cel::Value::Int(number) => Value::Int(*number),
            cel::Value::Bool(flag) => Value::Bool(*flag),
            cel::Value::String(text) => text.as_str().into(),
            cel::Value::List(items) => Value::list(items.iter().map(import).collect()),
            other => panic!("{other:?}"),
        }
    }
    let parser = cel::parser::Parser::new().enable_optional_syntax(true);
    let tree = parser.parse(source).unwrap();
    let value = cel::Context::default().with_all().resolve(&tree);
    Some(import(&value.ok()?))
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn what_the_crate_evaluates_has_the_same_value_here(seed: u64, kind in "[IBSL]") {
        let kind = kind.chars().next().unwrap();
        let source = generate(kind, 3, &mut fastrand::Rng::with_seed(seed));
        let expected = std::thread::scope(|scope| {
            // The crate's parser needs a large stack in a debug build.
            let thread = std::thread::Builder::new().stack_size(64 << 20);
            thread.spawn_scoped(scope, || value_by_the_crate(&source)).unwrap().join().unwrap()
        });
        prop_assume!(expected.is_some());
        prop_assert_eq!(value_of(&source, &Value::Null).ok(), expected, "{}", source);
    }
}
