//! The requests for one collection on one server: get, list and watch.

use std::sync::Arc;

use http::StatusCode;

use super::reply::Reply;
use crate::{
    cache::{
        FieldSelector, LabelSelector,
        codec::{DecodeError, Item, Offer, RawObject, ReplyKind},
        record::Format,
        watch::context::Context,
    },
    connection::{self, RequestError, segment, within},
};

/// The first page has as many objects as client-go's. It tells how large they are.
const FIRST_PAGE_OBJECTS: usize = 500;
/// Each page costs the server a pass over its cache, so later ones hold about this much.
const PAGE_BYTES: usize = 64 << 20;
const MAX_PAGE_OBJECTS: usize = 10_000;
/// The first minor version that serves later pages from its watch cache, and not from etcd.
const CACHED_PAGES_SINCE: u32 = 34;
const UNLIMITED: &str = "";
const STREAMING_LIST_SECONDS: u64 = 600;
const NAME: &str = "metadata.name";
/// Few resources allow this name, and it does no harm if one has it.
const NO_NAME: &str = "-";

#[derive(Clone)]
pub(crate) struct Source {
    pub client: kube::Client,
    pub context: Arc<Context>,
    pub format: Format,
    /// Empty for the whole cluster.
    pub namespace: String,
    pub labels: LabelSelector,
    pub fields: FieldSelector,
}

/// A step of a list.
pub(crate) enum Listed<'a> {
    /// The server has accepted it. When this comes again, the list has started over.
    Accepted,
    Object(&'a dyn RawObject),
}

/// Whether a reply may be compressed. That would hold back the single events of a watch.
#[derive(Clone, Copy, PartialEq)]
enum Bulk {
    Yes,
    No,
}

/// How a page ended.
struct EndOfPage {
    version: String,
    continue_token: String,
    objects: usize,
    bytes: usize,
}

impl EndOfPage {
    /// How many objects to ask for next.
    fn next_limit(&self) -> usize {
        let fitting = PAGE_BYTES.saturating_mul(self.objects) / self.bytes.max(1);
        fitting.clamp(FIRST_PAGE_OBJECTS, MAX_PAGE_OBJECTS)
    }
}

impl Source {
    /// One object by name, ignoring the selectors.
    pub async fn get(
        &self,
        name: &str,
        mut take: impl FnMut(&dyn RawObject),
    ) -> Result<(), RequestError> {
        let path = format!("{}/{}", self.collection(), segment(name));
        match self.get_at(&path, &mut take).await {
            Err(error) if self.falls_back(&error) => self.get_at(&path, &mut take).await,
            outcome => outcome,
        }
    }

    async fn get_at(
        &self,
        path: &str,
        take: &mut impl FnMut(&dyn RawObject),
    ) -> Result<(), RequestError> {
        let take_object = |item: Item<'_>| match item {
            Item::Stored(object) => {
                take(object);
                Ok(())
            }
            _ => Err(out_of_place()),
        };
        let get = async {
            self.open(path, ReplyKind::Object, Bulk::Yes)
                .await?
                .next(take_object)
                .await?
        };
        within(self.context.patience, "the get", get).await
    }

    /// Whether a list should come in pages even if the server can stream it.
    pub(in crate::cache::watch) async fn prefers_pages(&self) -> bool {
        if let Some(is_paged) = self.context.policy.read().paged {
            return is_paged;
        }
        self.context.connection.check().await;
        self.has_cheap_pages()
    }

    /// A page of metadata does not tell how large its objects are, should the server have to read them.
    fn has_cheap_pages(&self) -> bool {
        let connection = &self.context.connection;
        let minor = connection
            .emulated_minor_version()
            .or(connection.minor_version());
        self.format.detail.body && minor >= Some(CACHED_PAGES_SINCE)
    }

    /// A consistent list, page by page. Returns its resourceVersion.
    pub async fn list(&self, mut take: impl FnMut(Listed<'_>)) -> Result<String, RequestError> {
        let small = FIRST_PAGE_OBJECTS.to_string();
        let mut end = self.page(&small, "", &mut take).await?;
        let mut grows = self.has_cheap_pages();
        while !end.continue_token.is_empty() {
            let limit = if grows {
                end.next_limit().to_string()
            } else {
                small.clone()
            };
            end = match self.page(&limit, &end.continue_token, &mut take).await {
                // etcd has been compacted since the first page. More pages could take as long again.
                Err(error) if error.status() == Some(StatusCode::GONE) => {
                    self.page(UNLIMITED, "", &mut take).await?
                }
                // Its objects may be far larger than those before, and would be so the next time too.
                Err(_) if limit != small => {
                    grows = false;
                    self.page(&small, "", &mut take).await?
                }
                end => end?,
            };
        }
        Ok(end.version)
    }

    /// The server's latest resourceVersion, or `None` if that is no number.
    pub(in crate::cache::watch) async fn latest_version(
        &self,
    ) -> Result<Option<u64>, RequestError> {
        // A list of one name in one namespace reads one key. In all namespaces it would read all.
        let mut of_one_name = self.clone();
        if self.format.served.namespaced && self.namespace.is_empty() {
            of_one_name.namespace = "default".into();
        }
        // RBAC may allow only the name that the selector has.
        if self.fields.required(NAME).is_none() {
            of_one_name.fields = of_one_name.fields.and(NAME, NO_NAME);
        }
        of_one_name.version_of_a_page().await
    }

    /// The same by a list of one object, which the server may have to look for among all.
    pub(in crate::cache::watch) async fn version_of_a_page(
        &self,
    ) -> Result<Option<u64>, RequestError> {
        let end = self.page("1", "", &mut |_| ()).await?;
        Ok(end.version.parse().ok().filter(|version| *version > 0))
    }

    /// The server's latest resourceVersion, if the collection is empty.
    pub(in crate::cache::watch) async fn version_if_empty(
        &self,
    ) -> Result<Option<String>, RequestError> {
        let mut has_object = false;
        let mut note = |listed: Listed<'_>| has_object |= matches!(listed, Listed::Object(_));
        let end = self.page("1", "", &mut note).await?;
        let is_empty = !has_object && end.continue_token.is_empty();
        Ok(is_empty.then_some(end.version))
    }

    async fn page(
        &self,
        limit: &str,
        token: &str,
        take: &mut impl FnMut(Listed<'_>),
    ) -> Result<EndOfPage, RequestError> {
        match self.try_page(limit, token, take).await {
            // A part of the page has been passed on, so the list has to start over.
            Err(error) if self.falls_back(&error) => self.try_page(limit, "", take).await,
            outcome => outcome,
        }
    }

    async fn try_page(
        &self,
        limit: &str,
        token: &str,
        take: &mut impl FnMut(Listed<'_>),
    ) -> Result<EndOfPage, RequestError> {
        let path = self.selected(&[("limit", limit), ("continue", token)]);
        let page = async {
            let reply = self.open(&path, ReplyKind::Page, Bulk::Yes).await?;
            if token.is_empty() {
                take(Listed::Accepted);
            }
            read_page(reply, take).await
        };
        within(self.context.patience, "a page of the list", page).await
    }

    /// The changes after `version`, until the server ends the reply after so many seconds.
    pub(in crate::cache::watch) async fn watch(
        &self,
        version: &str,
        seconds: u64,
    ) -> Result<Reply, RequestError> {
        self.open_watch(&[("resourceVersion", version)], seconds, Bulk::No)
            .await
    }

    /// Every object as an event, then a bookmark, and then the changes.
    pub(in crate::cache::watch) async fn streaming_list(&self) -> Result<Reply, RequestError> {
        let start = [
            ("sendInitialEvents", "true"),
            ("resourceVersionMatch", "NotOlderThan"),
        ];
        self.open_watch(&start, STREAMING_LIST_SECONDS, Bulk::Yes)
            .await
    }

    async fn open_watch(
        &self,
        start: &[(&str, &str)],
        seconds: u64,
        bulk: Bulk,
    ) -> Result<Reply, RequestError> {
        let seconds = seconds.to_string();
        let watch = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds),
        ];
        self.open(
            &self.selected(&[&watch, start].concat()),
            ReplyKind::Watch,
            bulk,
        )
        .await
    }

    async fn open(&self, path: &str, kind: ReplyKind, bulk: Bulk) -> Result<Reply, RequestError> {
        let offer = Offer::new(kind, &self.format, self.context.schema(&self.format).await);
        let encoding = match bulk {
            Bulk::Yes if self.context.compresses() => "gzip",
            _ => "identity",
        };
        let accept = offer.accept();
        let request = connection::get_encoded(&self.client, path, &accept, encoding);
        let response = within(self.context.patience, "the request", request).await?;
        let decoder = offer.decoder(response.headers());
        Ok(Reply::new(response, decoder))
    }

    /// Whether a reply failed only for being protobuf. If so, every later request asks for JSON.
    pub(in crate::cache::watch) fn falls_back(&self, error: &RequestError) -> bool {
        let RequestError::BadReply(cause) = error else {
            return false;
        };
        let Some(DecodeError::Unfit(cause)) = cause.downcast_ref() else {
            return false;
        };
        self.context.fallbacks.add(&self.format, *cause);
        true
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

async fn read_page(
    mut reply: Reply,
    take: &mut impl FnMut(Listed<'_>),
) -> Result<EndOfPage, RequestError> {
    let mut objects = 0;
    let mut take_item = |item: Item<'_>| match item {
        Item::Stored(object) => {
            objects += 1;
            take(Listed::Object(object));
            Ok(None)
        }
        Item::EndOfPage {
            version,
            continue_token,
        } => Ok(Some((version, continue_token))),
        _ => Err(out_of_place()),
    };
    loop {
        let taken = reply.next(&mut take_item).await?;
        if let Some((version, continue_token)) = taken? {
            let bytes = reply.finish().await?;
            return Ok(EndOfPage {
                version,
                continue_token,
                objects,
                bytes,
            });
        }
    }
}

/// For an item that does not belong in its kind of reply.
pub(in crate::cache::watch) fn out_of_place() -> RequestError {
    RequestError::bad_reply(DecodeError::Malformed("kind of reply"))
}
