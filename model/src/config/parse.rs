//! Reads settings from TOML, and says where a mistake is.

use toml::de::DeTable;

use super::Config;
use crate::failure::one_line;

const MAX_ARBITERS: u32 = 256;
const MAX_CONCURRENCY: u32 = 1024;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}: {}{problem}", if key.is_empty() { String::new() } else { format!("{key}: ") })]
pub struct ConfigError {
    pub line: usize,
    pub key: String,
    pub problem: String,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let error = |offset: usize, key: &str, problem: &str| ConfigError {
            line: 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count(),
            key: one_line(key, 100),
            problem: one_line(problem, 400),
        };
        let offset = |cause: &toml::de::Error| cause.span().map_or(0, |span| span.start);
        let table = DeTable::parse(text)
            .map_err(|cause| error(offset(&cause), key_on_line(text, offset(&cause)), cause.message()))?;
        let config: Self =
            serde_path_to_error::deserialize(toml::Deserializer::from(table.clone())).map_err(|cause| {
                let problem = cause.inner().message().replace("unknown field", "unknown key");
                let problem =
                    problem.replace("a nonzero u32", "a whole number above 0").replace("u32", "a whole number");
                error(offset(cause.inner()), &cause.path().to_string(), &problem)
            })?;
        if let Some((section, name, problem)) = config.incomplete_table() {
            let written = table.get_ref().get(section).and_then(|all| all.get_ref().get(name.as_str()));
            return Err(error(written.map_or(0, |it| it.span().start), &format!("{section}.{name}"), problem));
        }
        let Some((section, keys, problem)) = config.inconsistency() else { return Ok(config) };
        // Blame a key that the file sets.
        let written = keys.iter().find_map(|key| Some((key, table.get_ref().get(section)?.get_ref().get(*key)?)));
        let (offset, key) =
            written.map_or((0, section.to_owned()), |(key, value)| (value.span().start, format!("{section}.{key}")));
        Err(error(offset, &key, &problem))
    }

    fn incomplete_table(&self) -> Option<(&'static str, &String, &'static str)> {
        let provider = self.credential_providers.iter().find(|(_, provider)| provider.command.is_empty());
        let receiver = self.notifications.iter().find(|(_, it)| it.url.0.is_empty() == it.url_file.is_empty());
        let provider = provider.map(|(name, _)| ("credential_providers", name, "command is missing"));
        provider.or(receiver.map(|(name, _)| ("notifications", name, "give exactly one of url and url_file")))
    }

    fn inconsistency(&self) -> Option<(&'static str, &'static [&'static str], String)> {
        for (section, key, value, most) in [
            ("supervisor", &["arbiters"], self.supervisor.arbiters, MAX_ARBITERS),
            ("hub", &["concurrency"], self.hub.concurrency, MAX_CONCURRENCY),
            ("charts", &["concurrency"], self.charts.concurrency, MAX_CONCURRENCY),
            ("members", &["concurrency"], self.members.concurrency, MAX_CONCURRENCY),
        ] {
            if value.get() > most {
                return Some((section, key, format!("expected at most {most}")));
            }
        }
        if !self.hub.shard.is_main() && !self.leader_election.enabled {
            return Some((
                "hub",
                &["shard"],
                "shards hand objects over by their Leases: turn leader_election on".into(),
            ));
        }
        if self.tunnel.certificate_file.is_empty() != self.tunnel.key_file.is_empty() {
            let problem = "give both certificate_file and key_file, or neither behind an ingress that ends TLS";
            return Some(("tunnel", &["certificate_file", "key_file"], problem.into()));
        }
        if self.leader_election.lease_duration.0.subsec_nanos() != 0 {
            return Some(("leader_election", &["lease_duration"], "a Lease counts whole seconds".into()));
        }
        [
            ("retry", self.retry.min_backoff, self.retry.max_backoff),
            ("supervisor", self.supervisor.min_backoff, self.supervisor.max_backoff),
        ]
        .into_iter()
        .find(|(_, min, max)| min > max)
        .map(|(section, min, max)| {
            let problem = format!("min_backoff ({:?}) is above max_backoff ({:?})", min.0, max.0);
            (section, &["min_backoff", "max_backoff"][..], problem)
        })
    }
}

/// After a syntax error there is no table to ask.
fn key_on_line(text: &str, offset: usize) -> &str {
    let start = text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |newline| newline + 1);
    text[start..].lines().next().and_then(|line| line.split_once('=')).map_or("", |(key, _)| key.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_file_gives_the_defaults() {
        assert_eq!(Config::parse(""), Ok(Config::default()));
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let text = "# tuned\n[members]\nqps = 7\ntimeout = \"1m 30s\"\n";
        let config = Config::parse(text).unwrap();
        assert_eq!((config.members.qps.get(), config.members.timeout.0.as_secs()), (7, 90));
        assert_eq!(Config::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), Ok(config));
    }

    #[test]
    fn a_mistake_is_named_by_line_and_key() {
        for (text, start) in [
            ("[hub]\n\nqsp = 1", "3: hub.qsp: unknown key `qsp`, expected one of"),
            ("\u{feff}[hub]\r\nqps = 1\r\n[hubs]\r\n", "3: hubs: unknown key"),
            ("[members]\nqps = 0", "2: members.qps: invalid value: integer `0`, expected a whole number above 0"),
            ("[members]\ntimeout = 30", "2: members.timeout: expected a quoted duration"),
            ("[members]\ntimeout = '0s'", "2: members.timeout: expected a quoted duration"),
            ("[members]\ntimeout = '100years'", "2: members.timeout: expected a quoted duration"),
            ("[members]\ntimeout = 30s", "2: timeout: "),
            ("[hub]\nid = 'my hub'", "2: hub.id: a hub id is"),
            ("[hub]\nnamespace = 'a/b'", "2: hub.namespace: a namespace is"),
            ("[hub]\nwatch_namespaces = ['a', 'B']", "2: hub.watch_namespaces[1]: a namespace is"),
            ("hub.shard = 'East'", "1: hub.shard: a shard's name is"),
            ("leader_election.enabled = false\nhub.shard = 'east'", "2: hub.shard: shards hand objects over"),
            ("[leader_election]\nlease_duration = '500ms'", "2: leader_election.lease_duration: a Lease counts"),
            ("\n[credential_providers.eks]\nargs = []", "2: credential_providers.eks: command is missing"),
            ("[notifications.ops]\nformat = 'slack'", "1: notifications.ops: give exactly one of"),
            ("[notifications.ops]\nurl = 'hooks.example.com/x'", "2: notifications.ops.url: expected one address"),
            (
                "notifications.ops.reasons = ['Staled']",
                "1: notifications.ops.reasons[0]: unknown variant `Staled`, expected one of `RolloutFailed`",
            ),
            ("[tenancy]\nservice_account = 'a/b'", "2: tenancy.service_account: a service account"),
            ("[hub]\nqps = 1\nqps = 2", "3: qps: duplicate key"),
            ("[http]\naddress = ':80'", "2: http.address: invalid socket address"),
            ("[log]\nformat = 'xml'", "2: log.format: unknown variant `xml`"),
            ("[retry]\n\nmax_backoff = '1ms'", "3: retry.max_backoff: min_backoff (250ms) is above"),
            ("[supervisor]\narbiters = 9999", "2: supervisor.arbiters: expected at most 256"),
        ] {
            let error = Config::parse(text).unwrap_err().to_string();
            assert!(error.starts_with(start), "{text:?} gave {error}");
        }
    }
}
