//! What happens to a Website before it is stored.

use kube::ResourceExt;
use watchkeeper::webhook::Conversion;
use watchkeeper::webhook::{Request, Verdict, Webhook, Webhooks};

use crate::api::Website;
use crate::v1alpha1;

pub fn all() -> Webhooks {
    Webhooks::new("website")
        .admit(Webhook::mutating(label))
        .admit(Webhook::validating(validate))
        .convert(conversion())
}

pub fn conversion() -> Conversion<Website> {
    Conversion::hub().version::<v1alpha1::Website>()
}

fn label(site: &mut Website, _: &Request) {
    let labels = site.labels_mut();
    labels.insert("app.kubernetes.io/managed-by".into(), "website".into());
}

fn validate(old: Option<&Website>, new: &Website, _: &Request) -> Verdict {
    let mut verdict = Verdict::allow();
    // A value that is stored already passes, or such a Website could never lose its finalizer.
    let is_stored = old.is_some_and(|old| old.spec.replicas == new.spec.replicas);
    if new.spec.replicas < 0 && !is_stored {
        verdict.deny_field("spec.replicas", "must not be negative");
    }
    verdict
}
