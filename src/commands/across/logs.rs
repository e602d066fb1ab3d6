//! `fleetsync logs`.

use std::{cell::Cell, pin::pin, time::Duration};

use anyhow::{Context, anyhow, ensure};
use fleetsync_actors::client::{
    request::{Path, Request},
    watch::list,
};
use fleetsync_model::copy::diagnosis::pod_selector;
use futures::{AsyncBufReadExt, AsyncReadExt, StreamExt, stream};
use serde_json::Value;
use tokio::sync::mpsc::{Receiver, Sender};

use super::members::{self, Member};
use crate::output::print;

/// A longer line is printed as several.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// As for kubectl.
const TAIL_WITH_SELECTOR: i64 = 10;

#[derive(clap::Args)]
pub struct Options {
    /// POD, or KIND/NAME for all the pods of a workload
    #[arg(value_name = "POD", required_unless_present = "selector", conflicts_with = "selector")]
    subject: Option<String>,
    /// The same as --container
    #[arg(value_name = "CONTAINER", conflicts_with_all = ["container", "all_containers"])]
    second_word: Option<String>,
    /// The pods with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// The container [default: the pod's default, or else its first]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    /// Every container, with the init containers
    #[arg(long, conflicts_with = "container")]
    all_containers: bool,
    /// Taken for kubectl's sake: all the pods of a workload are always read
    #[arg(long)]
    all_pods: bool,
    /// Name the container on each line, after the cluster and the pod
    #[arg(long)]
    prefix: bool,
    /// Succeed even if some logs cannot be read
    #[arg(long)]
    ignore_errors: bool,
    /// Go on, and print each new line
    #[arg(short, long)]
    follow: bool,
    /// The log of the container's run before this one
    #[arg(short, long)]
    previous: bool,
    /// Only the last lines; -1 is all [default: all, or 10 with a selector]
    #[arg(long, value_name = "LINES", allow_negative_numbers = true)]
    tail: Option<i64>,
    /// Only the lines that are newer than this, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
    /// Only the lines after this time, such as 2026-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", conflicts_with = "since")]
    since_time: Option<String>,
    /// No more than this of each log
    #[arg(long, value_name = "BYTES")]
    limit_bytes: Option<u64>,
    /// Start each line with its time
    #[arg(long)]
    timestamps: bool,
    /// How many logs are read at once on each member
    #[arg(long, value_name = "COUNT", default_value = "20")]
    max_log_requests: std::num::NonZeroUsize,
    #[command(flatten)]
    members: members::Options,
}

impl Options {
    async fn pods(&self, member: &Member) -> anyhow::Result<Vec<Value>> {
        let (pods, subject) =
            (Path::core(Some(&member.namespace), "pods"), self.subject.as_deref().unwrap_or_default());
        let selector = match (&self.selector, subject.split_once('/').unwrap_or(("pod", subject))) {
            (Some(selector), _) => selector.clone(),
            (None, (word, name)) => {
                ensure!(!name.is_empty(), "write it as POD or KIND/NAME");
                let kind = member.kind(word).await?.with_context(|| format!("it has no kind {word:?}"))?;
                match member.connection.find(kind.within(Some(&member.namespace)), name).await? {
                    Some(owner) if kind.name != "Pod" => {
                        pod_selector(&owner).with_context(|| format!("{subject} selects no pods"))?
                    }
                    pod => return Ok(pod.into_iter().collect()),
                }
            }
        };
        let request = Request::get(pods).with("labelSelector", selector);
        Ok(list(&member.connection, request, |json| serde_json::from_str(json)).await?.0)
    }

    fn containers<'a>(&'a self, pod: &'a Value) -> Vec<&'a str> {
        let named = |list| pod["spec"][list].as_array().into_iter().flatten().filter_map(|one| one["name"].as_str());
        if self.all_containers {
            return named("initContainers").chain(named("containers")).collect();
        }
        let default = pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"].as_str();
        Vec::from_iter(
            self.container.as_deref().or(self.second_word.as_deref()).or(default).or(named("containers").next()),
        )
    }

    fn request(&self, member: &Member, pod: &str, container: &str) -> Request {
        let tail = self.tail.or(self.selector.as_ref().map(|_| TAIL_WITH_SELECTOR)).filter(|lines| *lines >= 0);
        let parameters = [
            ("container", Some(container.to_owned())),
            ("follow", Some(self.follow.to_string())),
            ("previous", Some(self.previous.to_string())),
            ("timestamps", Some(self.timestamps.to_string())),
            ("tailLines", tail.map(|lines| lines.to_string())),
            ("sinceSeconds", self.since.map(|since| since.as_secs().max(1).to_string())),
            ("sinceTime", self.since_time.clone()),
            ("limitBytes", self.limit_bytes.map(|bytes| bytes.to_string())),
        ];
        let request = Request::get(Path::core(Some(&member.namespace), "pods").join(pod).join("log"));
        let given = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given.fold(request, |request, (name, value)| request.with(name, value))
    }
}

async fn copy_log(member: &Member, request: Request, prefix: &str, lines: &Sender<String>) -> anyhow::Result<()> {
    let (mut log, mut line) = (pin!(member.connection.stream(request).await?), Vec::new());
    while log.as_mut().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? > 0 {
        // A pod must not be able to overwrite the name of its cluster, or to drive the terminal.
        let text = anstream::adapter::strip_str(&String::from_utf8_lossy(&line)).to_string();
        _ = lines.send(format!("{prefix} {}\n", text.replace(|c: char| c.is_control() && c != '\t', ""))).await;
        line.clear();
    }
    Ok(())
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (members, has_pods) = (options.members.choose().await?, Cell::new(false));
    let (width, at_once) = (members.longest_name(), options.max_log_requests.get());
    let read = async |member: &Member, lines: &Sender<String>| {
        let pods = options.pods(member).await?;
        let logs = pods.iter().flat_map(|pod| {
            let name = pod["metadata"]["name"].as_str().unwrap_or_default();
            options.containers(pod).into_iter().map(move |container| (name, container))
        });
        let logs = Vec::from_iter(logs);
        has_pods.set(has_pods.get() || !logs.is_empty());
        ensure!(
            !options.follow || logs.len() <= at_once,
            "it has {} logs to follow: raise --max-log-requests",
            logs.len()
        );
        let copy = async |(pod, container): (&str, &str)| {
            let source =
                if options.all_containers || options.prefix { format!("{pod}/{container}") } else { pod.into() };
            let prefix = format!("{:width$} {source}", member.name);
            let copied = copy_log(member, options.request(member, pod, container), &prefix, lines).await;
            copied.inspect_err(|error| eprintln!("{prefix}: {error:#}")).is_err()
        };
        let failed: Vec<_> = stream::iter(logs).map(copy).buffer_unordered(at_once).collect().await;
        let failed = failed.into_iter().filter(|&has_failed| has_failed).count();
        (failed == 0 || options.ignore_errors)
            .then_some(())
            .ok_or_else(|| anyhow!("{failed} of its logs cannot be read"))
    };
    let show = async |mut lines: Receiver<String>| {
        while let Some(line) = lines.recv().await {
            print(&line)?;
        }
        Ok(())
    };
    members.gather(read, show).await?;
    let namespace = &members.namespace;
    ensure!(
        has_pods.get(),
        "no member has such a pod in namespace {namespace}; `fleetsync get pods -n {namespace}` lists them"
    );
    Ok(())
}
