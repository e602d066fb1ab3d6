//! Posts notifications. Each receiver has a queue and a thread of its own, so one that is down delays nothing else.

use std::{
    path::Path,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use backon::{BlockingRetryable, ExponentialBuilder};
use fleetsync_actors::{Metrics, Notify, ReceiverMeters};
use fleetsync_model::{
    config::{Config, Receiver, SecretUrl},
    notice::{self, Notice},
};
use tokio::sync::oneshot;
use ureq::{Agent, tls::RootCerts};

use crate::files::read_text;

/// Enough for every member of the largest fleet to be lost at once.
const QUEUED: usize = 10_000;
/// Notices are gathered until none has come for the first, or for the second in all.
const QUIET: Duration = Duration::from_secs(3);
const LONGEST_GATHERING: Duration = Duration::from_secs(30);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// With pauses of 1, 2, 4, 8, 16 and 32 seconds.
const RETRIES: usize = 6;
const LAST_CHANCE: Duration = Duration::from_secs(2);

enum Input {
    Notice(Box<Notice>),
    /// Send what has been gathered now, and then answer.
    Flush(oneshot::Sender<()>),
}

struct Queue {
    receiver: Receiver,
    inputs: SyncSender<Input>,
    meters: ReceiverMeters,
}

pub struct Notifier(Arc<[Queue]>);

impl Notifier {
    pub fn start(config: &Config, metrics: &Metrics) -> anyhow::Result<Self> {
        let start = |(name, receiver): (&String, &Receiver)| {
            let agent = Agent::config_builder().tls_config(crate::tls::client(RootCerts::PlatformVerifier));
            let courier = Courier {
                name: name.clone(),
                receiver: receiver.clone(),
                hub: config.hub.id.0.as_ref().map(|id| id.as_str().into()),
                agent: agent
                    .max_redirects(0)
                    .http_status_as_error(false)
                    .timeout_global(Some(REQUEST_TIMEOUT))
                    .build()
                    .new_agent(),
                meters: metrics.receiver(name),
            };
            // The fleet matters more than its notifications.
            _ = courier.url().inspect_err(|error| tracing::warn!(receiver = name, "cannot notify: {}", error.what));
            let ((inputs, received), meters) = (mpsc::sync_channel(QUEUED), courier.meters.clone());
            thread::Builder::new().spawn(move || courier.run(&received)).context("cannot start the notifier")?;
            Ok(Queue { receiver: receiver.clone(), inputs, meters })
        };
        config.notifications.iter().map(start).collect::<anyhow::Result<_>>().map(Self)
    }

    /// `None` if there is no receiver.
    pub fn inlet(&self) -> Option<Notify> {
        let queues = Some(self.0.clone()).filter(|queues| !queues.is_empty())?;
        Some(Arc::new(move |notice: Notice| {
            for queue in queues.iter().filter(|queue| notice.is_for(&queue.receiver)) {
                if queue.inputs.try_send(Input::Notice(notice.clone().into())).is_err() {
                    queue.meters.dropped.inc();
                }
            }
        }))
    }

    /// The next leader will not tell of what this one has seen.
    pub async fn finish(self) {
        let flushes = self.0.iter().map(|queue| {
            let (done, answer) = oneshot::channel();
            _ = queue.inputs.try_send(Input::Flush(done));
            answer
        });
        _ = tokio::time::timeout(LAST_CHANCE, futures::future::join_all(flushes)).await;
    }
}

/// Its words never hold the URL.
struct Undelivered {
    what: String,
    may_pass: bool,
}

struct Courier {
    name: String,
    receiver: Receiver,
    hub: Option<String>,
    agent: Agent,
    meters: ReceiverMeters,
}

impl Courier {
    fn run(&self, inputs: &mpsc::Receiver<Input>) {
        while let Ok(first) = inputs.recv() {
            let (end, mut next, mut notices) = (Instant::now() + LONGEST_GATHERING, Ok(first), Vec::new());
            while let Ok(Input::Notice(notice)) = next {
                notices.push(*notice);
                next = match end.checked_duration_since(Instant::now()) {
                    Some(left) => inputs.recv_timeout(left.min(QUIET)),
                    None => Err(RecvTimeoutError::Timeout),
                };
            }
            for message in notice::summarise(notices) {
                self.deliver(&message.body(self.receiver.format, self.hub.as_deref()).to_string());
            }
            if let Ok(Input::Flush(done)) = next {
                _ = done.send(());
            }
        }
    }

    fn deliver(&self, body: &str) {
        let retries = ExponentialBuilder::default().with_max_times(RETRIES);
        match (|| self.post(body)).retry(retries).sleep(thread::sleep).when(|error| error.may_pass).call() {
            Ok(()) => self.meters.sent.inc(),
            Err(error) => {
                tracing::warn!(receiver = self.name, "a notification is given up: {}", error.what);
                self.meters.dropped.inc()
            }
        };
    }

    /// A file is read each time, so that its Secret can be replaced.
    fn url(&self) -> Result<SecretUrl, Undelivered> {
        if self.receiver.url_file.is_empty() {
            return Ok(self.receiver.url.clone());
        }
        let text = read_text(Path::new(&self.receiver.url_file), 1).map_err(|error| format!("{error:#}"));
        let url = text.and_then(|text| SecretUrl::try_from(text).map_err(Into::into));
        url.map_err(|why| Undelivered { what: format!("url_file: {why}"), may_pass: true })
    }

    fn post(&self, body: &str) -> Result<(), Undelivered> {
        let (what, may_pass) = match self.agent.post(&self.url()?.0).content_type("application/json").send(body) {
            Ok(answer) if answer.status().is_success() => return Ok(()),
            Ok(answer) => {
                let status = answer.status();
                (format!("it answers {status}"), status.is_server_error() || matches!(status.as_u16(), 408 | 429))
            }
            Err(ureq::Error::Io(error)) => (format!("cannot reach it: {}", error.kind()), true),
            Err(ureq::Error::Timeout(_)) => ("it does not answer in time".into(), true),
            Err(_) => ("cannot reach it: check its address and its certificate".into(), true),
        };
        Err(Undelivered { what, may_pass })
    }
}
