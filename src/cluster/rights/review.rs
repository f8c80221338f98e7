//! Asks the API server which of some rights a client lacks.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, Client, api::PostParams};

use super::right::Right;
use crate::connection::ResourceName;

const AT_ONCE: usize = 16;

/// One verb in one place. An empty text stands for all, or for none, as in a review.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Question {
    resource: ResourceName,
    subresource: String,
    name: String,
    namespace: String,
    verb: &'static str,
}

/// One line for each place where something is lacking, as in `get, patch leases.coordination.k8s.io
/// "website" in shop`. Every user may ask this of itself.
pub(crate) async fn missing(client: &Client, rights: &[Right]) -> kube::Result<Vec<String>> {
    let needed = rights.iter().filter(|right| !right.is_optional);
    let questions = BTreeSet::from_iter(needed.flat_map(questions_of));
    let api = Api::all(client.clone());
    let answers: Vec<_> = stream::iter(questions)
        .map(move |question| ask(api.clone(), question))
        .buffered(AT_ONCE)
        .try_collect()
        .await?;
    let mut verbs = BTreeMap::<String, Vec<&str>>::new();
    for (question, is_allowed) in answers {
        if !is_allowed {
            let place = question.place();
            verbs.entry(place).or_default().push(question.verb);
        }
    }
    let line = |(place, verbs): (String, Vec<&str>)| format!("{} {place}", verbs.join(", "));
    Ok(verbs.into_iter().map(line).collect())
}

fn questions_of(right: &Right) -> Vec<Question> {
    let everywhere = BTreeSet::from([String::new()]);
    let mut questions = Vec::new();
    for namespace in right.namespaces.as_ref().unwrap_or(&everywhere) {
        for verb in &right.verbs {
            questions.push(Question {
                resource: right.resource.clone(),
                subresource: right.subresource.clone().unwrap_or_default(),
                name: right.name.clone().unwrap_or_default(),
                namespace: namespace.clone(),
                verb,
            });
        }
    }
    questions
}

async fn ask(
    api: Api<SelfSubjectAccessReview>,
    question: Question,
) -> kube::Result<(Question, bool)> {
    let attributes = ResourceAttributes {
        group: Some(question.resource.group().into()),
        resource: Some(question.resource.plural().into()),
        subresource: Some(question.subresource.clone()),
        name: Some(question.name.clone()),
        namespace: Some(question.namespace.clone()),
        verb: Some(question.verb.into()),
        ..ResourceAttributes::default()
    };
    let review = SelfSubjectAccessReview {
        spec: SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..SelfSubjectAccessReviewSpec::default()
        },
        ..SelfSubjectAccessReview::default()
    };
    let reply = api.create(&PostParams::default(), &review).await?;
    Ok((question, reply.status.is_some_and(|status| status.allowed)))
}

impl Question {
    fn place(&self) -> String {
        let mut place = self.resource.to_string();
        if !self.subresource.is_empty() {
            place += &format!("/{}", self.subresource);
        }
        if !self.name.is_empty() {
            place += &format!(" {:?}", self.name);
        }
        if !self.namespace.is_empty() {
            place += &format!(" in {}", self.namespace);
        }
        place
    }
}
