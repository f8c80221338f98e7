//! What expressions mean, and which do not compile.

use serde_json::json;

use super::*;
use crate::operator::rules::language::functions;

fn object() -> Value {
    Value::from(&json!({
        "metadata": {"namespace": "shop", "labels": {"b": "2", "a-1": "1"}},
        "spec": {"n": 3, "unset": null, "ports": [80, 443], "pattern": "^s"},
    }))
}

/// Each of these lines is true.
const TRUE: &str = r#"
    1 + 2 * 3 == 7 && (1 + 2) * 3 == 9 && 7 - 2 - 1 == 4 && -7 / 2 == -3 && -7 % 2 == -1
    !!true && - -1 == 1 && 1 -1 == 0 && -9223372036854775808 < 0 // a comment
    0x1F == 31 && 2u + 3u == 5u && .5 + 1e1 == 10.5
    1 == 1.0 && 1u == 1 && 9007199254740993 != 9007199254740992.0 && 1 != '1' && null == null
    0.0 / 0.0 != 0.0 / 0.0
    (false ? 1 : true ? 2 : 3) == 2
    '\x41\101\u0041\U00000041' == "AAAA" && r'\d' == '\\d' && '''a'b''' == "a'b"
    b'\xff'.size() == 1 && size('\xff') == 1 && size(bytes('\xff')) == 2
    object.metadata.namespace == 'shop' && object.metadata.labels.`a-1` == '1'
    object['spec'].ports[1] == 443 && object.spec.ports[1u] == 443 && {1: 'a'}[1.0] == 'a'
    has(object.spec.n) && !has(object.spec.m) && !has(object.spec.unset.m)
    443 in object.spec.ports && 'b' in object.metadata.labels && !(1 in [])
    object.spec.m > 0 || true
    !(object.spec.m > 0 && false)
    [1, 2] + [3] == [1, 2, 3,] && {'a': [1]} == {'a': [1.0]} && b'a' + b'b' == b'ab'

    object.?none.?deeper.orValue(4) == 4 && object.?spec.n.value() == 3
    !object.spec.ports[?5].hasValue() && !object.spec.unset.?a.hasValue()
    object.spec.?n.orValue(object.missing) == 3 && object.?a.or(object.spec.?n).value() == 3
    [?object.?none, ?object.spec.?n, 1] == [3, 1] && {?'a': object.?none} == {}
    object.spec.?n.optMap(n, n * 2) == optional.of(6)
    object.?spec.optFlatMap(s, s.?m) == optional.none()
    !optional.ofNonZeroValue('').hasValue() && optional.ofNonZeroValue(1).hasValue()
    optional.unwrap([optional.of(1), optional.none()]) == [1] && [object.?a].unwrapOpt() == []

    [1, 2].all(x, x > 0) && [1, 2].exists(x, x == 2) && ![1, 1].exists_one(x, x == 1)
    [0, 1].exists(x, 1 / x == 1) && ![0, 1].all(x, 1 / x == 0)
    [1, 2, 3].filter(x, x != 2) == [1, 3] && [1, 2, 3].map(x, x > 1, x * 2) == [4, 6]
    [[1], [2]].map(x, x.map(x, x + 1)) == [[2], [3]] && [1].map(object, object) == [1]
    object.metadata.labels.map(k, k) == ['a-1', 'b']
    [5, 6].all(i, x, x == i + 5) && {'a': 1}.exists(k, v, k == 'a' && v == 1)
    [5, 5].existsOne(i, x, i == 1) && [5, 6].transformList(i, x, i > 0, i + x) == [7]
    {'a': 1}.transformMap(k, v, v + 1) == {'a': 2} && ['x'].transformMap(i, v, v) == {0: 'x'}
    {'a': 1, 'b': 2}.transformMapEntry(k, v, v > 1, {v: k}) == {2: 'b'}
    ['bb', 'a', 'aa'].sortBy(s, size(s)) == ['a', 'bb', 'aa']
    cel.bind(n, object.spec.n, n * n) == 9
    [ip('10.0.0.1')].all(ip, ip.family() == 4 && ip.isCanonical('::1'))

    type(1) == int && type('') == string && type([]) == list && type(int) == type && dyn(1) == 1
    int('12') == 12 && int(-1.9) == -1 && uint(1) == 1u && double('0.5') == 0.5 && bool('True')
    string(1) + string(true) + string(0.5) + string(b'a') + string(quantity('1Gi')) == '1true0.5a1Gi'

    size('héé') == 3 && 'héé'.charAt(1) == 'é' && 'ab'.charAt(2) == '' && 'héé'.reverse() == 'ééh'
    'héllo'.substring(1, 3) == 'él' && 'héllo'.substring(5) == ''
    'éaéa'.indexOf('a') == 1 && 'éaéa'.indexOf('a', 2) == 3 && 'a'.indexOf('b') == -1
    'éaéa'.lastIndexOf('a') == 3 && 'éaéa'.lastIndexOf('a', 2) == 1
    'ab'.startsWith('a') && 'ab'.endsWith('b') && 'abc'.contains('b') && !'a'.contains('b')
    'É A'.lowerAscii() == 'É a' && 'a'.upperAscii() == 'A' && ' a\n'.trim() == 'a'
    '111'.replace('1', '2', 2) == '221' && '11'.replace('1', '22', -1) == '2222'
    'a,b,c'.split(',') == ['a', 'b', 'c'] && 'a,b,c'.split(',', 2) == ['a', 'b,c']
    'aéc'.split('') == ['a', 'é', 'c'] && 'abc'.split('', 2) == ['a', 'bc'] && 'a'.split(',', 0) == []
    ['a', 'b'].join() == 'ab' && ['a', 'b'].join('-') == 'a-b'
    'shop'.matches(object.spec.pattern) && !'a'.matches('b') && 'a12b3'.find('[0-9]+') == '12'
    'a12b3'.findAll('[0-9]+') == ['12', '3'] && 'a12b3'.findAll('[0-9]', 1) == ['1']
    'éab'.findAll('a*') == ['', 'a', ''] && 'aa'.findAll('^a') == ['a']

    [3, 1, 2].sort() == [1, 2, 3] && [1, 2].isSorted() && ![2, 1].isSorted()
    [3, 1].min() == 1 && [1, 3].max() == 3 && max(1, 2.5) == 2.5 && [].sum() == 0
    [1, 0.5].sum() == 1.5 && [duration('1m'), duration('1m')].sum() == duration('2m')
    [1, 1.0, 1u, 2, [1], [1.0]].distinct() == [1, 2, [1]] && lists.range(3).reverse() == [2, 1, 0]
    [[1, [2]], 3].flatten() == [1, [2], 3] && [[[1]]].flatten(2) == [1] && [1, 2, 3].slice(1, 2) == [2]
    [1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2
    [1, 2].first().value() == 1 && [1, 2].last().value() == 2 && ![].first().hasValue()
    sets.contains([1, 2], [2]) && !sets.contains([2], [1, 2]) && sets.equivalent([1, 1], [1u])
    sets.intersects([1, 2], [2, 3]) && !sets.intersects([1], [2]) && !sets.equivalent([1], [1, 2])

    quantity('1Gi') * 3 == quantity('3Gi') && 1.5 * quantity('1Gi') == quantity('1536Mi')
    quantity('1') / 3 == quantity('333333334n') && quantity('1Gi') - '512Mi' == quantity('.5Gi')
    quantity('1k') > 999 && quantity('1k') == 1000 && -quantity('1') < 0 && quantity(2) <= quantity('2')
    quantity('1').add(1).sub(quantity('500m')).asApproximateFloat() == 1.5 && quantity('-1').sign() == -1
    quantity('1k').asInteger() == 1000 && quantity('1k').isInteger() && !quantity('1m').isInteger()
    quantity('2').isGreaterThan(quantity('1')) && quantity('1').isLessThan(quantity('2'))
    quantity('1').compareTo(quantity('1000m')) == 0 && isQuantity('1Gi') && !isQuantity('1GB')
    [quantity('1Gi'), quantity('2G')].max() == quantity('2G')

    timestamp('2026-01-02T03:04:05+01:00').getHours() == 2 && int(timestamp(60)) == 60
    timestamp(60) - duration('1m') == timestamp(0) && timestamp(1) > timestamp(0)
    [timestamp('2026-02-03T04:05:06.007Z')].all(t, [t.getFullYear('UTC'), t.getMonth(), t.getDate(), t.getDayOfYear(), t.getDayOfMonth(), t.getDayOfWeek(), t.getMinutes(), t.getSeconds(), t.getMilliseconds()] == [2026, 1, 3, 33, 2, 2, 5, 6, 7])
    [url('https://a.io:8/b c?d=e')].all(u, [u.getScheme(), u.getHost(), u.getHostname(), u.getPort(), u.getEscapedPath()] == ['https', 'a.io:8', 'a.io', '8', '/b%20c'] && u.getQuery() == {'d': ['e']})
    isURL('https://a.io') && isIP('::1') && isIPv4('1.1.1.1') && isIPv6('::1') && string(ip('::1')) == '::1'
    ip('::1').isLoopback() && ip('::').isUnspecified() && ip('ff02::1').isLinkLocalMulticast()
    ip('fe80::1').isLinkLocalUnicast() && ip('1.1.1.1').isGlobalUnicast()
    isCIDR('10.0.0.0/8') && isCIDRv4('10.0.0.0/8') && isCIDRv6('::/8') && cidr('::/8').prefixLength() == 8
    cidr('10.0.0.1/8').masked().ip() == ip('10.0.0.0') && cidr('10.0.0.0/8').containsIP('10.1.1.1')
    cidr('10.0.0.0/8').containsCIDR(cidr('10.1.0.0/16'))
    [semver('v1.2', true)].all(v, [v.major(), v.minor(), v.patch()] == [1, 2, 0]) && !isSemver('v1')
    semver('1.0.0').isLessThan(semver('1.1.0'))
    format.named('uuid') == optional.of(format.uuid()) && format.dns1123Label().validate('A').hasValue()
    [format.dns1123LabelPrefix(), format.dns1123Subdomain(), format.dns1123SubdomainPrefix(), format.dns1035Label(), format.dns1035LabelPrefix(), format.qualifiedName(), format.labelValue()].all(f, !f.validate('a').hasValue())
    !format.named('none').hasValue() && format.named('uuid').validate('a').hasValue()
    [format.uri(), format.byte(), format.date(), format.datetime()].all(f, f.validate('!').hasValue())
    '%s/%.1f'.format(['a', 0.25 + 0.25]) == 'a/0.5' && strings.quote('a') == '"a"'
    jsonpatch.escapeKey('a/b') == 'a~1b' && base64.decode(base64.encode(b'a')) == b'a'
    [math.ceil(1.5), math.floor(1.5), math.round(1.5), math.trunc(-1.5), math.sqrt(4.0)] == [2, 1, 2, -1, 2]
    math.isFinite(1.0) && !math.isInf(1.0) && !math.isNaN(1.0) && math.abs(-1) == math.sign(5)
    [math.bitAnd(6, 3), math.bitOr(6, 3), math.bitXor(6, 3), math.bitNot(0)] == [2, 7, 5, -1]
    math.bitShiftLeft(1, 2) == math.bitShiftRight(8, 1) && math.greatest(1, 2) == math.least([2, 3])
"#;

#[test]
fn expressions_mean_what_they_do_in_kubernetes() {
    for source in TRUE.lines().filter(|line| !line.trim().is_empty()) {
        assert_eq!(
            value_of(source, &object()),
            Ok(Value::Bool(true)),
            "{source}"
        );
    }
}

fn assert_true(source: &str) {
    assert_eq!(
        value_of(source, &object()),
        Ok(Value::Bool(true)),
        "{source}"
    );
}

#[test]
fn a_duration_is_read_to_its_end_and_exactly() {
    assert_true("duration('1s1µs100h') == duration('100h1.000001s')");
    assert_true(
        "duration('+1.h.5m').getSeconds() == 3630 && duration('-1h30m').getMinutes() == -90",
    );
    assert_true(
        "duration('2562047h47m16.854775807s') - duration('9223372036s') == duration('854775807ns')",
    );
    assert_true("duration('0') == duration('0.9ns') && duration(duration('1s')) == duration('1s')");
}

#[test]
fn text_that_kubernetes_takes_for_no_duration_is_none() {
    for text in [
        "",
        "1",
        "h",
        "1h 100h",
        "1h-1h",
        "1h1d",
        "nanh",
        "1e3h",
        "99999999999h",
    ] {
        let value = value_of(&format!("duration('{text}')"), &object());
        assert!(value.is_err(), "{text}");
    }
}

#[test]
fn a_quantity_is_compared_with_the_text_of_one() {
    assert_true(
        "quantity('1Gi') == '1024Mi' && '1G' != quantity('1Gi') && quantity('10Gi') > '9Gi'",
    );
    assert_true("quantity('1Gi') in ['1G', '1024Mi'] && '9Gi' < quantity('10Gi')");
    assert!(value_of("quantity('1Gi') == '1GB'", &object()).is_err());
}

#[test]
fn an_exponent_of_any_size_is_that_of_a_quantity() {
    // Kubernetes keeps its low 32 bits, and reads 5G.
    assert_true("isQuantity('5e4294967305')");
    assert!(value_of("quantity('5e4294967305')", &object()).is_err());
    assert!(value_of("quantity('5e-4294967287')", &object()).is_err());
}

#[test]
fn the_short_classes_of_a_pattern_are_ascii() {
    assert_true(r"!'é'.matches(r'\w') && !'٣'.matches(r'[\d]') && !'\u00a0\v'.matches(r'\s')");
    assert_true(r"'é٣\u00a0'.matches(r'^\W\D[\S]$') && 'a_1 '.matches(r'(?x)^\w\w\d\s$')");
    assert_true(r"'éa'.matches(r'\ba') && !'éa'.matches(r'\Ba') && '\\w'.matches(r'^\\w$')");
}

#[test]
fn a_pattern_for_a_host_name_compiles() {
    assert_true(r"'a.b.c'.matches(r'^\w{1,63}\.\w{1,63}\.\w{1,63}$')");
    assert_true(r"'a.b.c'.matches(r'^[\w.-]{1,253}$')");
}

#[test]
fn a_map_is_formatted_in_the_order_of_its_keys() {
    assert_true(
        r#"'%s %d'.format([[{'e': 1, 'd': 'x', 'c': [true], 'b': null, 'a': {2: 0.5, 1: 1u}}], 7])
           == '[{"a":{1:1, 2:0.500000}, "b":null, "c":[true], "d":"x", "e":1}] 7'"#,
    );
}

#[test]
fn a_name_may_start_with_a_dot() {
    assert_true(".object.spec.n == 3");
}

#[test]
fn every_function_has_an_example() {
    for function in functions::all() {
        assert!(
            TRUE.contains(&format!("{}(", function.name)),
            "{}",
            function.name
        );
    }
}

#[test]
fn a_fault_says_what_is_wrong() {
    for (source, message) in [
        ("object.spec.m", "No such key: m"),
        ("object.spec.unset.m", "No such key: m"),
        (
            "object.spec.n.m",
            "it gives int where a map or a list should be",
        ),
        (
            "object.spec.ports[2]",
            "the index 2 is out of range for a length of 2",
        ),
        ("object.?a.value()", "there is no value"),
        ("'1Gi' * 2", "* does not take (string, int)"),
        ("1 < 'a'", "< does not take (int, string)"),
        (
            "'a'.substring('b')",
            "substring does not take (string, string)",
        ),
        ("1 / 0 == 1 || false", "it divides by zero"),
        ("quantity('1') / 0", "it divides by zero"),
        ("1u - 2u", "the result is too large"),
        ("-(-9223372036854775808)", "the result is too large"),
        ("int(0.0 / 0.0)", "the result is too large"),
        ("1 && true", "it gives int where true or false should be"),
        ("{1: 1, 1u: 2}", "the key 1 is there twice"),
        ("[1, 'a'].sort()", "sort does not take (int, string)"),
        ("int('x')", "\"x\" is not an int"),
        (
            "timestamp(0).getHours('Europe/Paris')",
            "the only time zone is UTC",
        ),
        ("'%.99999999f'.format([1.0])", "the precision is above 100"),
    ] {
        assert_eq!(
            value_of(source, &object()).unwrap_err().to_string(),
            message
        );
    }
}

#[test]
fn what_can_never_work_does_not_compile() {
    for (source, at, message) in [
        ("", 0, "expected a value, found the end"),
        ("1 1", 2, "expected an operator, found \"1\""),
        ("[1 2]", 3, "expected \",\" or \"]\""),
        ("1 = 1", 2, "'=' has no meaning here"),
        ("'a", 0, "the quote is not closed"),
        (r"'\d'", 1, "the escape is unknown"),
        ("9223372036854775808", 0, "too large"),
        ("x + 1", 0, "\"x\" is unknown"),
        ("[1].map(x, x) + [x]", 17, "\"x\" is unknown"),
        ("false && object.tims(2)", 16, "there is no function tims"),
        ("quantiy('1')", 0, "did you mean quantity?"),
        ("sets.contain([], [])", 0, "did you mean sets.contains?"),
        ("size()", 0, "wrong number of arguments; write size(value)"),
        ("'a'.split(',', 1, 2)", 4, "wrong number of arguments"),
        ("object.?a.orValue()", 10, "wrong number of arguments"),
        ("[1].map(x)", 4, "write list.map(x, "),
        ("[1].filter(x, true, true)", 4, "write list.filter(x, "),
        ("has(object)", 0, "has takes one field"),
        (
            "'a'.matches('(')",
            4,
            "the pattern is not valid: unclosed group",
        ),
        (r"'a'.matches(r'(\pL{200}){200}')", 4, "cost limit"),
    ] {
        let error = parse(source).err().expect(source);
        assert!(error.fault.to_string().contains(message), "{}", error.fault);
        assert_eq!(error.at, at, "{source}");
    }
}

#[test]
fn no_kind_of_nesting_overflows_the_stack() {
    for (before, after) in [
        ("(", ")"),
        ("[", "]"),
        ("{1:", "}"),
        ("dyn(", ")"),
        ("-", ""),
        ("1+", ""),
        ("true?1:", ""),
        ("", ".dyn()"),
        ("[1].map(x,", ")"),
    ] {
        let nested = |depth| format!("{}1{}", before.repeat(depth), after.repeat(depth));
        assert!(
            value_of(&nested(62), &Value::Null).is_ok(),
            "{before}{after}"
        );
        let error = parse(&nested(1000)).err().unwrap();
        assert!(
            error.fault.to_string().contains("nested"),
            "{before}{after}"
        );
    }
}
