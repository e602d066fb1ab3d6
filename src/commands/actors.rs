//! `fleetsync actors`: the live supervision tree, from the operator's own listener.

use std::time::Duration;

use anstyle::Style;
use anyhow::{Context, anyhow, ensure};
use fleetsync_model::{
    failure::one_line,
    view::{ActorKind, ActorPage, ActorRow, ActorState, MAX_PAGE, Totals},
};

use crate::output::{self, Output, Width, styled_table};

const REACH_IT: &str = "forward the leader's port, or name the address with --url:
  kubectl -n fleetsync-system port-forward \"$(kubectl -n fleetsync-system get lease fleetsync -o jsonpath='{.spec.holderIdentity}' | cut -d_ -f1)\" 8081";

#[derive(clap::Args)]
pub struct Options {
    /// Only actors with this in their name, or in this state
    name: Option<String>,
    /// Only actors of this kind
    #[arg(long, value_parser = ["cluster", "object"])]
    kind: Option<String>,
    /// Only actors that are not running, have failed lately, will retry or are behind
    #[arg(long)]
    problems: bool,
    /// The most actors to show
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(..=MAX_PAGE as i64))]
    limit: u16,
    /// How many actors to skip
    #[arg(long, default_value_t = 0)]
    offset: usize,
    /// The operator's http.ui_address, as reached from here
    #[arg(long, env = "FLEETSYNC_URL", default_value = "http://127.0.0.1:8081")]
    url: String,
    #[command(flatten)]
    output: Output,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let url = options.url.trim_end_matches('/');
    ensure!(url.starts_with("http://"), "--url must start with http://");
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
    let agent = config.timeout_global(Some(Duration::from_secs(30))).build().new_agent();
    let mut response = agent
        .get(format!("{url}/actors"))
        .query_pairs(
            [("name", &options.name), ("kind", &options.kind)]
                .iter()
                .filter_map(|(key, value)| Some((key, value.as_ref()?))),
        )
        .query("problems", options.problems.to_string())
        .query("limit", options.limit.to_string())
        .query("offset", options.offset.to_string())
        .call()
        .map_err(|error| anyhow!("cannot reach {url} ({error}); {REACH_IT}"))?;
    let text = response.body_mut().read_to_string()?;
    ensure!(
        response.status().is_success(),
        "{url} answered {}: {}; {REACH_IT}",
        response.status(),
        one_line(text.trim(), 500)
    );
    let page: ActorPage =
        serde_json::from_str(&text).ok().with_context(|| format!("{url} is not fleetsync's listener; {REACH_IT}"))?;
    options.output.print(&page, |width| describe(&page, width))
}

fn seconds(amount: f64) -> String {
    if amount < 1.0 { format!("{:.0}ms", amount * 1000.0) } else { format!("{amount:.0}s") }
}

fn cells(branch: &str, row: &ActorRow) -> (Style, [String; 9]) {
    let style = match row.state {
        ActorState::Parked | ActorState::Restarting => output::BAD,
        _ if row.next_retry_seconds.is_some() => output::DOUBTFUL,
        _ => Style::new(),
    };
    let prefix = if row.kind == ActorKind::Cluster { "MemberCluster/" } else { "" };
    let error = row.last_error.as_ref().zip(row.last_error_seconds);
    let cells = [
        format!("{branch}{prefix}{}", row.name),
        format!("{:?}", row.state),
        row.depth.to_string(),
        seconds(row.wait_seconds),
        if row.kind == ActorKind::Cluster { row.queued.to_string() } else { String::new() },
        row.handled.to_string(),
        row.restarts.to_string(),
        row.next_retry_seconds.map(seconds).unwrap_or_default(),
        error.map(|(error, age)| format!("{} ago: {error}", seconds(age))).unwrap_or_default(),
    ];
    (style, cells)
}

fn describe(page: &ActorPage, width: Width) -> String {
    let children = &page.children.items;
    let branch = |index| if index + 1 == children.len() { "└─ " } else { "├─ " };
    let rows = children.iter().enumerate().map(|(index, row)| cells(branch(index), row));
    let header = ["ACTOR", "STATE", "DEPTH", "WAIT", "QUEUED", "HANDLED", "RESTARTS", "RETRY IN", "LAST ERROR"];
    let mut text = styled_table(header, &["HANDLED"], width, [cells("", &page.supervisor)].into_iter().chain(rows));
    let more = page.children.matched.saturating_sub(page.children.offset.saturating_add(children.len()));
    if more > 0 {
        text += &format!("...and {more} more; filter them, or use --limit and --offset\n");
    }
    let ages = page.hub_watch_age_seconds.iter().map(|(watch, age)| [watch.clone(), format!("{} ago", seconds(*age))]);
    text += &format!("\n{}\n", output::table(["HUB WATCH", "LAST HEARD"], ages));
    for watch in &page.deaf_watches {
        text +=
            &(output::paint(output::BAD, &format!("The watch of {watch} is deaf, so edits go unseen: check the hub."))
                + "\n");
    }
    let [behind, queued] =
        [|it: &Totals| it.behind, |it: &Totals| it.queued].map(|count| page.totals.values().map(count).sum::<usize>());
    text + &match behind {
        0 => "The operator is keeping up.\n".into(),
        _ => format!("The operator is behind. Actors with a backlog: {behind}. Objects queued on members: {queued}.\n"),
    }
}
