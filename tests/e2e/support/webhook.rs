//! Admission webhooks on loopback.

use axum::{Router, routing::post, serve::Listener};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{fronts::Tls, resource, server::Server};

pub struct Webhook {
    _server: JoinSet<()>,
}

impl Webhook {
    /// Has `server` pass every write of `plural` through `mutate`, which gives a JSON Patch for a resource.
    pub async fn install(server: Server<'_>, plural: &str, mutate: fn(&Value) -> Value) -> Self {
        let answer = move |request: Value| {
            let patch = BASE64_STANDARD.encode(mutate(&request["object"]).to_string());
            std::future::ready(json!({"patchType": "JSONPatch", "patch": patch}))
        };
        Self::serve(server, "MutatingWebhookConfiguration", plural, &["CREATE", "UPDATE"], answer).await
    }

    /// Has `server` validate each delete of `plural`, which goes on once `hold` has ended for its request.
    pub async fn on_delete<F: Future<Output = ()> + Send>(
        server: Server<'_>,
        plural: &str,
        hold: impl Fn(Value) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let answer = move |request| {
            let hold = hold.clone();
            async move {
                hold(request).await;
                json!({})
            }
        };
        Self::serve(server, "ValidatingWebhookConfiguration", plural, &["DELETE"], answer).await
    }

    async fn serve<F: Future<Output = Value> + Send>(
        server: Server<'_>,
        kind: &str,
        plural: &str,
        operations: &[&str],
        answer: impl Fn(Value) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let (listener, ca) = Tls::bind("127.0.0.1").await;
        let url = format!("https://{}/", listener.local_addr().unwrap());
        let review = move |body: String| async move {
            let request = serde_json::from_str::<Value>(&body).unwrap()["request"].take();
            let mut response = answer(request.clone()).await;
            (response["uid"], response["allowed"]) = (request["uid"].clone(), true.into());
            let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
            ([("content-type", "application/json")], review.to_string())
        };
        let mut _server = JoinSet::new();
        _server.spawn(async move { axum::serve(listener, Router::new().route("/", post(review))).await.unwrap() });

        let webhooks = json!({"webhooks": [{
            "name": "admit.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "clientConfig": {"url": url, "caBundle": ca},
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": operations, "resources": [plural]}],
        }]});
        server.cluster.apply(&resource("admissionregistration.k8s.io/v1", kind, "admit", webhooks)).await.unwrap();
        Self { _server }
    }
}
