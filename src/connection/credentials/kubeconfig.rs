//! The kubeconfig format, and kubectl's rules for finding and merging its files.
//!
//! Any field may be absent, null or blank, and all three mean the same. Nothing is checked here, so
//! a broken entry matters only to the context that uses it. No type here has a `Debug`.

use std::{
    collections::BTreeMap,
    env, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::Value;
use serde_saphyr::options::DuplicateKeyPolicy;

use super::{error::Problem, file};

/// The entries of one or more files. Of two with one name, the first stays.
#[derive(Default)]
pub(super) struct Kubeconfig {
    pub current_context: Option<String>,
    pub contexts: BTreeMap<String, Context>,
    pub clusters: BTreeMap<String, Cluster>,
    pub users: BTreeMap<String, User>,
}

/// A string field.
#[derive(Clone, Default, Serialize)]
pub(super) struct Text(String);

impl Text {
    /// `None` when the field is absent, null or blank.
    pub fn get(&self) -> Option<&str> {
        (!self.0.is_empty()).then_some(&self.0)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_set(&self) -> bool {
        !self.0.is_empty()
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(deserializer)?.unwrap_or_default()))
    }
}

/// The file that an entry comes from, if any.
#[derive(Clone, Default)]
pub(super) struct Origin(pub Option<PathBuf>);

impl Origin {
    /// A path in a kubeconfig is relative to that file.
    pub fn locate(&self, path: &str) -> PathBuf {
        self.0
            .as_deref()
            .and_then(Path::parent)
            .unwrap_or(Path::new(""))
            .join(path)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Context {
    pub cluster: Text,
    pub user: Text,
    pub namespace: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub server: Text,
    pub tls_server_name: Text,
    pub insecure_skip_tls_verify: Option<bool>,
    pub certificate_authority: Text,
    pub certificate_authority_data: Text,
    pub proxy_url: Text,
    pub disable_compression: Option<bool>,
    pub extensions: Option<Vec<Extension>>,
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Extension {
    pub name: Text,
    pub extension: Value,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    pub client_certificate: Text,
    pub client_certificate_data: Text,
    pub client_key: Text,
    pub client_key_data: Text,
    pub token: Text,
    #[serde(rename = "tokenFile")]
    pub token_file: Text,
    pub username: Text,
    pub password: Text,
    pub r#as: Text,
    pub as_uid: Text,
    pub as_groups: Option<Vec<String>>,
    pub as_user_extra: Option<BTreeMap<String, Vec<String>>>,
    pub auth_provider: Option<Provider>,
    pub exec: Option<Exec>,
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Provider {
    pub name: Text,
    pub config: Option<BTreeMap<String, Text>>,
}

impl Provider {
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.config.as_ref()?.get(name)?.get()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    pub api_version: Text,
    pub command: Text,
    pub args: Option<Vec<Text>>,
    pub env: Option<Vec<Variable>>,
    pub install_hint: Text,
    pub provide_cluster_info: Option<bool>,
    pub interactive_mode: Text,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Variable {
    pub name: Text,
    pub value: Text,
}

/// One YAML document, as it is written.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Document {
    current_context: Text,
    contexts: Option<Vec<Option<Named>>>,
    clusters: Option<Vec<Option<Named>>>,
    users: Option<Vec<Option<Named>>>,
}

/// An item of any of the three lists.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: Text,
    context: Option<Context>,
    cluster: Option<Cluster>,
    user: Option<User>,
}

impl Kubeconfig {
    pub fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        let mut kubeconfig = Self::default();
        kubeconfig.add(bytes, &Origin(None))?;
        Ok(kubeconfig)
    }

    pub fn read(path: &Path) -> Result<Self, Problem> {
        let mut kubeconfig = Self::default();
        kubeconfig.add_file(path)?;
        Ok(kubeconfig)
    }

    /// Those of the files in `$KUBECONFIG` that exist, or else `~/.kube/config` if it does.
    pub fn from_environment() -> Result<Self, Problem> {
        let paths: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => env::home_dir()
                .map(|home| home.join(".kube").join("config"))
                .into_iter()
                .collect(),
        };
        let mut kubeconfig = Self::default();
        for path in paths {
            match kubeconfig.add_file(&path) {
                Err(Problem::Unreadable { source, .. })
                    if source.kind() == io::ErrorKind::NotFound => {}
                added => added?,
            }
        }
        Ok(kubeconfig)
    }

    fn add_file(&mut self, path: &Path) -> Result<(), Problem> {
        let bytes = file::read(path)?;
        // Files are read again long after this, when the working directory may be another.
        let origin = Origin(Some(
            std::path::absolute(path).unwrap_or_else(|_| path.into()),
        ));
        self.add(&bytes, &origin)
            .map_err(|problem| Problem::InFile {
                path: path.into(),
                source: problem.into(),
            })
    }

    fn add(&mut self, bytes: &[u8], origin: &Origin) -> Result<(), Problem> {
        for document in documents::<Document>(bytes)? {
            if self.current_context.is_none() {
                self.current_context = document.current_context.get().map(String::from);
            }
            for item in document.contexts.into_iter().flatten().flatten() {
                self.contexts
                    .entry(item.name.0)
                    .or_insert(item.context.unwrap_or_default());
            }
            for item in document.clusters.into_iter().flatten().flatten() {
                let cluster = Cluster {
                    origin: origin.clone(),
                    ..item.cluster.unwrap_or_default()
                };
                self.clusters.entry(item.name.0).or_insert(cluster);
            }
            for item in document.users.into_iter().flatten().flatten() {
                let user = User {
                    origin: origin.clone(),
                    ..item.user.unwrap_or_default()
                };
                self.users.entry(item.name.0).or_insert(user);
            }
        }
        Ok(())
    }

    pub fn default_to_only_context(&mut self) {
        if self.current_context.is_none() && self.contexts.len() == 1 {
            self.current_context = self.contexts.keys().next().cloned();
        }
    }

    /// What any entry, in use or not, would do on this machine.
    pub fn use_of_this_machine(&self) -> Option<&'static str> {
        let names_files = |user: &User| {
            user.token_file.is_set() || user.client_certificate.is_set() || user.client_key.is_set()
        };
        if self.users.values().any(|user| user.exec.is_some()) {
            Some("runs a command")
        } else if self.users.values().any(|user| user.auth_provider.is_some()) {
            Some("uses an auth provider")
        } else if self.users.values().any(names_files)
            || self
                .clusters
                .values()
                .any(|cluster| cluster.certificate_authority.is_set())
        {
            Some("refers to local files")
        } else {
            None
        }
    }
}

/// The YAML or JSON documents of a file. As in kubectl, the last of two equal keys wins.
pub(super) fn documents<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, Problem> {
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    serde_saphyr::from_multiple_with_options(&file::text(bytes), options).map_err(|error| {
        let (line, column) = error
            .location()
            .map_or((1, 1), |at| (at.line(), at.column()));
        Problem::Syntax { line, column }
    })
}
