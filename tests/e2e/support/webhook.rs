//! A mutating admission webhook on loopback.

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
        let (listener, ca) = Tls::bind("127.0.0.1").await;
        let url = format!("https://{}/", listener.local_addr().unwrap());
        let review = async move |body: String| {
            let request = serde_json::from_str::<Value>(&body).unwrap()["request"].take();
            let patch = BASE64_STANDARD.encode(mutate(&request["object"]).to_string());
            let response = json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
            let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
            ([("content-type", "application/json")], review.to_string())
        };
        let mut _server = JoinSet::new();
        _server.spawn(async move { axum::serve(listener, Router::new().route("/", post(review))).await.unwrap() });

        let webhooks = json!({"webhooks": [{
            "name": "mutate.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": url, "caBundle": ca},
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [plural]}],
        }]});
        let kind = "MutatingWebhookConfiguration";
        server.cluster.apply(&resource("admissionregistration.k8s.io/v1", kind, "mutate", webhooks)).await.unwrap();
        Self { _server }
    }
}
