//! Our quantities and selectors beside the API server's.

use fastrand::Rng;
use http::StatusCode;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, api::ListParams};
use watchkeeper::{
    cache::{FieldSelector, LabelSelector, Query},
    quota::Quantity,
};

use crate::support::*;

/// One choice from each part, run together.
fn random_text(rng: &mut Rng, parts: &[&[&str]]) -> String {
    parts
        .iter()
        .map(|choices| *rng.choice(choices.iter()).unwrap())
        .collect()
}

/// A quantity as the server stores it, or `None` if the server refuses it.
async fn stored(admin: &Admin, amount: &str) -> Option<String> {
    // A custom metric's target is stored without the rounding that resource lists get.
    let target = json!({"type": "AverageValue", "averageValue": amount});
    let body = json!({"spec": {
        "maxReplicas": 1,
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"},
        "metrics": [{"type": "Pods", "pods": {"metric": {"name": "m"}, "target": target}}],
    }});
    admin.delete_if_present("hpa", "h").await;
    match admin.create("hpa", "h", body).await {
        Ok(hpa) => {
            let target = &hpa["spec"]["metrics"][0]["pods"]["target"];
            Some(target["averageValue"].as_str().unwrap().into())
        }
        Err(refusal) if refusal.starts_with("400 ") || refusal.starts_with("422 ") => None,
        Err(failure) => panic!("{amount}: {failure}"),
    }
}

#[tokio::test]
async fn quantities_mean_what_they_mean_to_the_server() {
    let admin = Admin::shared("quantities").await;
    let mut rng = Rng::with_seed(1);
    let numbers =
        words("0 1 5 12 007 999 1000 1024 1536 0.1 .5 2. 1.25 0.0001 123456.789 1048576 1..2 1,5");
    let mut suffixes =
        words("n u m k M G T P E Ki Mi Gi Ti Pi Ei e0 e3 E2 e-2 e+4 e-12 K ki mi GB e e1.5 i");
    suffixes.extend(["", "", ""]);
    let mut accepted = 0;
    for _ in 0..300 {
        let text = random_text(&mut rng, &[&["", "", "+"], &numbers, &suffixes]);
        let theirs = stored(&admin, &text).await;
        let Ok(ours) = text.parse::<Quantity>() else {
            assert_eq!(theirs, None, "{text}");
            continue;
        };
        let Some(theirs) = theirs else {
            assert_eq!(ours, Quantity::ZERO, "the server refuses {text}");
            continue;
        };
        // The server has no suffix past E, and drops the exponent when it prints such a quantity.
        if ours.to_f64() >= 1e21 {
            continue;
        }
        accepted += 1;
        assert_eq!(theirs.parse::<Quantity>().unwrap(), ours, "{text}");
        // The server keeps some spellings as they came, so see that it keeps ours.
        let printed = ours.to_string();
        if theirs != printed {
            assert_eq!(theirs, text);
            assert_eq!(stored(&admin, &printed).await, Some(printed));
        }
    }
    assert!(accepted > 150);
}

/// The names of the maps that the server selects, run together. `None` if it refuses the selector.
async fn selected(admin: &Admin, params: ListParams) -> Option<String> {
    let api = Api::<ConfigMap>::namespaced(admin.cluster.client(), &admin.namespace);
    match api.list_metadata(&params).await {
        Ok(list) => Some(list.iter().map(ResourceExt::name_any).collect()),
        Err(kube::Error::Api(status)) if status.code == StatusCode::BAD_REQUEST => None,
        Err(failure) => panic!("{params:?}: {failure}"),
    }
}

fn random_label_selector(rng: &mut Rng) -> String {
    let keys = [
        "a", "a", "a", "x.io/b", "in", "!a", "! x.io/b", "-a", "X.io/b", "a/b/c", "",
    ];
    let tests = [
        "",
        "=x",
        " == x",
        "=",
        "!=x",
        "!= ",
        ">2",
        " < 5",
        ">x",
        ">-1",
        " in (x)",
        " in(x, 3)",
        " notin (x,)",
        " in ()",
        " in (in)",
        " in x",
        " in (x y)",
        "=x=y",
        " x",
        "=(x)",
    ];
    let terms: Vec<String> = (0..rng.usize(1..3))
        .map(|_| random_text(rng, &[&keys, &tests]))
        .collect();
    terms.join(if rng.bool() { "," } else { " , " })
}

#[tokio::test]
async fn label_selectors_select_what_they_select_on_the_server() {
    let admin = Admin::shared("selectors").await;
    for (name, labels) in [
        ("m0", "{}"),
        ("m1", "{a: x}"),
        ("m2", "{a: '', x.io/b: '7'}"),
        ("m3", "{a: '3', in: in}"),
    ] {
        let body = format!("metadata: {{labels: {labels}}}");
        admin.put("configmaps", name, body).await;
    }
    let maps = synced(admin.cache().follow::<ConfigMap>(admin.here())).await;
    let select = |selector: LabelSelector| -> String {
        let entries = maps.entries(&Query::all().labels(selector)).unwrap();
        entries.iter().map(|entry| entry.name()).collect()
    };
    let mut rng = Rng::with_seed(2);
    let mut accepted = 0;
    for _ in 0..500 {
        let text = random_label_selector(&mut rng);
        let theirs = selected(&admin, ListParams::default().labels(&text)).await;
        assert_eq!(text.parse().ok().map(select), theirs, "{text:?}");
        accepted += usize::from(theirs.is_some());
    }
    assert!(accepted > 100);
}

fn random_field_selector(rng: &mut Rng) -> String {
    let fields = ["metadata.name", "metadata.namespace"];
    let operators = ["=", "==", "!=", "!"];
    let values = [
        "a", "b", "", "fields", r"a\,b", r"a\=", r"a\\", r"\a", "a=b", "a,",
    ];
    let mut term = || random_text(rng, &[&fields, &operators, &values]);
    format!("{},{}", term(), term())
}

#[tokio::test]
async fn field_selectors_select_what_they_select_on_the_server() {
    let admin = Admin::shared("fields").await;
    let names = ["a", "b"];
    for name in names {
        admin.put("configmaps", name, "{}").await;
    }
    let select = |selector: FieldSelector| -> String {
        let is_selected = |name: &&str| {
            selector.matches(|field| match field {
                "metadata.name" => Some(*name),
                _ => Some("fields"),
            })
        };
        names.into_iter().filter(is_selected).collect()
    };
    let mut rng = Rng::with_seed(3);
    let mut accepted = 0;
    for _ in 0..200 {
        let text = random_field_selector(&mut rng);
        let theirs = selected(&admin, ListParams::default().fields(&text)).await;
        assert_eq!(text.parse().ok().map(select), theirs, "{text:?}");
        accepted += usize::from(theirs.is_some());
    }
    assert!(accepted > 40);
}
