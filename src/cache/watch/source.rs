//! The requests for one collection on one server: get, list and watch.

use std::time::Duration;

use super::reply::Reply;
use crate::{
    cache::{
        FieldSelector, LabelSelector,
        codec::{self, DecodeError, Item, RawObject, ReplyKind},
        record::Format,
    },
    connection::{self, RequestError, segment, within},
};

const PAGE_SIZE: &str = "500";
/// The server ends each watch after a time in this range, so that they do not all end together.
const WATCH_SECONDS: std::ops::Range<u32> = 300..600;

pub(crate) struct Source {
    pub client: kube::Client,
    pub format: Format,
    /// Empty for the whole cluster.
    pub namespace: String,
    pub labels: LabelSelector,
    pub fields: FieldSelector,
    /// The deadline for an answer to start, for a get, and for each page.
    pub patience: Duration,
}

/// A step of a paged list.
pub(crate) enum Listed<'a> {
    /// The server has accepted it. This comes once, before any object.
    Accepted,
    Object(&'a dyn RawObject),
}

/// How a page ended.
struct EndOfPage {
    version: String,
    continue_token: String,
}

impl Source {
    /// One object by name, ignoring the selectors.
    pub async fn get(
        &self,
        name: &str,
        mut take: impl FnMut(&dyn RawObject),
    ) -> Result<(), RequestError> {
        let path = format!("{}/{}", self.collection(), segment(name));
        let take_object = |item: Item<'_>| match item {
            Item::Stored(object) => {
                take(object);
                Ok(())
            }
            _ => Err(out_of_place()),
        };
        let get = async {
            self.open(&path, ReplyKind::Object)
                .await?
                .next(take_object)
                .await?
        };
        within(self.patience, "the get", get).await
    }

    /// A consistent list, page by page. Returns its resourceVersion.
    pub async fn list(&self, mut take: impl FnMut(Listed<'_>)) -> Result<String, RequestError> {
        let mut token = String::new();
        loop {
            let end = within(
                self.patience,
                "a page of the list",
                self.page(&token, &mut take),
            )
            .await?;
            if end.continue_token.is_empty() {
                return Ok(end.version);
            }
            token = end.continue_token;
        }
    }

    async fn page(
        &self,
        token: &str,
        take: &mut impl FnMut(Listed<'_>),
    ) -> Result<EndOfPage, RequestError> {
        let path = self.selected(&[("limit", PAGE_SIZE), ("continue", token)]);
        let mut reply = self.open(&path, ReplyKind::Page).await?;
        if token.is_empty() {
            take(Listed::Accepted);
        }
        let mut take_item = |item: Item<'_>| match item {
            Item::Stored(object) => {
                take(Listed::Object(object));
                Ok(None)
            }
            Item::EndOfPage {
                version,
                continue_token,
            } => Ok(Some(EndOfPage {
                version,
                continue_token,
            })),
            _ => Err(out_of_place()),
        };
        loop {
            let taken = reply.next(&mut take_item).await?;
            if let Some(end) = taken? {
                reply.finish().await?;
                return Ok(end);
            }
        }
    }

    /// Fails with 504 if the server has not reached `version`, as after a restore from a backup. A
    /// watch from there would be accepted, and stay silent.
    pub(super) async fn require_version(&self, version: &str) -> Result<(), RequestError> {
        // No object can have this name, so the list is empty.
        let path = self.with_query([
            ("resourceVersion", version),
            ("resourceVersionMatch", "NotOlderThan"),
            ("fieldSelector", "metadata.name=-"),
        ]);
        self.open(&path, ReplyKind::Page).await?;
        Ok(())
    }

    /// The changes after `version`.
    pub(super) async fn watch(&self, version: &str) -> Result<Reply, RequestError> {
        self.open_watch(&[("resourceVersion", version)]).await
    }

    /// Every object as an event, then a bookmark, and then the changes.
    pub(super) async fn streaming_list(&self) -> Result<Reply, RequestError> {
        self.open_watch(&[
            ("sendInitialEvents", "true"),
            ("resourceVersionMatch", "NotOlderThan"),
        ])
        .await
    }

    async fn open_watch(&self, start: &[(&str, &str)]) -> Result<Reply, RequestError> {
        let seconds = fastrand::u32(WATCH_SECONDS).to_string();
        let watch = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds),
        ];
        self.open(&self.selected(&[&watch, start].concat()), ReplyKind::Watch)
            .await
    }

    async fn open(&self, path: &str, kind: ReplyKind) -> Result<Reply, RequestError> {
        let codec = codec::choose(&self.format);
        let request = connection::get(&self.client, path, codec.accept(kind, self.format.detail));
        let response = within(self.patience, "the request", request).await?;
        Ok(Reply::new(response.into_body(), codec.decoder(kind)))
    }

    fn collection(&self) -> String {
        self.format.served.path(&self.namespace)
    }

    /// The collection's path with these parameters and the selectors.
    fn selected(&self, parameters: &[(&str, &str)]) -> String {
        let labels = self.labels.to_string();
        let fields = self.fields.to_string();
        let selectors = [("labelSelector", &*labels), ("fieldSelector", &*fields)];
        self.with_query(parameters.iter().copied().chain(selectors))
    }

    /// A parameter with an empty value is left out.
    fn with_query<'a>(&self, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
        let given = parameters
            .into_iter()
            .filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given)
            .finish();
        format!("{}?{query}", self.collection())
    }
}

/// For an item that does not belong in its kind of reply.
pub(super) fn out_of_place() -> RequestError {
    RequestError::bad_reply(DecodeError::Malformed("kind of reply"))
}
