//! Stands in for Helm and for a repository. Its one chart has a Deployment, a generated password and two hooks.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use fleetsync_actors::charts::{Fetched, Helm, HelmRun, Output};
use fleetsync_model::{
    render::ChartTraits,
    render::{ChartRef, Values},
    tenancy::Role,
    value_source::ValueSource,
};
use serde_json::{Value, json};
use tokio::time::sleep;

/// The name of the release, of its Deployment and of its Secret.
pub const RELEASE: &str = "chart";
pub const PRE_HOOK: &str = "chart-pre";
const POST_HOOK: &str = "chart-post";

/// What the chart comes to, without its hooks.
pub fn resources(image: &Value, password: &str) -> [Value; 2] {
    let (metadata, data) =
        (json!({"name": RELEASE}), json!({"value": "", "password": BASE64_STANDARD.encode(password)}));
    [
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": 1, "template": pod(image)}}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}),
    ]
}

fn pod(image: &Value) -> Value {
    json!({"spec": {"containers": [{"name": "app", "image": image}]}})
}

fn hook(name: &str, events: &str, policy: &str, image: &Value) -> Value {
    let annotations = json!({"helm.sh/hook": events, "helm.sh/hook-delete-policy": policy});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "annotations": annotations}, "spec": {"template": pod(image)}})
}

pub struct SimulatedHelm;

#[async_trait(?Send)]
impl Helm for SimulatedHelm {
    fn check_allowed(&self, _: &ChartRef, _: Role) -> Result<(), String> {
        Ok(())
    }

    async fn fetch(&self, _: &ChartRef, _: Option<Arc<ValueSource>>, _: Role) -> Result<Fetched, String> {
        sleep(Duration::from_millis(fastrand::u64(..1000))).await;
        let traits = ChartTraits { generates_secrets: true, ..ChartTraits::default() };
        let fetched = Fetched { archive: b"archive".into(), digest: "sha256:0".into(), traits };
        (fastrand::u8(..4) > 0).then_some(fetched).ok_or_else(|| "the repository is away".into())
    }

    async fn template(&self, run: HelmRun<'_>) -> Result<Output, String> {
        sleep(Duration::from_millis(fastrand::u64(..3000))).await;
        let Some(Values::Inline(values)) = run.request.values.last() else { return Err("it has no values".into()) };
        let image = &values["image"];
        let hooks = [
            hook(PRE_HOOK, "pre-install,pre-upgrade,pre-delete", "hook-succeeded", image),
            hook(POST_HOOK, "post-install,post-upgrade,post-delete", "before-hook-creation", image),
        ];
        // The checker reads from the password which values it was made for.
        let password = format!("{}/{}", image.as_str().unwrap_or_default(), fastrand::u64(..));
        Ok(Output { templates: [resources(image, &password), hooks].concat(), ..Output::default() })
    }
}
