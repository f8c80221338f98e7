//! Whatever is evaluated, the memory that it takes and the work that it does follow what it is
//! charged.
//!
//! Memory is counted by the allocator, exactly. Work is the thread's CPU time, which does not depend
//! on the machine's load. Its cap is wide, as it is there to catch a square and not a slow step.

use std::time::Duration;

use proptest::prelude::*;
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

use super::*;
use crate::{
    operator::rules::language::{fault::COST_LIMIT, functions, meter::BYTES_A_UNIT},
    quota::Quantity,
};

/// What an evaluation may take whatever it is charged: for messages, and for tables that the
/// libraries set up on first use.
const FREE_BYTES: usize = 32 << 10;
const FREE_TIME: Duration = Duration::from_millis(50);
/// Of an unoptimized build.
const TIME_A_UNIT: Duration = Duration::from_micros(3);
/// Large enough for a square to stand out from the free allowance by far.
const LARGE: usize = 20_000;

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

/// The result, the most memory that it held at once, and its time.
fn measure<T>(work: impl FnOnce() -> T) -> (T, usize, Duration) {
    let mut result = None;
    let start = cpu_time();
    let memory = allocation_counter::measure(|| result = Some(work()));
    (
        result.unwrap(),
        memory.bytes_max as usize,
        cpu_time() - start,
    )
}

/// Evaluates, and checks that it paid for what it did.
fn paid_value_of(source: &str, object: &Value) -> Result<Value, Fault> {
    let tree = parse(source).unwrap_or_else(|error| panic!("{source}: {}", error.fault));
    let mut meter = Meter::new(None);
    let (result, bytes, time) = measure(|| evaluate(&tree, object, &mut meter));
    let units = meter.spent().min(COST_LIMIT);
    assert!(
        bytes <= FREE_BYTES + units * BYTES_A_UNIT,
        "{source} held {bytes} bytes for {units} units"
    );
    assert!(
        time <= FREE_TIME + TIME_A_UNIT * units as u32,
        "{source} took {time:?} for {units} units"
    );
    let result = result.map_err(|failure| failure.fault);
    assert_ne!(result.as_ref().err(), Some(&Fault::Panicked), "{source}");
    result
}

/// An object with a value of every type, most of them also in shapes that make some function slow.
fn operands() -> Value {
    let numbers: Vec<usize> = (0..LARGE).map(|i| i * 7919 % LARGE).collect();
    let long_names: Vec<String> = (0..100)
        .map(|i| format!("{}{i}", "a".repeat(999)))
        .collect();
    let fields: serde_json::Map<_, _> = numbers.iter().map(|i| (i.to_string(), json!(i))).collect();
    let letters = ('\u{4e00}'..).take(1000);
    let data = Value::from(&json!({
        "null": null, "true": true, "two": 2, "large": LARGE, "huge": i64::MAX, "least": i64::MIN,
        "half": 0.5, "vast": 1e308,
        "empty": "", "a": "a", "accents": "éééé-éé-ééTéé:éé:éé", "amount": "1e28", "utc": "UTC", "span": "1h30m",
        "date": "2026-01-01T00:00:00Z", "address": "10.0.0.1", "network": "10.0.0.0/8",
        "run": "a".repeat(LARGE), "nearRun": "a".repeat(LARGE / 2) + "b", "dots": "A.".repeat(LARGE),
        "digits": "9".repeat(LARGE), "clauses": "%.99f".repeat(1000), "terms": "2562047h".repeat(2000),
        "query": format!("/?{}", numbers.iter().map(|i| format!("{i}&")).collect::<String>()),
        "host": format!("http://{}/", letters.collect::<String>()),
        "version": format!("1.0.0-{}a", "a.".repeat(LARGE)),
        "backtracking": ".*b|a", "counted": "[ab]*a[ab]{200}c", "folded": r"(?i)\p{Any}",
        "none": [], "numbers": numbers, "names": long_names, "doubles": vec![1e308; 1000],
        "amounts": vec!["1.5Gi"; LARGE], "blanks": vec![""; LARGE], "nested": vec![[[1]]; LARGE],
        "fields": fields,
    }));
    let Value::Map(entries) = &data else {
        unreachable!()
    };
    let mut entries = entries.to_vec();
    for (name, source) in [
        ("bytes", "bytes(object.run)"),
        ("quantity", "quantity(object.amount)"),
        ("time", "timestamp(object.date)"),
        ("duration", "duration('2562047h')"),
        ("url", "url('https://a.io/?b=c')"),
        ("longUrl", "url(object.query.substring(0, 20000))"),
        ("semver", "semver('1.2.3')"),
        ("longSemver", "semver(object.version)"),
        ("ip", "ip(object.address)"),
        ("cidr", "cidr(object.network)"),
        ("subdomain", "format.dns1123Subdomain()"),
        ("datetime", "format.datetime()"),
        ("optional", "optional.of(object.numbers)"),
        ("optionals", "object.numbers.map(n, optional.of(n))"),
        ("nans", "object.numbers.map(n, 0.0 / 0.0)"),
        ("near", "object.numbers.map(n, 9223372036854775807 - n)"),
        ("shared", "lists.range(10).map(i, object.names)"),
    ] {
        entries.push((name.into(), value_of(source, &data).unwrap()));
    }
    Value::map(entries).unwrap()
}

fn names(operands: &Value) -> Vec<String> {
    let Value::Map(entries) = operands else {
        unreachable!()
    };
    let keys = entries.iter().map(|(key, _)| key.key_text());
    keys.map(|name| format!("object['{name}']")).collect()
}

/// Tries a form with each `_` replaced by an operand, and returns how many tries had a value.
///
/// Wrong types end a call at once, and would use up the tries. So it searches for one set of
/// operands that works, and then tries all others in each place.
fn try_with_operands(form: &str, operands: &Value, random: &mut fastrand::Rng) -> usize {
    let names = names(operands);
    let places = form.matches('_').count();
    let works = |chosen: &[&String], check: fn(&str, &Value) -> Result<Value, Fault>| {
        let source = chosen
            .iter()
            .fold(form.to_string(), |form, name| form.replacen('_', name, 1));
        check(&source, operands).is_ok()
    };
    // A small allowance keeps the search quick.
    let fits = |source: &str, object: &Value| {
        let mut meter = Meter::new(None);
        meter.steps(COST_LIMIT - 200_000).unwrap();
        evaluate(&parse(source).unwrap(), object, &mut meter).map_err(|failure| failure.fault)
    };
    let mut successes = 0;
    for _ in 0..20_000 {
        let mut chosen: Vec<&String> = (0..places)
            .map(|_| random.choice(&names).unwrap())
            .collect();
        if !works(&chosen, fits) {
            continue;
        }
        successes += usize::from(works(&chosen, paid_value_of));
        for place in 0..places {
            let mut working = Vec::new();
            for name in &names {
                chosen[place] = name;
                if works(&chosen, paid_value_of) {
                    working.push(name);
                }
            }
            successes += working.len();
            chosen[place] = random.choice(working).unwrap();
        }
        break;
    }
    successes
}

/// `SEEDS=100` searches for longer.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(1, |count| count.parse().unwrap())
}

#[test]
fn every_function_pays_for_what_it_reads_and_builds() {
    let operands = operands();
    value_of("isURL('http://é/')", &operands).unwrap();
    for seed in seeds() {
        let mut random = fastrand::Rng::with_seed(seed);
        for function in functions::all() {
            let mut successes = 0;
            for count in function.arity.clone().take(2) {
                let form = format!("{}({})", function.name, vec!["_"; count].join(", "));
                successes += try_with_operands(&form, &operands, &mut random);
            }
            assert!(successes > 0, "no operands suit {}", function.name);
        }
    }
}

#[test]
fn every_operator_and_macro_pays_for_what_it_reads_and_builds() {
    let operands = operands();
    let forms = "_ == _; _ < _; _ in _; _ + _; _ - _; _ * _; _ / _; _ % _; -_; _[_]; _[?_]; [_, _]; \
        {_: _}; _.or(_); _.orValue(_); _.optMap(x, [x, x]); _.optFlatMap(x, x[?0]); \
        cel.bind(x, _, x + x); _.all(x, x == x); _.exists(i, x, x.missing); \
        _.existsOne(i, x, x == x); _.filter(x, true); _.map(x, [x]); _.sortBy(x, x); \
        _.transformList(i, x, {i: x}); _.transformMap(i, x, x); _.transformMapEntry(i, x, {i: x})";
    for seed in seeds() {
        let mut random = fastrand::Rng::with_seed(seed);
        for form in forms.split(';') {
            assert!(
                try_with_operands(form, &operands, &mut random) > 0,
                "{form}"
            );
        }
    }
}

#[test]
fn the_worst_cases_of_each_search_are_paid_for() {
    let operands = operands();
    for source in [
        "object.run.indexOf(object.nearRun)",
        "object.run.lastIndexOf(object.nearRun)",
        "object.run.contains(object.nearRun)",
        "object.run.matches(object.counted)",
        "object.run.matches(object.folded)",
        "sets.equivalent(object.numbers, object.numbers)",
        "sets.intersects(object.numbers, object.near)",
        "object.clauses.format(object.doubles)",
        "object.subdomain.validate('A.A.' + object.dots.substring(0, 5000))",
    ] {
        assert!(paid_value_of(source, &operands).is_ok(), "{source}");
    }
}

#[test]
fn what_multiplies_is_cut_off_within_the_limit() {
    let operands = operands();
    let tenfold = format!("size([[1]]{})", ".map(a, [a,a,a,a,a,a,a,a,a,a])".repeat(9));
    let doubling = format!("['ab']{}", ".map(s, s + s + s + s)".repeat(20));
    for source in [
        &tenfold,
        &doubling,
        "lists.range(2000000000)",
        "object.run.replace('a', object.run)",
        "object.blanks.join(object.run)",
        "object.run.findAll(object.backtracking)",
        "object.numbers.map(n, object.numbers + [n])",
        "object.numbers.all(n, object.numbers.all(m, m >= 0) || true)",
        "object.numbers.all(n, n in object.numbers)",
        "object.numbers.exists(n, 'a'.matches('b' + string(n)))",
    ] {
        assert_eq!(
            paid_value_of(source, &operands),
            Err(Fault::TooCostly),
            "{source}"
        );
    }
}

/// A text of tokens in any order, or of one piece many times over.
fn sources() -> impl Strategy<Value = String> {
    let token = r#"object|x|\.x|\.\?x|\.map\(x,|\.all\(x,|size\(|has\(|[0-9]|[-+*/%<!?:,.()\[\]{}]|&&| in |['"`\\]|b|r|é|'a'|\n|//"#;
    prop_oneof![
        prop::collection::vec(token, 0..12).prop_map(|tokens| tokens.concat()),
        (token, token, token, 0..400usize).prop_map(|(before, inner, after, count)| {
            before.repeat(count) + &inner + &after.repeat(count)
        }),
        r"\PC{0,40}",
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000 * seeds().end as u32, ..crate::seeded() })]
    #[test]
    fn any_text_compiles_or_is_refused_within_bounds(source in sources()) {
        let (parsed, bytes, time) = measure(|| parse(&source));
        prop_assert!(bytes < 2 << 20 && time < 4 * FREE_TIME, "{bytes} bytes, {time:?}");
        match parsed {
            Ok(_) => drop(paid_value_of(&source, &Value::from(&json!({"x": [1, 2]})))),
            Err(error) => prop_assert!(source.is_char_boundary(error.at)),
        }
    }

    #[test]
    fn any_text_is_read_as_a_quantity_or_refused_within_bounds(
        start in r"[+-]?[0-9.]{0,4}|\PC{0,4}",
        digit in "[019]",
        count in prop_oneof![0..300usize, 0..30_000usize],
        suffix in r"[numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{0,12}|\PC{0,2}",
    ) {
        let text = start + &digit.repeat(count) + &suffix;
        let (parsed, bytes, time) = measure(|| text.parse::<Quantity>());
        prop_assert!(bytes < 2048 && time < FREE_TIME, "{bytes} bytes, {time:?}");
        if let Ok(quantity) = parsed {
            prop_assert!(quantity >= Quantity::ZERO || text.starts_with('-'));
        }
    }
}
