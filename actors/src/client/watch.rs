//! List, then watch, for ever.
//!
//! kube's watcher puts no deadline on a list, fails it on one undecodable item, and hides the
//! bookmarks that tell an idle watch from a deaf one. This one also yields a list only when its
//! last page has arrived, so a partial list is never taken for the whole.

use std::{
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use fleetsync_model::{config, pacing::Backoff};
use futures::{AsyncBufRead, AsyncBufReadExt, Stream};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{ApiError, Connection, Pacer, request::Request, transport::Client};
use crate::clock;

const PAGE_SIZE: u32 = 500;
const MIN_PAGE_SIZE: u32 = 5;

pub enum Event<T> {
    Listed {
        items: Vec<T>,
        version: String,
    },
    Applied(T),
    Deleted(T),
    /// Nothing changed, but the server was heard from.
    Alive,
    /// It tries again by itself.
    Failed(ApiError),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    object: &'a RawValue,
}

#[derive(Clone)]
pub enum Listing {
    AtOnce,
    /// Each list waits for its turn.
    InTurn(Pacer),
    /// A `Listed` is empty, so it costs nothing however large the collection is.
    WithoutItems,
    /// The same, but it first tries to watch from this resource version.
    From(String),
}

impl Listing {
    fn has_items(&self) -> bool {
        matches!(self, Self::AtOnce | Self::InTurn(_))
    }
}

struct Watcher<D> {
    connection: Connection,
    request: Request,
    retry: config::Retry,
    decode: D,
    page_size: u32,
    listing: Listing,
    /// Where to resume; `None` means list.
    version: Option<String>,
    open: Option<Open>,
    backoff: Backoff,
    not_before: Instant,
}

struct Open {
    body: Pin<Box<dyn AsyncBufRead + Send>>,
    client: Arc<Client>,
    since: Instant,
}

/// Reads a whole collection once. Gives its items and its resource version.
pub async fn list<T>(
    connection: &Connection,
    request: Request,
    decode: impl Fn(&str) -> serde_json::Result<T>,
) -> Result<(Vec<T>, String), ApiError> {
    list_pages(connection, &request, PAGE_SIZE, Some(decode)).await
}

/// The same, but it starts over with smaller pages if one does not fit in the deadline.
pub async fn list_patiently<T>(
    connection: &Connection,
    request: Request,
    decode: impl Fn(&str) -> serde_json::Result<T>,
) -> Result<(Vec<T>, String), ApiError> {
    let mut page_size = PAGE_SIZE;
    loop {
        match list_pages(connection, &request, page_size, Some(&decode)).await {
            Err(error) if error.is_timeout() && page_size > MIN_PAGE_SIZE => page_size /= 10,
            listed => return listed,
        }
    }
}

/// With no `decode`, it reads only the version.
async fn list_pages<T>(
    connection: &Connection,
    request: &Request,
    page_size: u32,
    decode: Option<impl Fn(&str) -> serde_json::Result<T>>,
) -> Result<(Vec<T>, String), ApiError> {
    let (mut items, mut token) = (Vec::new(), String::new());
    loop {
        let request = request.clone().with("limit", page_size.to_string()).with("continue", &token);
        let text = connection.call_now(request, connection.limits().timeout).await?;
        let page: Page<'_> = serde_json::from_str(&text)?;
        if page.metadata.resource_version.is_empty() {
            return Err(ApiError::Malformed);
        }
        let Some(decode) = &decode else { return Ok((items, page.metadata.resource_version)) };
        for item in page.items.into_iter().flatten() {
            items.push(decode(item.get())?);
        }
        token = page.metadata.r#continue;
        if token.is_empty() {
            return Ok((items, page.metadata.resource_version));
        }
    }
}

pub fn watch<T>(
    connection: Connection,
    request: Request,
    retry: config::Retry,
    listing: Listing,
    decode: impl Fn(&str) -> serde_json::Result<T>,
) -> impl Stream<Item = Event<T>> {
    let page_size = if listing.has_items() { PAGE_SIZE } else { 1 };
    let version = if let Listing::From(version) = &listing { Some(version.clone()) } else { None };
    let (not_before, (open, backoff)) = (clock::instant(), Default::default());
    let watcher =
        Watcher { connection, request, retry, decode, page_size, listing, version, open, backoff, not_before };
    futures::stream::unfold(watcher, |mut watcher| async move {
        let event = watcher.next().await.unwrap_or_else(|error| watcher.fail(error));
        Some((event, watcher))
    })
}

impl<T, D: Fn(&str) -> serde_json::Result<T>> Watcher<D> {
    async fn next(&mut self) -> Result<Event<T>, ApiError> {
        if let Some(open) = self.open.take() {
            return self.read(open).await;
        }
        if self.not_before > clock::instant() {
            tokio::time::sleep_until(self.not_before.into()).await;
        }
        let Some(version) = &self.version else {
            // Boxed, since a watch is open for far longer than it lists.
            return match self.listing.clone() {
                Listing::InTurn(pacer) => pacer.run(Box::pin(self.list())).await,
                _ => Box::pin(self.list()).await,
            };
        };
        // Jitter keeps a fleet's watches from ending together.
        let seconds = self.connection.limits().watch_timeout.mul_f64(0.75 + fastrand::f64() / 4.0).as_secs().max(1);
        let request = self.request.clone().into_watch(version, seconds);
        let (body, client) = Box::pin(self.connection.open(request)).await?;
        self.open = Some(Open { body: Box::pin(body), client, since: clock::instant() });
        Ok(Event::Alive)
    }

    async fn list(&mut self) -> Result<Event<T>, ApiError> {
        let decode = self.listing.has_items().then_some(&self.decode);
        let listed = list_pages(&self.connection, &self.request, self.page_size, decode).await;
        // A page of large resources may not fit in the deadline.
        if listed.as_ref().is_err_and(ApiError::is_timeout) {
            self.page_size = (self.page_size / 2).max(MIN_PAGE_SIZE);
        }
        let (items, version) = listed?;
        self.version = Some(version.clone());
        Ok(Event::Listed { items, version })
    }

    async fn read(&mut self, mut open: Open) -> Result<Event<T>, ApiError> {
        #[derive(Deserialize)]
        struct Positioned {
            metadata: Position,
        }

        // The server ends every watch in time, so one that outlives this is dead.
        let limits = self.connection.limits();
        let patience = limits.watch_timeout.max(Duration::from_secs(1)) + limits.timeout;
        let mut text = String::new();
        let Ok(read) = tokio::time::timeout_at((open.since + patience).into(), open.body.read_line(&mut text)).await
        else {
            self.connection.0.pool.lock().distrust(&open.client);
            return Err(ApiError::Timeout(patience));
        };
        if read.map_err(|error| ApiError::Broken(error.to_string()))? == 0 {
            // A server that ends watches at once must not be asked in a tight loop.
            self.not_before = open.since + Duration::from_millis(500);
            self.backoff = Backoff::default();
            return Ok(Event::Alive);
        }
        let line: WatchEvent<'_> = serde_json::from_str(&text)?;
        let object = line.object.get();
        let event = match line.r#type {
            "ADDED" | "MODIFIED" => Event::Applied((self.decode)(object)?),
            "DELETED" => Event::Deleted((self.decode)(object)?),
            "BOOKMARK" => Event::Alive,
            _ => return Err(ApiError::Refused(serde_json::from_str(object)?)),
        };
        self.version = Some(serde_json::from_str::<Positioned>(object)?.metadata.resource_version);
        self.backoff = Backoff::default();
        self.open = Some(open);
        Ok(event)
    }

    fn fail(&mut self, error: ApiError) -> Event<T> {
        // The server may have been restored from a backup, and would then ignore our position until it caught up.
        // One that is only busy should be spared the list.
        self.version.take_if(|_| error.code() != Some(429));
        self.not_before = self.backoff.retry_at(&self.retry, clock::now()) + error.retry_after().unwrap_or_default();
        Event::Failed(error)
    }
}
