//! What is asked of Helm and of chart repositories. The program supplies the real ones, and the simulation its own.

use std::sync::Arc;

use async_trait::async_trait;
use fleetsync_model::{
    charts::Capabilities,
    config,
    render::ChartTraits,
    render::{ChartRef, ReleaseRequest},
    tenancy::Role,
    value_source::ValueSource,
};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::member::MemberReader;

/// A repository's index can take a hundred MiB while it is read.
const FETCHES: usize = 8;

/// No error holds a Secret's value.
#[async_trait(?Send)]
pub trait Helm: Send + Sync {
    /// Whether an object in this role may use the chart's repository.
    fn check_allowed(&self, chart: &ChartRef, role: Role) -> Result<(), String>;

    async fn fetch(&self, chart: &ChartRef, login: Option<Arc<ValueSource>>, role: Role) -> Result<Fetched, String>;

    async fn template(&self, run: HelmRun<'_>) -> Result<Output, String>;
}

pub struct Fetched {
    pub archive: Vec<u8>,
    pub digest: String,
    pub traits: ChartTraits,
}

pub struct HelmRun<'a> {
    pub archive: &'a [u8],
    pub request: &'a ReleaseRequest,
    pub capabilities: &'a Capabilities,
    pub is_upgrade: bool,
    /// Whether the values are checked against the chart's schema.
    pub validates: bool,
    /// For `lookup`, if the chart has one.
    pub member: Option<MemberReader>,
}

#[derive(Default)]
pub struct Output {
    /// From the chart's `crds/`.
    pub definitions: Vec<Value>,
    pub templates: Vec<Value>,
    pub has_read_secrets: bool,
}

/// Helm, and the limits that all objects share.
pub struct HelmPool {
    pub(super) helm: Box<dyn Helm>,
    pub(super) runs_for_one_object: usize,
    /// Twice that, so that one object's slow chart leaves room for the others.
    pub(super) runs: Semaphore,
    pub(super) fetches: Semaphore,
}

impl HelmPool {
    pub fn new(helm: impl Helm + 'static, settings: &config::Charts) -> Arc<Self> {
        let runs_for_one_object = settings.concurrency.get() as usize;
        let (runs, fetches) = (Semaphore::new(2 * runs_for_one_object), Semaphore::new(FETCHES));
        Arc::new(Self { helm: Box::new(helm), runs_for_one_object, runs, fetches })
    }
}
