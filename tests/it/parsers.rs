//! Our quantities and selectors beside the API server's.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::ListParams};
use watchkeeper::{
    cache::{FieldSelector, LabelSelector, Query, Scope},
    quota::Quantity,
};

use crate::support::*;

fn random_text(rng: &mut fastrand::Rng, parts: &[&[&str]]) -> String {
    parts
        .iter()
        .map(|choices| *rng.choice(choices.iter()).unwrap())
        .collect()
}

#[tokio::test]
async fn quantities_mean_what_they_mean_to_the_server() {
    let (admin, mut rng, mut accepted) = (
        Admin::new(shared().await, "quantities").await,
        fastrand::Rng::with_seed(1),
        0,
    );
    let numbers =
        words("0 1 5 12 007 999 1000 1024 1536 0.1 .5 2. 1.25 0.0001 123456.789 1048576 1..2 1,5");
    let suffixes =
        words("n u m k M G T P E Ki Mi Gi Ti Pi Ei e0 e3 E2 e-2 e+4 e-12 K ki mi GB e e1.5 i");
    for _ in 0..300 {
        let text = random_text(
            &mut rng,
            &[
                &["", "", "+"],
                &numbers,
                &[&suffixes[..], &["", "", ""]].concat(),
            ],
        );
        let ours = text.parse::<Quantity>();
        // A custom metric's target is stored without the rounding that resource lists get.
        let stored = async |amount: String| {
            let metric = json!({"type": "Pods", "pods": {"metric": {"name": "m"}, "target": {"type": "AverageValue", "averageValue": amount}}});
            let spec = json!({"maxReplicas": 1, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}, "metrics": [metric]});
            let _ = admin.try_delete("hpa", "h").await;
            admin
                .create("hpa", "h", json!({"spec": spec}))
                .await
                .map(|hpa| {
                    hpa["spec"]["metrics"][0]["pods"]["target"]["averageValue"]
                        .as_str()
                        .unwrap()
                        .to_owned()
                })
        };
        match (&ours, stored(text.clone()).await) {
            // The server has no suffix past E, and drops the exponent when it prints such a quantity.
            (Ok(ours), Ok(_)) if ours.to_f64() >= 1e21 => {}
            (Ok(ours), Ok(theirs)) => {
                accepted += 1;
                assert_eq!(theirs.parse::<Quantity>().unwrap(), *ours, "{text}");
                // The server keeps some spellings as they came, so see that it keeps ours.
                if theirs != ours.to_string() {
                    assert_eq!(
                        (&theirs, stored(ours.to_string()).await),
                        (&text, Ok(ours.to_string()))
                    );
                }
            }
            (Ok(ours), Err(refusal)) => assert_eq!(*ours, Quantity::ZERO, "{text}: {refusal}"),
            (Err(_), theirs) => assert!(theirs.is_err(), "{text}"),
        }
    }
    assert!(accepted > 150);
}

#[tokio::test]
async fn label_selectors_select_what_they_select_on_the_server() {
    let (admin, mut rng, mut accepted) = (
        Admin::new(shared().await, "selectors").await,
        fastrand::Rng::with_seed(2),
        0,
    );
    for (name, labels) in [
        ("m0", "{}"),
        ("m1", "{a: x}"),
        ("m2", "{a: '', x.io/b: '7'}"),
        ("m3", "{a: '3', in: in}"),
    ] {
        admin
            .put(
                "configmaps",
                name,
                format!("metadata: {{labels: {labels}}}"),
            )
            .await;
    }
    let (maps, api) = (
        admin
            .cluster
            .cache()
            .follow::<ConfigMap>(Scope::namespace("selectors")),
        Api::<ConfigMap>::namespaced(admin.cluster.client(), "selectors"),
    );
    maps.synced(MINUTE).await.unwrap();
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
    for _ in 0..500 {
        let terms: Vec<String> = (0..rng.usize(1..3))
            .map(|_| random_text(&mut rng, &[&keys, &tests]))
            .collect();
        let text = terms.join(if rng.bool() { "," } else { " , " });
        let theirs = api
            .list(&ListParams::default().labels(&text))
            .await
            .ok()
            .map(|list| {
                list.iter()
                    .map(kube::ResourceExt::name_any)
                    .collect::<String>()
            });
        let select = |selector| {
            maps.entries(&Query::all().labels(selector))
                .unwrap()
                .iter()
                .map(|entry| entry.name())
                .collect::<String>()
        };
        assert_eq!(
            text.parse::<LabelSelector>().ok().map(select),
            theirs,
            "{text:?}"
        );
        accepted += usize::from(theirs.is_some());
    }
    assert!(accepted > 100);
}

#[tokio::test]
async fn field_selectors_select_what_they_select_on_the_server() {
    let (admin, mut rng, mut accepted) = (
        Admin::new(shared().await, "fields").await,
        fastrand::Rng::with_seed(3),
        0,
    );
    for name in ["a", "b"] {
        admin.put("configmaps", name, "{}").await;
    }
    let api = Api::<ConfigMap>::namespaced(admin.cluster.client(), "fields");
    let values = [
        "a", "b", "", "fields", r"a\,b", r"a\=", r"a\\", r"\a", "a=b", "a,",
    ];
    for _ in 0..200 {
        let term = |_| {
            random_text(
                &mut rng,
                &[
                    &["metadata.name", "metadata.namespace"],
                    &["=", "==", "!=", "!"],
                    &values,
                ],
            )
        };
        let text = (0..2).map(term).collect::<Vec<_>>().join(",");
        let theirs = api
            .list_metadata(&ListParams::default().fields(&text))
            .await
            .ok();
        let theirs = theirs.map(|list| {
            list.iter()
                .map(kube::ResourceExt::name_any)
                .collect::<String>()
        });
        let select = |selector: FieldSelector| {
            let is_selected = |name: &&str| {
                selector.matches(|field| {
                    Some(if field == "metadata.name" {
                        name
                    } else {
                        "fields"
                    })
                })
            };
            ["a", "b"]
                .into_iter()
                .filter(is_selected)
                .collect::<String>()
        };
        assert_eq!(text.parse().ok().map(select), theirs, "{text:?}");
        accepted += usize::from(theirs.is_some());
    }
    assert!(accepted > 40);
}
