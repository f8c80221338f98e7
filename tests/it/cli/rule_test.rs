//! `watchkeeper rule test`, which needs no cluster.

use std::process::Stdio;

use tokio::{io::AsyncWriteExt, process::Command};

use crate::support::*;

const STORAGE: &str = "key: x.test/storage, resource: buckets.x.test, sum: object.spec.size";

fn rule(name: &str, fields: &str) -> String {
    format!(
        "---\napiVersion: watchkeeper.dev/v1\nkind: QuotaRule\nmetadata: {{name: {name}}}\nspec: {{{fields}}}\n"
    )
}

fn bucket(name: &str, spec: &str) -> String {
    format!("---\napiVersion: x.test/v1\nkind: Bucket\nmetadata: {{name: {name}}}\nspec: {spec}\n")
}

/// Runs the command with each text in a file: `rules`, and then `0`, `1` and so on.
async fn test(flags: &str, rules: &str, objects: &[&str]) -> Ran {
    let directory = tempfile::tempdir().unwrap();
    let save = |name: &str, text: &str| {
        let path = directory.path().join(name);
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    };
    let mut line = format!("rule test {flags} -f {}", save("rules", rules));
    for (number, text) in objects.iter().enumerate() {
        line += &format!(" {}", save(&number.to_string(), text));
    }
    let mut ran = run(BINARY, "/dev/null", &words(&line)).await;
    let prefix = format!("{}/", directory.path().display());
    ran.out = ran.out.replace(&prefix, "");
    ran.err = ran.err.replace(&prefix, "");
    ran
}

async fn report(rules: &str, objects: &[&str]) -> Value {
    serde_json::from_str(&test("-o json", rules, objects).await.out).unwrap()
}

/// Runs the command on standard input. Unless `is_read`, its reader is gone before it prints.
async fn piped(input: &str, is_read: bool) -> std::process::Output {
    let mut child = Command::new(BINARY)
        .args(words("rule test -f - -"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    if !is_read {
        drop(child.stdout.take());
    }
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(input.as_bytes()).await.unwrap();
    drop(stdin);
    child.wait_with_output().await.unwrap()
}

/// The text at which the caret points.
fn at_caret(out: &str) -> &str {
    let lines: Vec<&str> = out.lines().collect();
    let caret = lines.iter().position(|line| line.trim() == "^");
    let caret = caret.unwrap_or_else(|| panic!("no caret in {out}"));
    let column = lines[caret].len() - 1;
    let (start, _) = lines[caret - 1].char_indices().nth(column).unwrap();
    &lines[caret - 1][start..]
}

/// The fenced blocks of a page.
fn blocks(page: &str) -> Vec<&str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced
        .map(|block| block.split_once('\n').unwrap().1)
        .collect()
}

#[tokio::test]
async fn the_example_in_the_manual_is_what_it_prints() {
    let page = read("docs/rule-test.md");
    let (command, printed) = blocks(&page)[0].split_once('\n').unwrap();
    let line = command.strip_prefix("$ watchkeeper ").unwrap();
    let ran = run(BINARY, "/dev/null", &words(line)).await;
    assert_eq!(ran.out, printed);
    assert_eq!(ran.code, 3);
}

#[tokio::test]
async fn objects_count_alike_in_every_form_of_a_file() {
    let texts = [bucket("a", "{size: 1Gi}"), bucket("b", "{size: 2Gi}")];
    let [a, b] = texts.clone().map(|text| yaml(&text));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [a, b]});
    for file in [
        texts.concat(),
        format!("\u{feff}{}", texts.concat().replace('\n', "\r\n")),
        serde_saphyr::to_string(&list).unwrap(),
        format!("{list:#}"),
        json!([a, b]).to_string(),
        format!("{a:#}\n{b:#}\n"),
    ] {
        let out = test("", &rule("r", STORAGE), &[&file]).await.ok();
        assert_contains(out, "default     x.test/storage   3Gi");
    }
}

#[tokio::test]
async fn standard_input_may_hold_both_the_rules_and_the_objects() {
    let output = piped(&(rule("r", STORAGE) + &bucket("a", "{size: 7}")), true).await;
    assert!(output.status.success());
    assert_contains(String::from_utf8_lossy(&output.stdout), "default/a   7");
}

#[tokio::test]
async fn a_reader_that_stops_early_does_not_hide_a_failure() {
    let output = piped(&(rule("r", STORAGE) + &bucket("a", "{}")), false).await;
    assert_eq!(output.status.code(), Some(3));
}

#[tokio::test]
async fn a_distinct_value_counts_once_in_a_namespace_whichever_rule_sees_it() {
    let fields = "key: x.test/k, resource: buckets.x.test, distinct: object.spec";
    let rules = rule("one", &format!("{fields}.a")) + &rule("two", &format!("{fields}.b"));
    let here = bucket("a", "{a: [p, q], b: [q, r]}");
    let there = bucket("a, namespace: far", "{a: p, b: []}");
    assert_eq!(
        report(&rules, &[&here, &there]).await["totals"],
        yaml(
            "[{namespace: default, key: x.test/k, total: '3'},
              {namespace: far, key: x.test/k, total: '1'}]"
        )
    );
}

#[tokio::test]
async fn an_object_that_is_left_out_is_told_from_one_that_uses_nothing() {
    let rules = rule("r", &format!("{STORAGE}, where: object.spec.paid"));
    let objects = bucket("a", "{paid: false}") + &bucket("b", "{paid: true, size: 0}");
    assert_eq!(
        report(&rules, &[&objects]).await["rules"][0]["objects"],
        yaml(
            "[{namespace: default, name: a, file: '0', amount: '0', distinct: [], excluded: true, undecided: null, problem: null},
              {namespace: default, name: b, file: '0', amount: '0', distinct: [], excluded: false, undecided: null, problem: null}]"
        )
    );
}

#[tokio::test]
async fn an_object_that_counts_for_lack_of_a_status_shows_what_is_missing() {
    let rules = rule(
        "r",
        &format!("{STORAGE}, where: object.status.phse != 'Gone'"),
    );
    let object = bucket("a", "{size: 7}") + "status: {phase: Gone}";
    let out = test("", &rules, &[&object]).await.ok();
    assert_contains(&out, "7\n    it counts until its status decides");
    assert_eq!(at_caret(&out), "phse != 'Gone'");
}

#[tokio::test]
async fn a_rule_that_cannot_be_enforced_gets_a_warning() {
    for (fields, is_warned) in [
        ("enforcement: Deny, sum: object.status.size", true),
        ("enforcement: Warn, where: object.status.ready", true),
        (
            "enforcement: Deny, where: object.status.phase != 'Gone'",
            false,
        ),
        ("sum: object.status.size", false),
    ] {
        let rules = rule("r", &format!("key: x.test/k, resource: pods, {fields}"));
        let out = test("", &rules, &[]).await.ok();
        assert_eq!(out.contains("cannot be enforced"), is_warned, "{fields}");
    }
}

#[tokio::test]
async fn a_rule_that_does_not_compile_fails_with_a_caret_and_no_objects() {
    let fields = r#"key: x.test/k, resource: pods, sum: "1 +\n\tsize('é') + objet.spec""#;
    let ran = test("", &rule("r", fields), &[]).await;
    assert_eq!(ran.code, 3);
    assert_eq!(at_caret(&ran.out), "objet.spec");
}

#[tokio::test]
async fn a_long_line_is_cut_around_the_caret() {
    let ones = "11111 + ".repeat(20);
    let fields = format!("key: x.test/k, resource: pods, sum: {ones} objet + {ones} 1");
    let out = test("", &rule("r", &fields), &[]).await.out;
    assert!(at_caret(&out).starts_with("objet + "), "{out}");
    assert!(out.lines().all(|line| line.len() < 140), "{out}");
}

#[tokio::test]
async fn the_json_has_the_position_of_a_failure() {
    let report = report(&rule("r", STORAGE), &[&bucket("a", "{}")]).await;
    assert_eq!(
        report["rules"][0]["objects"][0]["problem"]["position"],
        yaml("{field: sum, line: 1, column: 13, text: object.spec.size}")
    );
}

#[tokio::test]
async fn one_bad_rule_file_document_or_object_stops_no_other() {
    let rules = rule("bad", "key: x.test/k") + &rule("good", STORAGE);
    let objects = [
        bucket("unsized", "{}"),
        bucket("unclosed", "{size: 1"),
        "---\njust text\n".into(),
        bucket("fine", "{size: 5}"),
    ];
    let ran = test("no-such-file", &rules, &["", &objects.concat()]).await;
    assert_eq!(ran.code, 1);
    assert_contains(&ran.out, "default/fine      5");
    assert_contains(&ran.out, "1 valid, 1 invalid; matches: 1 counted, 1 failed");
    for part in [
        "no-such-file: ",
        "0: it is empty",
        "line ",
        "lacks apiVersion",
    ] {
        assert_contains(&ran.err, part);
    }
}

#[tokio::test]
async fn a_file_with_no_rule_is_an_error() {
    let ran = test("", "quotaRules: {a: {key: x.test/k}}", &[]).await;
    assert_eq!(ran.code, 1);
    assert_contains(ran.err, "helm template");
}

#[tokio::test]
async fn a_rule_that_matches_nothing_says_so() {
    let other = bucket("a", "{size: 1}").replace("x.test", "y.test");
    let out = test("", &rule("r", STORAGE), &[&other]).await.ok();
    assert_contains(&out, "no object matched");
    assert_contains(&out, "matched by no rule: 1 Bucket.y.test");
}

#[tokio::test]
async fn a_rule_that_matches_nothing_fails_on_request() {
    let rules = rule("r", STORAGE);
    let flag = "--fail-on-unmatched";
    assert_eq!(test(flag, &rules, &["kind: List"]).await.code, 4);
    test(flag, &rules, &[&bucket("a", "{size: 1}")]).await.ok();
}

#[tokio::test]
async fn the_data_of_secrets_is_never_printed() {
    let secret = "---\napiVersion: v1\nkind: Secret\nstringData: {password: hunter2}\n";
    let broken = secret.replace('}', "");
    let mut file = format!("{secret}{broken}{}", secret.replace("kind", "knd"));
    for resource in ["secrets", "Secret", "secrets.v1"] {
        let fields =
            format!("key: x.test/k, resource: {resource}, distinct: object.stringData.password");
        file += &rule(&resource.to_lowercase(), &fields);
    }
    for format in ["-o text", "-o json"] {
        let ran = test(format, &file, &[&file]).await;
        assert_contains(&ran.out, "may not evaluate Secrets");
        assert_lacks(ran.out + &ran.err, "hunter2");
    }
}

#[tokio::test]
async fn text_from_a_file_cannot_steer_the_terminal() {
    let rules = rule(
        "r",
        "key: x.test/k, resource: buckets.x.test, distinct: object.spec",
    );
    let object = bucket(r#""a\e[2J""#, r#""b\e[2J""#);
    assert_lacks(test("", &rules, &[&object]).await.ok(), "\u{1b}");
}

#[tokio::test]
async fn a_rule_that_could_never_count_is_invalid() {
    for (rules, cause) in [
        (
            rule("r", "key: x.test/k, resource: nodes"),
            "not namespaced",
        ),
        (rule("r", STORAGE).repeat(2), "has the same name"),
    ] {
        let ran = test("", &rules, &[]).await;
        assert_eq!(ran.code, 3);
        assert_contains(ran.out, cause);
    }
}

#[tokio::test]
async fn it_refuses_the_rules_that_the_api_server_refuses() {
    let with = |field: &str| rule("r", &format!("key: x.test/k, resource: pods, {field}"));
    let plain = with("");
    let cases = [
        (plain.clone(), None),
        (with("where: null, enforcement: null"), None),
        (
            with("optional: false, failurePolicy: Ignore, exempt: {}"),
            None,
        ),
        (with("exempt: {users: [a], groups: []}"), None),
        (plain.clone() + "status: {observedGeneration: 1}", None),
        (
            with("summ: '1'"),
            Some("spec.summ is not a field; did you mean sum?"),
        ),
        (
            with("exempt: {user: [a]}"),
            Some("spec.exempt.user is not a field"),
        ),
        (with("exempt: {users: a}"), Some("of the type array")),
        (with("optional: 'true'"), Some("of the type boolean")),
        (with("failurePolicy: fail"), Some("one of")),
        (with("enforcement: deny"), Some("one of")),
        (with("sum: 1"), Some("put it in quotes")),
        (with("sum: '1', distinct: \"'a'\""), Some("not both")),
        (
            with(&format!("sum: '{}'", "1".repeat(2049))),
            Some("at most 2048"),
        ),
        (
            plain.clone() + "enforcement: Deny",
            Some("enforcement is not a field"),
        ),
        (
            plain.replace("x.test/k", "X.test/k"),
            Some("spec.key has to match"),
        ),
        (
            plain.replace("x.test/k", "count/k"),
            Some("Kubernetes itself"),
        ),
        (
            plain.replace("resource: pods,", ""),
            Some("spec.resource is missing"),
        ),
        (
            plain.replace("name: r", "name: My_Rule"),
            Some("metadata.name"),
        ),
        (
            plain.replace("name: r", "name: r, label: {a: b}"),
            Some("metadata.label is"),
        ),
        (plain.replace("/v1", "/v2"), Some("apiVersion")),
        (plain.replace("QuotaRule", "QuotaRules"), Some("kind")),
    ];
    let plane = shared().await;
    for (text, cause) in cases {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &text).unwrap();
        let line = format!("create --dry-run=server -f {}", file.path().display());
        let server = run("kubectl", plane.kubeconfig(), &words(&line)).await;
        assert_eq!(server.code == 0, cause.is_none(), "{text}{}", server.err);
        let ran = test("", &text, &[]).await;
        assert_eq!(ran.code, cause.map_or(0, |_| 3), "{text}{}", ran.out);
        assert_contains(ran.out, cause.unwrap_or("1 valid"));
    }
}
