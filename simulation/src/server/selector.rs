//! Which resources a list or a watch is about.

use super::{Call, Kind, Resource, Target};

/// A term of a label selector or a field selector.
enum Term {
    OneOf(Vec<String>),
    NoneOf(Vec<String>),
    Exists(bool),
}

pub struct Selector {
    pub kind: &'static Kind,
    /// Each with the label or the field that it is about.
    terms: Vec<(String, Term)>,
}

fn term(text: &str) -> (&str, Term) {
    let values = |set: &str| set.trim_matches(['(', ')', ' ']).split(',').map(|value| value.trim().into()).collect();
    match text.trim() {
        text if let Some((key, set)) = text.split_once(" notin ").or(text.split_once("!=")) => {
            (key, Term::NoneOf(values(set)))
        }
        text if let Some((key, set)) = text.split_once(" in ").or(text.split_once('=')) => {
            (key, Term::OneOf(values(set)))
        }
        text => (text.trim_start_matches('!'), Term::Exists(!text.starts_with('!'))),
    }
}

fn terms(selector: &str) -> impl Iterator<Item = (&str, Term)> {
    let mut is_in_set = false;
    let separates = move |c| {
        is_in_set = c == '(' || (is_in_set && c != ')');
        c == ',' && !is_in_set
    };
    selector.split(separates).filter(|text| !text.is_empty()).map(term)
}

impl Selector {
    pub fn new(target: &Target, call: &Call) -> Self {
        let given = ["labelSelector", "fieldSelector"].into_iter().flat_map(|name| terms(call.parameter(name)));
        let mut all = Vec::from_iter(given.map(|(key, term)| (key.into(), term)));
        if !target.namespace.is_empty() {
            all.push(("metadata.namespace".into(), Term::OneOf(vec![target.namespace.clone()])));
        }
        Self { kind: target.kind, terms: all }
    }

    pub fn matches(&self, resource: &Resource) -> bool {
        self.terms.iter().all(|(key, term)| match (term, resource.selectable(key)) {
            (Term::OneOf(values), found) => found.is_some_and(|found| values.contains(found)),
            (Term::NoneOf(values), found) => !found.is_some_and(|found| values.contains(found)),
            (Term::Exists(wanted), found) => found.is_some() == *wanted,
        })
    }
}
