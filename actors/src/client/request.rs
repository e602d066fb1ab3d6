//! Requests to an API server. Names are escaped, since users choose them.

use std::{fmt::Write, sync::Arc};

use fleetsync_model::{
    api::FIELD_MANAGER,
    removal::{RemovalPermit, RemovalStep},
    store::Store,
    tenancy::Account,
};
use http::{Method, header};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::clock;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const JSON: &str = "application/json";

/// The URL path of a collection, a resource or a subresource.
#[derive(Clone, Debug, derive_more::Display)]
pub struct Path(String);

impl Path {
    pub fn root(segment: &str) -> Self {
        Self(String::new()).join(segment)
    }

    pub fn group_version(group: &str, version: &str) -> Self {
        if group.is_empty() { Self::root("api") } else { Self::root("apis").join(group) }.join(version)
    }

    pub fn collection(group: &str, version: &str, namespace: Option<&str>, plural: &str) -> Self {
        let base = Self::group_version(group, version);
        match namespace {
            Some(namespace) => base.join("namespaces").join(namespace).join(plural),
            None => base.join(plural),
        }
    }

    pub fn core(namespace: Option<&str>, plural: &str) -> Self {
        Self::collection("", "v1", namespace, plural)
    }

    pub fn crds() -> Self {
        Self::collection("apiextensions.k8s.io", "v1", None, "customresourcedefinitions")
    }

    /// The part of a collection that is in `namespace`. One that is confined to a namespace already stays as it is.
    pub fn within(self, namespace: Option<&str>) -> Self {
        match (self.0.rsplit_once('/'), namespace) {
            (Some((base, plural)), Some(namespace)) if !base.contains("/namespaces/") => {
                Self(format!("{}/{plural}", Self(base.into()).join("namespaces").join(namespace).0))
            }
            _ => self,
        }
    }

    pub fn join(mut self, segment: &str) -> Self {
        self.0.push('/');
        self.0.extend(utf8_percent_encode(segment, RESERVED));
        self
    }
}

/// JSON that means the same to a YAML parser, which folds or refuses these characters unless they are escaped.
fn as_yaml(body: &Value) -> String {
    let (json, mut text) = (body.to_string(), String::new());
    if json.is_ascii() && !json.contains('\u{7f}') {
        return json;
    }
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                text += &format!("\\u{:04x}", u32::from(c));
            }
            _ => text.push(c),
        }
    }
    text
}

#[derive(Clone, Default)]
pub struct Request {
    method: Method,
    url: String,
    accept: &'static str,
    content_type: &'static str,
    body: Arc<[u8]>,
    pub(super) user: Option<String>,
    /// Asked just before the request is sent, after any wait in a queue.
    pub(super) is_permitted: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl Request {
    pub fn get(Path(url): Path) -> Self {
        Self { method: Method::GET, url, accept: JSON, content_type: JSON, ..Self::default() }
    }

    fn write(method: Method, path: Path, content_type: &'static str, body: &Value) -> Self {
        Self { method, content_type, body: body.to_string().into_bytes().into(), ..Self::get(path) }
    }

    pub fn create(collection: Path, body: &Value) -> Self {
        Self::create_as(FIELD_MANAGER, collection, body)
    }

    pub fn create_as(manager: &str, collection: Path, body: &Value) -> Self {
        Self::write(Method::POST, collection, JSON, body).with("fieldManager", manager)
    }

    pub fn replace_as(manager: &str, path: Path, body: &Value) -> Self {
        Self::write(Method::PUT, path, JSON, body).with("fieldManager", manager)
    }

    pub fn apply(path: Path, body: &Value) -> Self {
        Self::apply_as(FIELD_MANAGER, path, body).with("fieldValidation", "Strict")
    }

    pub fn apply_as(manager: &str, path: Path, body: &Value) -> Self {
        let mut request = Self::write(Method::PATCH, path, "application/apply-patch+yaml", &Value::Null);
        request.body = as_yaml(body).into_bytes().into();
        request.with("fieldManager", manager).with("force", "true")
    }

    pub fn merge_patch(path: Path, patch: &Value) -> Self {
        Self::merge_patch_as(FIELD_MANAGER, path, patch)
    }

    pub fn merge_patch_as(manager: &str, path: Path, patch: &Value) -> Self {
        Self::write(Method::PATCH, path, "application/merge-patch+json", patch).with("fieldManager", manager)
    }

    pub fn json_patch(path: Path, patch: &Value) -> Self {
        Self::write(Method::PATCH, path, "application/json-patch+json", patch).with("fieldManager", FIELD_MANAGER)
    }

    /// The only way to delete a copy, or to take an owner off it.
    pub fn remove(path: Path, permit: RemovalPermit, store: Arc<Mutex<Store>>) -> Self {
        let request = match permit.step() {
            RemovalStep::Delete(_) => Self::delete(path, permit.body()),
            _ => Self::merge_patch(path, permit.body()),
        };
        Self { is_permitted: Some(Arc::new(move || permit.holds(&store.lock(), clock::instant()))), ..request }
    }

    /// Not for a copy: see [`Self::remove`].
    pub(super) fn delete(path: Path, options: &Value) -> Self {
        Self::write(Method::DELETE, path, JSON, options)
    }

    pub fn with(mut self, parameter: &str, value: impl AsRef<str>) -> Self {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        // Writing to a String cannot fail.
        let _ = write!(self.url, "{separator}{parameter}={}", utf8_percent_encode(value.as_ref(), RESERVED));
        self
    }

    /// The member's RBAC then judges the account, and not our credential.
    pub fn acting_as(self, account: Option<&Account>) -> Self {
        Self { user: account.map(Account::user), ..self }
    }

    pub fn dry_run(self) -> Self {
        self.with("dryRun", "All")
    }

    /// `None` for a read, and for a delete: a server ignores the URL's `dryRun` when a delete has a body.
    pub(super) fn as_dry_run(&self) -> Option<Self> {
        let is_possible = matches!(self.method, Method::POST | Method::PUT | Method::PATCH);
        is_possible.then(|| if self.is_write() { self.clone().dry_run() } else { self.clone() })
    }

    pub(super) fn is_write(&self) -> bool {
        !self.method.is_safe() && !self.url.contains("dryRun=")
    }

    /// Asks for the columns that kubectl shows.
    pub fn as_table(self) -> Self {
        Self { accept: "application/json;as=Table;g=meta.k8s.io;v=v1", ..self }
    }

    /// For a list or a watch.
    pub fn metadata_only(self) -> Self {
        let accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
        Self { accept, ..self }
    }

    pub(super) fn into_watch(mut self, from: &str, seconds: u64) -> Self {
        if self.accept != JSON {
            self.accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
        }
        let watch = self.with("watch", "true").with("allowWatchBookmarks", "true");
        watch.with("resourceVersion", from).with("timeoutSeconds", seconds.to_string())
    }

    pub(super) fn build(self) -> http::Result<http::Request<Vec<u8>>> {
        let builder = http::Request::builder();
        self.user
            .iter()
            .fold(builder, |builder, user| builder.header("impersonate-user", user))
            .method(self.method)
            .uri(self.url)
            .header(header::ACCEPT, self.accept)
            .header(header::CONTENT_TYPE, self.content_type)
            .header(header::USER_AGENT, concat!("fleetsync/", env!("CARGO_PKG_VERSION")))
            .body(self.body.to_vec())
    }
}
