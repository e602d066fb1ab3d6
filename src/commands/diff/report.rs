//! What a diff has found, as data, as text and as Markdown. The data's names are public API.

use std::collections::BTreeSet;

use fleetsync_model::{
    api::Mode,
    failure::{Failure, Reason, name_some, one_line},
    identity::ClusterName,
};
use serde::{Deserialize, Serialize};

use crate::commands::forecast::{Action, Step};

/// A comment on GitHub may have 65,536 characters.
const MAX_MARKDOWN_BYTES: usize = 60_000;

/// The exit codes, which are those of `kubectl diff`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Same = 0,
    Different = 1,
    Error = 2,
}

pub struct Verdict {
    pub outcome: Outcome,
    pub cause: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub objects: Vec<ObjectReport>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectReport {
    pub object: String,
    pub mode: Mode,
    pub held_by_pin: Option<String>,
    pub clusters_lost: BTreeSet<ClusterName>,
    pub clusters_gained: BTreeSet<ClusterName>,
    pub not_members: BTreeSet<ClusterName>,
    pub problem: Option<Problem>,
    pub groups: Vec<Group>,
    /// How many clusters were checked, and would not change.
    pub unchanged: usize,
}

/// Why the object would stall.
#[derive(Serialize, Deserialize)]
pub struct Problem {
    pub cause: String,
    pub message: String,
}

impl From<&Failure> for Problem {
    fn from(failure: &Failure) -> Self {
        Self { cause: failure.reason.to_string(), message: failure.to_string() }
    }
}

/// Clusters that fare alike.
#[derive(Serialize, Deserialize)]
pub struct Group {
    pub clusters: Vec<ClusterName>,
    /// The change would not arrive, or it is not known that it would.
    pub fails: bool,
    /// They could not be checked, and the hub says that they are not ready.
    pub unreachable: bool,
    pub steps: Vec<Step>,
}

impl ObjectReport {
    /// Keeps what happens to the copies on these clusters. Without its status, an object would seem to gain those that it is on.
    pub fn only_on(mut self, is_wanted: impl Fn(&ClusterName) -> bool) -> Self {
        self.groups.iter_mut().for_each(|group| group.clusters.retain(&is_wanted));
        self.groups.retain(|group| !group.clusters.is_empty());
        self.clusters_lost.retain(&is_wanted);
        Self { held_by_pin: None, clusters_gained: BTreeSet::new(), ..self }
    }

    fn title(&self) -> String {
        let mode = match self.mode {
            Mode::ReportDiff => " (ReportDiff: none of this is written)",
            Mode::ReportDrift => " (ReportDrift: drift is written over only where the manifest changes)",
            Mode::Enforce | Mode::CreateOnly => "",
        };
        one_line(&self.object, 1024) + mode
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.held_by_pin.iter().map(|pin| {
            let way_out = "the files' own content reaches no member until `fleetsync rollback --undo`";
            one_line(&format!("! pinned to revision {pin}: {way_out}"), 1024)
        }));
        let lists = [
            ("clusters lost", &self.clusters_lost),
            ("clusters gained", &self.clusters_gained),
            ("not members", &self.not_members),
        ];
        for (what, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
            lines.push(format!("{what}: {}", name_some(names, usize::MAX)));
        }
        lines.extend(self.problem.iter().map(|it| one_line(&format!("! {}: {}", it.cause, it.message), 2048)));
        for group in &self.groups {
            lines.push(format!("on {}:", name_some(&group.clusters, usize::MAX)));
            lines.extend(group.steps.iter().flat_map(Step::lines).map(|line| format!("  {line}")));
        }
        lines
    }

    fn cause_of_failure(&self) -> Option<String> {
        let steps = self.groups.iter().filter(|group| group.fails && !group.unreachable).flat_map(|group| &group.steps);
        let mut causes = steps
            .filter_map(|step| step.cause.clone().or((step.action == Action::Unchecked).then(|| "Unchecked".into())));
        let is_unchecked =
            self.unchanged == 0 && !self.groups.is_empty() && self.groups.iter().all(|group| group.unreachable);
        let unchecked = is_unchecked.then(|| Reason::Unreachable.to_string());
        let unknown = (!self.not_members.is_empty()).then(|| Reason::ClusterNotFound.to_string());
        self.problem.as_ref().map(|problem| problem.cause.clone()).or(unknown).or_else(|| causes.next()).or(unchecked)
    }

    fn has_changes(&self) -> bool {
        self.held_by_pin.is_some()
            || !self.clusters_lost.is_empty()
            || !self.clusters_gained.is_empty()
            || self.groups.iter().any(|group| !group.unreachable)
    }
}

impl Report {
    fn groups(&self) -> impl Iterator<Item = &Group> {
        self.objects.iter().flat_map(|object| &object.groups)
    }

    pub fn unreachable(&self) -> BTreeSet<&ClusterName> {
        self.groups().filter(|group| group.unreachable).flat_map(|group| &group.clusters).collect()
    }

    pub fn verdict(&self, tolerated: usize) -> Verdict {
        let too_many = (self.unreachable().len() > tolerated).then(|| Reason::Unreachable.to_string());
        let (outcome, cause) = match self.objects.iter().find_map(ObjectReport::cause_of_failure).or(too_many) {
            Some(cause) => (Outcome::Error, cause),
            None if self.objects.iter().any(ObjectReport::has_changes) => (Outcome::Different, "Different".into()),
            None => (Outcome::Same, "Same".into()),
        };
        Verdict { outcome, cause }
    }

    /// How many copies, over all clusters, are deleted, updated and created.
    pub fn count_all(&self) -> [usize; 3] {
        [&[Action::Delete, Action::Recreate][..], &[Action::Update, Action::Adopt], &[Action::Create]].map(|actions| {
            let in_group = |group: &Group| group.steps.iter().filter(|step| actions.contains(&step.action)).count();
            self.groups().map(|group| in_group(group) * group.clusters.len()).sum()
        })
    }

    pub fn text(&self) -> String {
        self.objects.iter().map(|it| format!("{}\n  {}\n", it.title(), it.lines().join("\n  "))).collect()
    }

    pub fn markdown(&self, verdict: &Verdict) -> String {
        let [deleted, updated, created] = self.count_all();
        let counts = format!("{deleted} to delete, {updated} to update and {created} to create");
        let mut text = match verdict.outcome {
            Outcome::Same => "**No member changes.**\n".to_owned(),
            Outcome::Different => format!("**Copies: {counts}.**\n"),
            Outcome::Error => {
                format!("**The change would fail, or cannot be checked ({}).** Copies: {counts}.\n", verdict.cause)
            }
        };
        let unreachable = self.unreachable();
        if !unreachable.is_empty() {
            text += &format!("\nNot checked, since they are unreachable: `{}`\n", name_some(unreachable, 20));
        }
        // Deletions must not be among what is left out.
        let mut objects = Vec::from_iter(&self.objects);
        objects.sort_by_key(|it| {
            !it.groups.iter().flat_map(|group| &group.steps).any(|step| step.action == Action::Delete)
        });
        let mut lines_left_out = 0;
        for object in objects {
            let (mut lines, mut size) = ([vec![object.title()], object.lines()].concat(), text.len());
            let fitting = lines.iter().take_while(|line| {
                size += line.len() + 1;
                size <= MAX_MARKDOWN_BYTES
            });
            let fitting = fitting.count();
            lines_left_out += lines.split_off(fitting).len();
            text.extend((fitting > 0).then(|| fenced(&lines)));
        }
        text.extend(
            (lines_left_out > 0)
                .then(|| format!("\n{lines_left_out} more lines do not fit: run `fleetsync diff` for them.\n")),
        );
        text
    }
}

pub fn failure_as_markdown(error: &str) -> String {
    format!("**The change cannot be checked.**\n{}", fenced(&[format!("! {}", one_line(error, 4096))]))
}

/// A line's sign moves to its start, where it gives the colour. A line without one is indented past any that could end the block.
fn fenced(lines: &[String]) -> String {
    let signed = |line: &String| {
        let text = line.trim_start();
        let (indent, sign) = (&line[..line.len() - text.len()], text.strip_prefix(['-', '+', '!', '~', '?', '=']));
        sign.map_or_else(|| format!("    {line}\n"), |rest| format!("{}  {indent}{rest}\n", &text[..1]))
    };
    format!("\n```diff\n{}```\n", String::from_iter(lines.iter().map(signed)))
}
