//! Who a caller is and what they may read, as their own cluster says. Any doubt is a refusal.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::http::{HeaderMap, header};
use k8s_openapi::api::{authentication::v1::TokenReview, authorization::v1::SubjectAccessReview};
use kube::{Client, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::{sync::Semaphore, time::Instant};

use super::Failure;
use crate::connection::{ResourceName, explain};

const AUDIENCE: &str = "watchkeeper";
const MAX_IN_PROGRESS: usize = 64;
const REMEMBER: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 4096;
const REQUESTS_A_SECOND_A_USER: u32 = 200;
/// Tokens that are not remembered cost a request to the API server each.
const NEW_TOKENS_A_SECOND: u32 = 50;

/// A `UserInfo`.
#[derive(Clone)]
pub(super) struct Caller(Arc<Value>);

pub(super) enum Action<'a> {
    /// A get if it has a name, else a list.
    Read {
        resource: &'a ResourceName,
        namespace: &'a str,
        name: Option<&'a str>,
    },
    Path(&'a str),
}

impl Action<'_> {
    fn verb(&self) -> &'static str {
        if matches!(self, Self::Read { name: None, .. }) {
            "list"
        } else {
            "get"
        }
    }
}

pub(in crate::operator) struct Reviewer {
    client: Client,
    /// Each cluster has its own, so that requests for a dead one hold up no others.
    pub(super) slots: Semaphore,
    callers: Memory<Caller>,
    verdicts: Memory<bool>,
    /// The current second, and the requests in it by user. The empty name counts new tokens.
    rates: Mutex<(Instant, HashMap<String, u32>)>,
}

/// Answers by the digest of their question, so that no token is kept.
struct Memory<T>(Mutex<HashMap<[u8; 32], (Instant, T)>>);

impl<T: Clone> Memory<T> {
    async fn or_ask(
        &self,
        question: &str,
        ask: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let (digest, asked) = (Sha256::digest(question).into(), Instant::now());
        let known = self
            .0
            .lock()
            .get::<[u8; 32]>(&digest)
            .filter(|(at, _)| at.elapsed() < REMEMBER)
            .cloned();
        if let Some((_, answer)) = known {
            return Ok(answer);
        }
        let answer = ask.await?;
        let mut answers = self.0.lock();
        if answers.len() >= MAX_REMEMBERED {
            answers.retain(|_, (at, _)| at.elapsed() < REMEMBER);
        }
        if answers.len() < MAX_REMEMBERED {
            answers.insert(digest, (asked, answer.clone()));
        }
        Ok(answer)
    }
}

impl Reviewer {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            slots: Semaphore::new(MAX_IN_PROGRESS),
            callers: Memory(Mutex::default()),
            verdicts: Memory(Mutex::default()),
            rates: Mutex::new((Instant::now(), HashMap::new())),
        }
    }

    pub(super) async fn authenticate(&self, headers: &HeaderMap) -> Result<Caller, Failure> {
        let credentials = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let token = token
            .filter(|token| !token.is_empty())
            .ok_or_else(|| Failure::new(401, "send a bearer token"))?;
        // Ignoring it would answer with the caller's own, wider rights.
        if headers.contains_key("impersonate-user") {
            return Err(Failure::new(400, "this API does not impersonate"));
        }
        let review = async {
            // A flood of junk must not lock out a token that has worked before.
            if !self
                .callers
                .0
                .lock()
                .contains_key::<[u8; 32]>(&Sha256::digest(token).into())
            {
                self.throttle("", NEW_TOKENS_A_SECOND)?;
            }
            for audiences in [&[AUDIENCE][..], &[]] {
                let mut status = self
                    .review::<TokenReview>(json!({"token": token, "audiences": audiences}))
                    .await?;
                let is_for_us = audiences.is_empty()
                    || status["audiences"]
                        .as_array()
                        .is_some_and(|found| found.contains(&AUDIENCE.into()));
                if status["authenticated"] == true && is_for_us {
                    return Ok(Caller(status["user"].take().into()));
                }
            }
            Err(Failure::new(401, "the cluster does not accept this token"))
        };
        let caller = self.callers.or_ask(token, review).await?;
        self.throttle(&caller.0["username"].to_string(), REQUESTS_A_SECOND_A_USER)?;
        Ok(caller)
    }

    pub(super) async fn allows(
        &self,
        caller: &Caller,
        action: &Action<'_>,
    ) -> Result<bool, Failure> {
        let user = &caller.0;
        let mut spec = json!({"user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"]});
        match action {
            Action::Path(path) => {
                spec["nonResourceAttributes"] = json!({"verb": action.verb(), "path": path})
            }
            Action::Read {
                resource,
                namespace,
                name,
            } => {
                let (verb, group, plural) = (action.verb(), resource.group(), resource.plural());
                spec["resourceAttributes"] = json!({"verb": verb, "group": group, "resource": plural, "namespace": namespace, "name": name});
            }
        }
        let question = spec.to_string();
        self.verdicts
            .or_ask(&question, async {
                Ok(self.review::<SubjectAccessReview>(spec).await?["allowed"] == true)
            })
            .await
    }

    pub(super) async fn require(&self, caller: &Caller, action: Action<'_>) -> Result<(), Failure> {
        if self.allows(caller, &action).await? {
            return Ok(());
        }
        let (user, verb) = (&caller.0["username"], action.verb());
        let what = match action {
            Action::Path(path) => path.to_owned(),
            Action::Read {
                resource,
                namespace: "",
                ..
            } => format!("{resource} cluster-wide"),
            Action::Read {
                resource,
                namespace,
                ..
            } => format!("{resource} in the namespace {namespace:?}"),
        };
        Err(Failure::new(
            403,
            format!("the user {user} may not {verb} {what}"),
        ))
    }

    /// Returns the status of a review. The reply echoes the token, so it is never logged.
    async fn review<K: Resource<DynamicType = ()>>(&self, spec: Value) -> Result<Value, Failure> {
        let failed = |cause: String| Failure::new(503, format!("cannot check access: {cause}"));
        let body = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "spec": spec})
            .to_string();
        let request = http::Request::post(K::url_path(&(), None))
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.into_bytes());
        let reply = self
            .client
            .request_text(request.map_err(|error| failed(error.to_string()))?)
            .await
            .map_err(|error| failed(explain(&error)))?;
        Ok(serde_json::from_str::<Value>(&reply)
            .map_err(|_| failed("the reply is not JSON".into()))?["status"]
            .clone())
    }

    fn throttle(&self, user: &str, limit: u32) -> Result<(), Failure> {
        let (since, counts) = &mut *self.rates.lock();
        if since.elapsed() >= Duration::from_secs(1) {
            (*since, *counts) = (Instant::now(), HashMap::new());
        }
        let count = counts.entry(user.into()).or_default();
        *count = count.saturating_add(1);
        if *count > limit {
            Err(Failure::new(
                429,
                format!("more than {limit} such requests a second"),
            ))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_unreachable_cluster_admits_nobody_and_a_flood_of_tokens_is_throttled() {
        let reviewer = Reviewer::new(crate::testing::Memory::new().cluster().client());
        let headers = HeaderMap::from_iter([(header::AUTHORIZATION, "Bearer t".parse().unwrap())]);
        let mut codes = Vec::new();
        for _ in 0..=NEW_TOKENS_A_SECOND {
            codes.push(reviewer.authenticate(&headers).await.err().unwrap().code);
        }
        codes.dedup();
        assert_eq!(codes, [503, 429]);
    }
}
