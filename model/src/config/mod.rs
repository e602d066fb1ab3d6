//! The operator's settings. `config/fleetsync.toml` gives the reason for each.

mod notifications;
mod parse;
mod shard;
mod values;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    num::NonZeroU32,
};

use serde::{Deserialize, Serialize};

pub use notifications::{NoticeReason, ReceiverFormat, SecretUrl, WantedReason};
pub use parse::ConfigError;
pub use shard::Shard;
pub use values::{
    AccountName, ConfiguredId, ListenAddress, LogFormat, LogLevel, Namespace, RepositoryPrefix, Span, UserPrefix,
};

/// Declares a table in which every key has a default and an unknown key is an error.
macro_rules! section {
    ($name:ident { $($key:ident: $type:ty = $default:expr),* $(,)? }) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        pub struct $name {
            $(pub $key: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

const fn positive(n: u32) -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(n - 1)
}

section!(Config {
    hub: Hub = Hub::default(),
    members: Members = Members::default(),
    health: Health = Health::default(),
    retry: Retry = Retry::default(),
    supervisor: Supervisor = Supervisor::default(),
    brake: Brake = Brake::default(),
    leader_election: LeaderElection = LeaderElection::default(),
    http: Http = Http::default(),
    tunnel: Tunnel = Tunnel::default(),
    gateway: Gateway = Gateway::default(),
    credential_providers: BTreeMap<String, CredentialProvider> = BTreeMap::new(),
    notifications: BTreeMap<String, Receiver> = BTreeMap::new(),
    cluster_profiles: ClusterProfiles = ClusterProfiles::default(),
    charts: Charts = Charts::default(),
    kubefed: KubeFed = KubeFed::default(),
    tenancy: Tenancy = Tenancy::default(),
    log: Log = Log::default(),
});

section!(Hub {
    namespace: Namespace = Namespace("fleetsync-system".into()),
    id: ConfiguredId = ConfiguredId(None),
    shard: Shard = Shard::default(),
    watch_namespaces: BTreeSet<Namespace> = BTreeSet::new(),
    qps: NonZeroU32 = positive(100),
    burst: NonZeroU32 = positive(200),
    concurrency: NonZeroU32 = positive(16),
    timeout: Span = Span::seconds(10),
    watch_timeout: Span = Span::seconds(60),
    status_delay: Span = Span::seconds(1),
});

section!(Members {
    qps: NonZeroU32 = positive(50),
    burst: NonZeroU32 = positive(100),
    concurrency: NonZeroU32 = positive(8),
    timeout: Span = Span::seconds(15),
    watch_timeout: Span = Span::seconds(60),
    first_status_wait: Span = Span::seconds(10),
    http2: bool = true,
});

section!(Health {
    interval: Span = Span::seconds(10),
    probes_per_interval: NonZeroU32 = positive(2000),
    timeout: Span = Span::seconds(5),
    failure_threshold: NonZeroU32 = positive(3),
    success_threshold: NonZeroU32 = positive(1),
});

section!(Retry {
    min_backoff: Span = Span::millis(250),
    max_backoff: Span = Span::seconds(30),
    qps: NonZeroU32 = positive(10),
    burst: NonZeroU32 = positive(50),
    rejected: Span = Span::seconds(60),
});

section!(Supervisor {
    arbiters: NonZeroU32 = positive(2),
    min_backoff: Span = Span::millis(250),
    max_backoff: Span = Span::seconds(10),
    restart_budget: u32 = 5,
    restart_window: Span = Span::seconds(300),
    parked_retry: Span = Span::seconds(300),
    stuck_after: Span = Span::seconds(30),
    drain_timeout: Span = Span::seconds(15),
});

section!(Brake {
    grace: Span = Span::seconds(10),
    settle: Span = Span::seconds(2),
    window: Span = Span::seconds(600),
    deletions: bool = false,
});

section!(LeaderElection { enabled: bool = true, lease_duration: Span = Span::seconds(15) });

section!(Http {
    address: SocketAddr = SocketAddr::from((Ipv6Addr::UNSPECIFIED, 8080)),
    ui_address: SocketAddr = SocketAddr::from((Ipv4Addr::LOCALHOST, 8081)),
});

section!(Tunnel {
    address: ListenAddress = ListenAddress(None),
    certificate_file: String = String::new(),
    key_file: String = String::new(),
});

section!(Gateway {
    address: ListenAddress = ListenAddress(None),
    user_prefix: UserPrefix = UserPrefix("fleetsync:".into()),
});

section!(CredentialProvider {
    command: String = String::new(),
    args: Vec<String> = Vec::new(),
    env: BTreeMap<String, String> = BTreeMap::new(),
    api_version: String = "client.authentication.k8s.io/v1".into(),
    timeout: Span = Span::seconds(30),
});

section!(Receiver {
    url: SecretUrl = SecretUrl::default(),
    url_file: String = String::new(),
    format: ReceiverFormat = ReceiverFormat::Json,
    reasons: Vec<WantedReason> = Vec::new(),
    namespaces: BTreeSet<Namespace> = BTreeSet::new(),
});

section!(ClusterProfiles {
    enabled: bool = false,
    namespace: Namespace = Namespace("fleetsync-system".into()),
    access_provider: String = "fleetsync".into(),
});

section!(Charts {
    helm: String = "helm".into(),
    timeout: Span = Span::seconds(60),
    concurrency: NonZeroU32 = positive(2),
    memory_mebibytes: NonZeroU32 = positive(512),
    tenant_repositories: Vec<RepositoryPrefix> = Vec::new(),
});

section!(KubeFed {
    enabled: bool = false,
    namespace: Namespace = Namespace("kube-federation-system".into()),
    brake: bool = false,
});

section!(Tenancy {
    enforce: bool = false,
    trusted_namespaces: BTreeSet<Namespace> = BTreeSet::new(),
    service_account: AccountName = AccountName("fleetsync".into()),
});

section!(Log { level: LogLevel = LogLevel::Info, format: LogFormat = LogFormat::Text });
