//! What rules make of objects, as their authors see it.

use serde_json::json;

use super::*;
use crate::operator::rules::error::Location;

fn rule(fields: Value) -> Result<Rule, CompileError> {
    let mut spec = json!({"key": "x.io/k", "resource": "things.x.io"});
    spec.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    Rule::compile(&serde_json::from_value(spec).unwrap())
}

fn amount(fields: Value, object: Value) -> Result<String, String> {
    match rule(fields).unwrap().usage_of(&object) {
        Ok(usage) => Ok(usage.amount("x.io/k").to_string()),
        Err(error) => Err(error.to_string()),
    }
}

fn sum(expression: &str, spec: Value) -> Result<String, String> {
    amount(json!({"sum": expression}), json!({"spec": spec}))
}

#[test]
fn a_sum_takes_every_form_of_an_amount() {
    for (expression, spec, expected) in [
        ("object.spec * 2", json!(3), "6"),
        ("object.spec", json!("1.5Gi"), "1536Mi"),
        ("object.spec", json!(0.1), "100m"),
        (
            "quantity(object.spec).add(quantity('200m'))",
            json!("100m"),
            "300m",
        ),
        ("quantity(object.spec)", json!("8Pi"), "8Pi"),
        (
            "quantity(object.spec.size) * object.spec.n",
            json!({"size": "10Gi", "n": 3}),
            "30Gi",
        ),
        (
            "quantity(object.spec) + quantity('1Gi')",
            json!("512Mi"),
            "1536Mi",
        ),
        (
            "object.spec.map(s, quantity(s)).sum()",
            json!(["1Gi", "2Gi"]),
            "3Gi",
        ),
        ("object.spec.map(s, quantity(s)).sum()", json!([]), "0"),
        ("object.spec.sum()", json!(["500m", 1, 0.25]), "1750m"),
        (
            "object.spec.map(d, d.size).sum()",
            json!([{"size": 1}, {"size": 2}]),
            "3",
        ),
        ("object.spec.?size.orValue(7)", json!({}), "7"),
    ] {
        assert_eq!(
            sum(expression, spec).as_deref(),
            Ok(expected),
            "{expression}"
        );
    }
}

#[test]
fn a_bad_value_is_an_error_that_names_the_field() {
    for (spec, cause) in [
        (json!({}), "No such key: size"),
        (json!({"size": -1}), "negative"),
        (json!({"size": "big"}), "not a quantity"),
        (json!({"size": null}), "null"),
    ] {
        let error = sum("object.spec.size", spec).unwrap_err();
        assert!(
            error.starts_with("sum: ") && error.contains(cause),
            "{error}"
        );
        assert!(error.ends_with("(in object.spec.size)"), "{error}");
    }
}

#[test]
fn an_amount_that_is_too_large_never_comes_out_small() {
    for expression in [
        "quantity('1e200').add(quantity('1Gi'))",
        "quantity('1e29') + quantity('1e29')",
        "quantity('1e20') * 9000000000000000000",
        "['1e29', '1e29'].sum()",
        "[9223372036854775807, 9223372036854775807, 3].sum()",
        "4611686018427387904 * 4",
        "isQuantity('1e200') ? quantity('1e200') : 0",
        "int(1e300)",
        "1e300",
    ] {
        let error = sum(expression, Value::Null).unwrap_err();
        assert!(error.contains("too large"), "{expression}: {error}");
    }
}

#[test]
fn a_bad_rule_names_its_fault() {
    for (fields, cause) in [
        (
            json!({"sum": "object.spec."}),
            "sum: expected a field, found the end",
        ),
        (json!({"sum": "object.spec.n.tims(2)"}), "no function tims"),
        (json!({"where": "self.spec.size > 1"}), "\"self\""),
        (json!({"sum": "1", "distinct": "'a'"}), "not both"),
        (json!({"key": "count/pods"}), "Kubernetes itself"),
        (json!({"resource": " Secret"}), "Secrets"),
        (json!({"sum": "1+".repeat(2000) + "1"}), "longer than"),
    ] {
        let error = rule(fields).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_fault_has_its_line_and_column() {
    let at = |line, column| {
        let field = "sum";
        Some(Location {
            field,
            line,
            column,
        })
    };
    let broken = rule(json!({"sum": "1 +\n  size('é').tims(2)"}));
    assert_eq!(broken.err().unwrap().location(), at(2, 13));
    let rule = rule(json!({"sum": "1 +\n  object.spec.size"})).unwrap();
    let error = rule.usage_of(&json!({"spec": {}})).unwrap_err();
    assert_eq!(error.location(), at(2, 15));
}

#[test]
fn an_object_counts_until_its_status_decides() {
    let unfinished = json!({"where": "!(object.status.phase in ['Succeeded', 'Failed'])"});
    for (object, expected) in [
        (json!({}), "1"),
        (json!({"status": null}), "1"),
        (json!({"status": {}}), "1"),
        (json!({"status": {"phase": "Pending"}}), "1"),
        (json!({"status": {"phase": "Failed"}}), "0"),
    ] {
        assert_eq!(amount(unfinished.clone(), object).unwrap(), expected);
    }
}

#[test]
fn a_gap_in_an_element_of_the_status_leaves_the_filter_undecided() {
    let filter = json!({"where": "!object.status.conditions.exists(c, c.reason == 'Done')"});
    let object = json!({"status": {"conditions": [{"type": "Ready"}]}});
    assert_eq!(amount(filter, object).unwrap(), "1");
}

#[test]
fn a_gap_in_the_spec_is_not_blamed_on_a_field_of_that_name_in_the_status() {
    let fields = json!({"sum": "object.status.size + object.spec.size"});
    let error = |object| rule(fields.clone()).unwrap().usage_of(&object).unwrap_err();
    assert!(error(json!({"status": {}})).awaits_status());
    assert!(!error(json!({"status": {"size": 1}, "spec": {}})).awaits_status());
}

#[test]
fn a_missing_status_does_not_hide_a_gap_in_the_spec() {
    let filter = json!({"where": "object.status.phase != 'Failed' && object.spec.tier == 'a'"});
    let error = amount(filter, json!({"spec": {}})).unwrap_err();
    assert!(error.contains("No such key: tier"), "{error}");
}

#[test]
fn a_filter_that_only_the_status_can_satisfy_is_known_for_one() {
    for (filter, waits) in [
        ("object.status.phase == 'Running'", true),
        ("object.status.phase != 'Pending'", true),
        (
            "!(object.?status.?phase.orValue('') in ['Pending', 'Lost'])",
            true,
        ),
        ("object.spec.a && object.status.ready", true),
        ("has(object.status) && object.status.replicas > 0", true),
        ("object.?status.?phase.orValue('') == 'Running'", true),
        (
            "object.status.conditions.exists(c, c.type == 'Ready')",
            true,
        ),
        ("!(object.status.phase in ['Succeeded', 'Failed'])", false),
        (
            "object.?spec.?a.orValue(false) && !object.status.done",
            false,
        ),
        ("!has(object.status.completionTime)", false),
        (
            "!object.status.conditions.exists(c, c.type == 'Failed')",
            false,
        ),
        ("object.spec.status == 'Running'", false),
    ] {
        let rule = rule(json!({"where": filter})).unwrap();
        assert_eq!(rule.filter_waits_for_status(), waits, "{filter}");
    }
}

#[test]
fn an_amount_from_the_status_is_known_for_one() {
    for (sum, reads) in [
        ("object.status.size", true),
        ("object['status'].?size.orValue(0)", true),
        ("[object].map(o, o.status.size)[0]", true),
        ("object.spec.status", false),
    ] {
        let rule = rule(json!({"sum": sum})).unwrap();
        assert_eq!(rule.amount_reads_status(), reads, "{sum}");
    }
}

#[test]
fn a_deadline_that_has_passed_stops_the_evaluation() {
    let rule = rule(json!({"where": "object.spec || true"})).unwrap();
    let late = rule.usage_before(&json!({"spec": true}), Instant::now());
    assert!(late.unwrap_err().is_late());
}

#[test]
fn ordinary_rules_pass_on_the_largest_objects() {
    let hosts: Vec<String> = (0..120_000).map(|i| format!("h{i}.io")).collect();
    let spec = json!({"hosts": hosts});
    for expression in [
        "size(object.spec.hosts.distinct())",
        "size(object.spec.hosts.filter(h, h.endsWith('.io')).map(h, h.lowerAscii()))",
        "size(object.spec.hosts.sort())",
    ] {
        assert_eq!(sum(expression, spec.clone()).as_deref(), Ok("120k"));
    }
    let each_host = rule(json!({"distinct": "object.spec.hosts"})).unwrap();
    assert!(each_host.usage_of(&json!({"spec": spec})).is_ok());

    let volumes = vec![json!({"name": "data", "size": "1Gi"}); 40_000];
    let expression = "object.spec.filter(v, v.name != '').map(v, quantity(v.size) * 2).sum()";
    assert_eq!(sum(expression, volumes.into()).as_deref(), Ok("80000Gi"));

    let file = json!({"a": "x".repeat(1 << 20)});
    let expression = "object.spec.filter(k, !object.spec[k].matches('PRIVATE KEY')).size()";
    assert_eq!(sum(expression, file).as_deref(), Ok("1"));
}

#[test]
fn a_census_is_told_of_a_missed_deadline_as_no_fault_of_the_object() {
    let spec = json!({"key": "x.io/k", "resource": "things.x.io", "sum": "object.map(n, n).sum()"});
    let rule = Rule::compile(&serde_json::from_value(spec).unwrap()).unwrap();
    let error = rule.stored_usage(&(0..50_000).collect(), Instant::now());
    assert!(error.unwrap_err().is::<OutOfTime>());
}
