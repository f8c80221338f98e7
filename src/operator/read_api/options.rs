//! What the query string and the headers of a get or a list ask for.

use std::collections::HashMap;

use http::{StatusCode, header, request::Parts};

use super::failure::Failure;

/// How much of each object is wanted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Whole,
    Metadata,
}

pub(super) struct Options {
    pub form: Form,
    parameters: HashMap<String, String>,
}

impl Options {
    /// Refuses what only the API server can do, as ignoring it would give a wrong answer.
    pub fn of(head: &Parts) -> Result<Self, Failure> {
        let query = head.uri.query().unwrap_or_default();
        let parameters: HashMap<_, _> = form_urlencoded::parse(query.as_bytes())
            .into_owned()
            .collect();
        let is_set = |name: &str| {
            parameters
                .get(name)
                .is_some_and(|value| !matches!(value.as_str(), "" | "0" | "false"))
        };
        if is_set("watch") {
            return Err(Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this API does not watch",
            ));
        }
        for name in ["continue", "resourceVersion"] {
            if is_set(name) {
                return Err(Failure::bad_request(format!(
                    "this API answers whole and from its cache, so it takes no {name}"
                )));
            }
        }
        Ok(Self {
            form: accepted_form(head)?,
            parameters,
        })
    }

    /// Empty if it is not given.
    pub fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }
}

/// The first acceptable form that we have.
fn accepted_form(head: &Parts) -> Result<Form, Failure> {
    let accept = head
        .headers
        .get(header::ACCEPT)
        .and_then(|value| value.to_str().ok());
    let form = accept.unwrap_or("*/*").split(',').find_map(form_of);
    form.ok_or_else(|| {
        Failure::new(
            StatusCode::NOT_ACCEPTABLE,
            "this API answers in JSON, with objects or PartialObjectMetadata",
        )
    })
}

fn form_of(media_type: &str) -> Option<Form> {
    let mut parts = media_type.split(';').map(str::trim);
    if !matches!(parts.next()?, "application/json" | "application/*" | "*/*") {
        return None;
    }
    match parts.find_map(|part| part.strip_prefix("as=")) {
        None => Some(Form::Whole),
        Some(kind) if kind.starts_with("PartialObjectMetadata") => Some(Form::Metadata),
        Some(_) => None,
    }
}
