//! A mutating admission webhook on loopback.

use std::sync::Arc;

use axum::{Router, routing::post, serve::Listener};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{resource, server::Server};

pub struct Webhook {
    _server: JoinSet<()>,
}

struct Tls(TcpListener, TlsAcceptor);

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = std::net::SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            let (stream, address) = self.0.accept().await.unwrap();
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<Self::Addr> {
        self.0.local_addr()
    }
}

impl Webhook {
    /// Has `server` pass every write of `plural` through `mutate`, which gives a JSON Patch for a resource.
    pub async fn install(server: Server<'_>, plural: &str, mutate: fn(&Value) -> Value) -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = identity.signing_key.serialize_der().try_into().unwrap();
        #[expect(deprecated, reason = "the provider is ring, as it is for kube")]
        let tls = rustls::ServerConfig::builder().with_no_client_auth();
        let tls = tls.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
        let listener = Tls(TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(tls).into());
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
            "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(identity.cert.pem())},
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [plural]}],
        }]});
        let kind = "MutatingWebhookConfiguration";
        server.cluster.apply(&resource("admissionregistration.k8s.io/v1", kind, "mutate", webhooks)).await.unwrap();
        Self { _server }
    }
}
