//! TokenReviews and SubjectAccessReviews.

use std::sync::Arc;

use http::{HeaderMap, Method, StatusCode, header};
use k8s_openapi::api::{authentication::v1::TokenReview, authorization::v1::SubjectAccessReview};
use kube::{Client, Resource};
use serde_json::{Value, json};

use super::{rate_limit::RateLimit, recent::RecentAnswers};
use crate::{
    cache::FieldSelector,
    connection::{ResourceName, explain, is_object_name},
};

const AUDIENCE: &str = "watchkeeper";
const REQUESTS_A_SECOND_A_USER: u32 = 200;
/// Tokens that are not remembered cost a request to the API server each.
const NEW_TOKENS_A_SECOND: u32 = 50;

/// The `UserInfo` of an accepted token.
#[derive(Clone)]
pub(crate) struct Caller(Arc<Value>);

/// What a caller wants to do.
pub(crate) enum Action<'a> {
    Read {
        resource: &'a ResourceName,
        version: &'a str,
        namespace: &'a str,
        of: Objects<'a>,
    },
    /// A request for something that is no resource.
    Path { method: &'a Method, path: &'a str },
}

/// What a read is of.
pub(crate) enum Objects<'a> {
    Named(&'a str),
    /// A list, with its selectors as they were sent.
    Selected {
        labels: &'a str,
        fields: &'a str,
    },
}

/// Why a request is not answered.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("send a bearer token")]
    NoToken,
    #[error("the cluster does not accept this token")]
    BadToken,
    #[error("this API does not impersonate")]
    Impersonation,
    #[error("more than {per_second} such requests a second")]
    TooMany { per_second: u32 },
    #[error("the user {user} may not {verb} {what}")]
    Forbidden {
        user: String,
        verb: String,
        what: String,
    },
    #[error("cannot check access: {}", explain(.0))]
    Unavailable(#[from] kube::Error),
    /// It has no source, as the reply echoes the token.
    #[error("cannot check access: the reply is not JSON")]
    BadReply,
}

impl Refusal {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::NoToken | Self::BadToken => StatusCode::UNAUTHORIZED,
            Self::Impersonation => StatusCode::BAD_REQUEST,
            Self::Forbidden { .. } => StatusCode::FORBIDDEN,
            Self::TooMany { .. } => StatusCode::TOO_MANY_REQUESTS,
            Self::Unavailable(_) | Self::BadReply => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

/// Asks one cluster about callers, and remembers its answers for a moment.
pub(crate) struct Reviewer {
    client: Client,
    callers: RecentAnswers<Caller>,
    verdicts: RecentAnswers<bool>,
    users: RateLimit,
    new_tokens: RateLimit,
}

impl Caller {
    /// The name in quotes.
    fn name(&self) -> String {
        self.0["username"].to_string()
    }
}

impl Action<'_> {
    fn verb(&self) -> String {
        match self {
            Self::Read {
                of: Objects::Selected { .. },
                ..
            } => "list".into(),
            Self::Read { .. } => "get".into(),
            Self::Path { method, .. } => method.as_str().to_lowercase(),
        }
    }

    fn target(&self) -> String {
        match self {
            Self::Path { path, .. } => (*path).to_owned(),
            Self::Read {
                resource,
                namespace: "",
                ..
            } => format!("{resource} cluster-wide"),
            Self::Read {
                resource,
                namespace,
                ..
            } => format!("{resource} in the namespace {namespace:?}"),
        }
    }

    /// The spec of a SubjectAccessReview.
    fn question(&self, Caller(user): &Caller) -> Value {
        let mut spec = json!({
            "user": user["username"],
            "uid": user["uid"],
            "groups": user["groups"],
            "extra": user["extra"],
        });
        match self {
            Self::Path { path, .. } => {
                spec["nonResourceAttributes"] = json!({"verb": self.verb(), "path": path});
            }
            Self::Read {
                resource,
                version,
                namespace,
                of,
            } => {
                let mut attributes = json!({
                    "verb": self.verb(),
                    "group": resource.group(),
                    "version": version,
                    "resource": resource.plural(),
                    "namespace": namespace,
                });
                of.narrow(resource, &mut attributes);
                spec["resourceAttributes"] = attributes;
            }
        }
        spec
    }
}

impl Objects<'_> {
    /// Adds what the API server would tell its authorizers about the same request.
    fn narrow(&self, resource: &ResourceName, attributes: &mut Value) {
        match *self {
            Self::Named(name) => {
                attributes["name"] = name.into();
                // A Namespace counts as being in itself, so a Role can let it be read.
                if resource.as_str() == "namespaces" {
                    attributes["namespace"] = name.into();
                }
            }
            Self::Selected { labels, fields } => {
                // A list of one name is allowed by a rule for that name.
                let parsed: FieldSelector = fields.parse().unwrap_or_default();
                let name = parsed.required("metadata.name");
                attributes["name"] = name.filter(|name| is_object_name(name)).into();
                for (key, selector) in [("labelSelector", labels), ("fieldSelector", fields)] {
                    if !selector.is_empty() {
                        attributes[key] = json!({"rawSelector": selector});
                    }
                }
            }
        }
    }
}

impl Reviewer {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            callers: RecentAnswers::new(),
            verdicts: RecentAnswers::new(),
            users: RateLimit::new(REQUESTS_A_SECOND_A_USER),
            new_tokens: RateLimit::new(NEW_TOKENS_A_SECOND),
        }
    }

    /// Who sent a request. It counts towards their limit.
    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<Caller, Refusal> {
        let token = bearer_token(headers).ok_or(Refusal::NoToken)?;
        // Ignoring it would answer with the caller's own, wider rights.
        if headers.contains_key("impersonate-user") {
            return Err(Refusal::Impersonation);
        }
        let caller = self
            .callers
            .get_or_ask(token, self.review_token(token))
            .await?;
        throttle(&self.users, &caller.name())?;
        Ok(caller)
    }

    pub async fn allows(&self, caller: &Caller, action: &Action<'_>) -> Result<bool, Refusal> {
        let spec = action.question(caller);
        let question = spec.to_string();
        let ask = async {
            let status = self.review::<SubjectAccessReview>(spec).await?;
            Ok(status["allowed"] == true)
        };
        self.verdicts.get_or_ask(&question, ask).await
    }

    pub async fn require(&self, caller: &Caller, action: &Action<'_>) -> Result<(), Refusal> {
        if self.allows(caller, action).await? {
            return Ok(());
        }
        Err(Refusal::Forbidden {
            user: caller.name(),
            verb: action.verb(),
            what: action.target(),
        })
    }

    /// Takes a token that is bound to our audience, or else one for the API server.
    async fn review_token(&self, token: &str) -> Result<Caller, Refusal> {
        // A flood of junk must not lock out a token that has worked before.
        if !self.callers.has_answered(token) {
            throttle(&self.new_tokens, "")?;
        }
        for audiences in [&[AUDIENCE][..], &[]] {
            let spec = json!({"token": token, "audiences": audiences});
            let mut status = self.review::<TokenReview>(spec).await?;
            let confirmed = status["audiences"].as_array();
            let is_for_us = audiences.is_empty()
                || confirmed.is_some_and(|found| found.contains(&AUDIENCE.into()));
            if status["authenticated"] == true && is_for_us {
                return Ok(Caller(status["user"].take().into()));
            }
        }
        Err(Refusal::BadToken)
    }

    /// Returns the status of a review. The reply echoes the token, and kube's typed calls log a
    /// reply that does not parse, so it is read as text.
    async fn review<K: Resource<DynamicType = ()>>(&self, spec: Value) -> Result<Value, Refusal> {
        let body = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "spec": spec});
        let request = http::Request::post(K::url_path(&(), None))
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.to_string().into_bytes())
            .map_err(kube::Error::HttpError)?;
        let reply = self.client.request_text(request).await?;
        let reply: Value = serde_json::from_str(&reply).map_err(|_| Refusal::BadReply)?;
        Ok(reply["status"].clone())
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let credentials = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = credentials.split_once(' ')?;
    let token = token.trim();
    if !scheme.eq_ignore_ascii_case("bearer") || token.is_empty() {
        return None;
    }
    Some(token)
}

fn throttle(limit: &RateLimit, caller: &str) -> Result<(), Refusal> {
    if limit.admit(caller) {
        return Ok(());
    }
    Err(Refusal::TooMany {
        per_second: limit.per_second,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_unreachable_cluster() -> Reviewer {
        Reviewer::new(crate::testing::Memory::new().cluster().client())
    }

    async fn refusal(reviewer: &Reviewer) -> Refusal {
        let headers = HeaderMap::from_iter([(header::AUTHORIZATION, "Bearer t".parse().unwrap())]);
        reviewer.authenticate(&headers).await.err().unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn an_unreachable_cluster_admits_nobody() {
        assert!(matches!(
            refusal(&of_unreachable_cluster()).await,
            Refusal::Unavailable(_)
        ));
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_tokens_is_throttled() {
        let reviewer = of_unreachable_cluster();
        for _ in 0..NEW_TOKENS_A_SECOND {
            assert!(matches!(refusal(&reviewer).await, Refusal::Unavailable(_)));
        }
        assert!(matches!(refusal(&reviewer).await, Refusal::TooMany { .. }));
    }
}
