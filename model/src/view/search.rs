//! Matches what a user types against what the page and `fleetsync actors` show, in any case.

pub struct Search(Vec<String>);

/// The kinds, each with its short form.
const KINDS: [(&str, &str); 3] =
    [("clusterfederatedobject/", "cfo/"), ("federatedobject/", "fo/"), ("membercluster/", "member/")];

impl Search {
    pub fn new(text: &str) -> Self {
        let spelt_out = |word: &str| {
            let long = KINDS.iter().find_map(|(long, short)| Some(format!("{long}{}", word.strip_prefix(short)?)));
            long.unwrap_or(word.into())
        };
        Self(text.to_lowercase().split_whitespace().map(spelt_out).collect())
    }

    /// Each word has to be in the name, or to start one of the `states`. A member's kind counts only for a word with a slash.
    pub fn matches(&self, (member_kind, name): (&str, &str), states: &[impl AsRef<str>]) -> bool {
        self.0.iter().all(|word| {
            let name = if word.contains('/') { format!("{member_kind}{name}") } else { name.to_owned() };
            let starts = |state: &str| word.len() >= 3 && state.to_lowercase().starts_with(word);
            name.to_lowercase().contains(word) || states.iter().map(AsRef::as_ref).any(starts)
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_shown_is_found() {
        let (object, member) = (("", "ClusterFederatedObject/platform"), ("MemberCluster/", "eu-1"));
        for (typed, name, expected) in [
            ("cfo/plat", object, true),
            (" PLATFORM  conflict ", object, true),
            ("platform rolled", object, false),
            ("MemberCluster/eu-1", member, true),
            ("member/EU", member, true),
            ("b", member, false),
            ("co", member, false),
        ] {
            assert_eq!(Search::new(typed).matches(name, &["Conflict"]), expected, "{typed}");
        }
    }
}
