//! Finds out from a chart's text whether its output can differ for the same values.

use serde::{Deserialize, Serialize};

/// What a chart's templates may do, which decides who can share a rendering.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChartTraits {
    pub looks_up: bool,
    pub generates_secrets: bool,
    pub reads_api_versions: bool,
    /// Its schema for the values refers to an address or a file, which Helm would read.
    pub has_remote_schema: bool,
}

impl ChartTraits {
    const GENERATORS: [&str; 6] = ["rand", "gen", "uuidv4", "htpasswd", "bcrypt", "encryptAES"];

    /// Adds what the template actions in `text` name. It errs on the side of finding something.
    pub fn scan(&mut self, text: &str) {
        let actions =
            text.split("{{").skip(1).filter(|action| !action.trim_start_matches(['-', ' ']).starts_with("/*"));
        // The last closing counts, since a string may hold one too.
        let actions = actions.map(|rest| rest.rsplit_once("}}").map_or(rest, |(action, _)| action));
        for word in actions.flat_map(|action| action.split(|c: char| !c.is_ascii_alphanumeric() && !"._$".contains(c)))
        {
            let is_generator = |name: &&str| {
                word.strip_prefix(*name).is_some_and(|rest| rest.chars().next().is_none_or(|c| c.is_ascii_uppercase()))
            };
            self.looks_up |= word == "lookup";
            self.generates_secrets |= Self::GENERATORS.iter().any(is_generator);
            self.reads_api_versions |= word.contains("APIVersions") || word.ends_with(".Capabilities");
        }
    }

    pub fn is_shareable(self) -> bool {
        !self.looks_up && !self.generates_secrets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_an_action_calls_counts() {
        for (text, expected) in [
            ("# lookup and randAlphaNum, in words\n{{ .Values.lookup.general }} {{/* lookup */}}", [false; 3]),
            ("{{ range .Values.random }}{{ include \"app.generate\" . }}{{ end }}", [false; 3]),
            ("{{- $old := (lookup \"v1\" \"Secret\" .ns .name) }}", [true, false, false]),
            ("{{ default (randAlphaNum 8) .pw }}", [false, true, false]),
            ("{{ $ca := genCA \"x\" 1 }}", [false, true, false]),
            ("{{ print \"}}\" uuidv4 }}", [false, true, false]),
            ("{{ if $.Capabilities.APIVersions.Has \"a/v1\" }}", [false, false, true]),
            ("{{ .Capabilities.KubeVersion }}", [false; 3]),
        ] {
            let mut traits = ChartTraits::default();
            traits.scan(text);
            assert_eq!([traits.looks_up, traits.generates_secrets, traits.reads_api_versions], expected, "{text}");
        }
    }
}
