//! What is sent for a child: the declared object, with the marks of its owner. Nothing here does I/O.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    child::Child,
    error::{ChildError, description},
    marks::{DECLARED, OWNER, OWNER_UID},
};
use crate::{
    cache::{Entry, View},
    cluster::json::{items, text},
    connection::{Served, is_object_name},
};

const DIGEST_BYTES: usize = 16;
/// The server sets these.
const NOT_DECLARED: [&str; 5] = [
    "creationTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "uid",
];

/// The object whose children they are.
pub(crate) struct Owner {
    pub entry: Entry,
    /// Its cluster's transport.
    pub server: u64,
}

impl Owner {
    /// The namespace and name of a distant child's owner, if that is of this view's resource.
    pub fn of_distant<K>(child: &Entry<K>, owners: &View) -> Option<(String, String)> {
        child.label(OWNER_UID)?;
        let owner = child.annotation(OWNER)?;
        let (resource, path) = owner.split_once('/')?;
        let (namespace, name) = path.split_once('/')?;
        (resource == owners.resource().as_str()).then(|| (namespace.into(), name.into()))
    }
}

/// Where a child lives, and what is applied there.
pub(super) struct Manifest {
    /// Its resource, in the version that was declared.
    pub served: Served,
    pub namespace: String,
    pub name: String,
    pub is_distant: bool,
    pub json: Value,
}

impl Manifest {
    /// `served` is the resource of the child's kind, in any version.
    pub fn new(child: &Child, served: &Served, owner: &Owner) -> Result<Self, ChildError> {
        let mut json = child.object.clone().map_err(ChildError::Encode)?;
        let invalid = |problem| ChildError::Invalid {
            child: describe(child),
            problem,
        };
        remove_nulls(&mut json);
        let metadata = &json["metadata"];
        let name = text(&metadata["name"]).to_owned();
        if !is_object_name(&name) {
            return Err(invalid("it has no name that an object can have"));
        }
        let is_map = |field| metadata.get(field).is_none_or(Value::is_object);
        if !is_map("labels") || !is_map("annotations") {
            return Err(invalid("its labels or annotations are no map"));
        }
        let is_rival =
            |other: &Value| other["controller"] == true && other["uid"] != owner.entry.uid();
        if items(&metadata["ownerReferences"]).iter().any(is_rival) {
            return Err(invalid("it names another object as its controller"));
        }
        let owners_namespace = owner.entry.namespace();
        let namespace = match text(&metadata["namespace"]) {
            _ if !served.namespaced => String::new(),
            "" if owners_namespace.is_empty() => return Err(invalid("it needs a namespace")),
            "" => owners_namespace.into(),
            namespace => namespace.into(),
        };
        let mut served = served.clone();
        let version = text(&json["apiVersion"]).rsplit('/').next();
        served.version = version.unwrap_or_default().into();
        if !served
            .version
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric())
        {
            return Err(invalid("its apiVersion has no usable version"));
        }
        if served.name.is_secrets() {
            move_string_data(&mut json)
                .ok_or_else(|| invalid("its stringData is not a map of strings"))?;
        }
        let is_elsewhere = child.server.is_some_and(|server| server != owner.server);
        let mut manifest = Self {
            is_distant: is_elsewhere
                || (!owners_namespace.is_empty() && owners_namespace != namespace),
            served,
            namespace,
            name,
            json,
        };
        manifest.tidy();
        manifest.mark(owner);
        Ok(manifest)
    }

    /// As in `Deployment shop/web`.
    pub fn describe(&self) -> String {
        description(&self.served.kind, &self.namespace, &self.name)
    }

    fn tidy(&mut self) {
        if let Some(fields) = self.json.as_object_mut() {
            fields.remove("status");
        }
        if let Some(metadata) = self.json["metadata"].as_object_mut() {
            metadata.retain(|field, _| field != "namespace" && !NOT_DECLARED.contains(&&**field));
        }
    }

    fn mark(&mut self, Owner { entry: owner, .. }: &Owner) {
        let metadata = &mut self.json["metadata"];
        let resource = owner.served();
        if self.is_distant {
            let path = format!("{}/{}/{}", resource.name, owner.namespace(), owner.name());
            metadata["labels"][OWNER_UID] = owner.uid().into();
            metadata["annotations"][OWNER] = path.into();
        } else {
            let mut owners = items(&metadata["ownerReferences"]).to_vec();
            owners.retain(|other| other["uid"] != owner.uid());
            owners.push(json!({
                "apiVersion": resource.api_version(),
                "kind": resource.kind,
                "name": owner.name(),
                "uid": owner.uid(),
                "controller": true,
            }));
            metadata["ownerReferences"] = owners.into();
        }
        self.json.sort_all_objects();
        let mut digested = self.json.clone();
        // Whoever sees only a Secret's metadata must not be able to test guesses at its data.
        if self.served.name.is_secrets()
            && let Some(Value::Object(data)) = digested.get_mut("data")
        {
            for value in data.values_mut() {
                value.take();
            }
        }
        let digest = Sha256::digest(digested.to_string());
        let digest = BASE64_URL_SAFE_NO_PAD.encode(&digest[..DIGEST_BYTES]);
        self.json["metadata"]["annotations"][DECLARED] = format!("{}/{digest}", owner.uid()).into();
    }
}

/// A child's kind and name, as far as it has them.
pub(super) fn describe(child: &Child) -> String {
    let object = child.object.as_ref().unwrap_or(&Value::Null);
    let metadata = &object["metadata"];
    let kind = object["kind"].as_str().unwrap_or("a child with no kind,");
    description(kind, text(&metadata["namespace"]), text(&metadata["name"]))
}

/// A Rust type often writes `None` as null, by which its author means that the field is not declared.
fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            for value in fields.values_mut() {
                remove_nulls(value);
            }
        }
        Value::Array(items) => {
            for item in items {
                remove_nulls(item);
            }
        }
        _ => {}
    }
}

/// The server stores `stringData` as `data`, and would not note who owns it there.
fn move_string_data(secret: &mut Value) -> Option<()> {
    let fields = secret.as_object_mut()?;
    let Some(strings) = fields.remove("stringData") else {
        return Some(());
    };
    let data = fields.entry("data").or_insert(json!({})).as_object_mut()?;
    for (key, value) in strings.as_object()? {
        data.insert(key.clone(), BASE64_STANDARD.encode(value.as_str()?).into());
    }
    Some(())
}
