//! Which encodings to offer a server, and which decoder its answer needs.

use http::HeaderMap;

use super::{
    boundary::{Decoder, ReplyKind},
    json,
    protobuf::Expected,
};
use crate::{
    cache::{record::Format, scope::Detail},
    protobuf::{self, Message, Schema},
};

const JSON: &str = "application/json";

/// What one request asks for.
pub(crate) struct Offer {
    kind: ReplyKind,
    detail: Detail,
    message: Option<&'static Message>,
}

impl Offer {
    /// JSON, and protobuf before it if `schema` has the kind. It has the metadata of any kind.
    pub fn new(kind: ReplyKind, format: &Format, schema: Option<&'static Schema>) -> Self {
        let served = &format.served;
        let message = schema.and_then(|schema| match format.detail.body {
            true => schema.kind(&served.api_version(), &served.kind),
            false => Some(schema.meta("PartialObjectMetadata")),
        });
        Self {
            kind,
            detail: format.detail,
            message,
        }
    }

    /// The `Accept` header. It ends with plain JSON, for an aggregated API that knows nothing else.
    pub fn accept(&self) -> String {
        let form = match self.kind {
            _ if self.detail.body => "",
            ReplyKind::Page => ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            ReplyKind::Object | ReplyKind::Watch => ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        };
        // A server that does not know this ignores it.
        let drop = match self.detail.managed_fields {
            true => "",
            false => ";drop=metadata.managedFields",
        };
        let mut types = Vec::new();
        if self.message.is_some() {
            types.push(format!("{}{form}{drop}", protobuf::MEDIA_TYPE));
        }
        types.extend([format!("{JSON}{form}{drop}"), JSON.into()]);
        types.dedup();
        types.join(",")
    }

    pub fn decoder(&self, reply: &HeaderMap) -> Box<dyn Decoder> {
        match self.message {
            Some(kind) if protobuf::is_reply(reply) => {
                Expected::new(kind, self.detail.managed_fields).decoder(self.kind)
            }
            _ => json::decoder(self.kind),
        }
    }
}
