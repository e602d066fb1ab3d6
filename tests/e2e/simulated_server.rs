//! The simulation's API server answers as a real one does.

use axum::http::{Request, header};
use fleetsync_simulation::server::{ApiServer, Call, Reply};
use futures::{AsyncBufReadExt, StreamExt, stream};
use k8s_openapi::jiff::Timestamp;

use crate::support::*;

const JSON: &str = "application/json";
const APPLY: &str = "application/apply-patch+yaml";
const MERGE: &str = "application/merge-patch+json";
const PATCH: &str = "application/json-patch+json";

enum Either {
    Real(kube::Client),
    Simulated(Box<ApiServer>),
}

/// One server, and what it has answered.
struct Script {
    server: Either,
    namespace: String,
    answers: Vec<String>,
}

/// Each manager's fields. A real server also lists the maps that hold them.
fn ownership(resource: &Value) -> Vec<String> {
    let entries = resource["metadata"]["managedFields"].as_array().into_iter().flatten();
    let mut owned = Vec::new();
    for entry in entries.filter(|_| resource["kind"] == "ConfigMap") {
        let sets = [&entry["fieldsV1"]["f:data"], &entry["fieldsV1"]["f:metadata"]["f:labels"]];
        let keys = sets.into_iter().filter_map(Value::as_object).flat_map(|set| set.keys()).filter(|key| *key != ".");
        owned.extend(keys.map(|key| format!("{} {} {key}", entry["manager"], entry["operation"])));
    }
    owned.sort();
    owned
}

/// All but the names that each server makes up, and the wording of a refusal.
fn essence(answer: &Value) -> Value {
    let metadata = &answer["metadata"];
    match &answer["items"] {
        _ if answer["status"] == "Failure" => {
            let is_named = answer["code"] == 404 || answer["reason"] == "AlreadyExists";
            let about = is_named.then(|| [&answer["details"]["kind"], &answer["details"]["name"]]);
            json!([answer["code"], answer["reason"], about])
        }
        Value::Array(items) => {
            json!([Vec::from_iter(items.iter().map(|it| &it["metadata"]["name"])), metadata["continue"].is_string()])
        }
        _ => json!({
            "metadata": [metadata["name"], metadata["labels"], metadata["finalizers"], metadata["generation"]],
            "isDeleting": metadata["deletionTimestamp"].is_string(),
            "content": [answer["data"], answer["spec"], answer["status"]],
            "ownership": ownership(answer),
        }),
    }
}

impl Script {
    fn request(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Request<Vec<u8>> {
        let group = if path.starts_with("federatedobjects") { "apis/fleetsync.dev" } else { "api" };
        let request =
            Request::builder().method(method).uri(format!("/{group}/v1/namespaces/{}/{path}", self.namespace));
        let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
        request.header(header::CONTENT_TYPE, content_type).body(body).unwrap()
    }

    async fn send(&mut self, method: &str, path: &str, content_type: &str, body: Value) -> Value {
        let request = self.request(method, path, content_type, &body);
        let answer: Value = match &mut self.server {
            Either::Real(client) => {
                let response = client.send(request.map(Into::into)).await.unwrap();
                serde_json::from_slice(&response.into_body().collect_bytes().await.unwrap()).unwrap()
            }
            Either::Simulated(server) => {
                let (head, body) = request.into_parts();
                match server.handle(&Call::new(&head, &body), Timestamp::now()) {
                    Ok(Reply::Text(text)) => serde_json::from_str(&text).unwrap(),
                    Ok(Reply::Watch(_)) => panic!("{path} is a watch"),
                    Err(refusal) => refusal.0,
                }
            }
        };
        // What the answer to a delete holds depends on the kind.
        let shown =
            if method == "DELETE" && answer["status"] != "Failure" { json!("deleted") } else { essence(&answer) };
        self.answers.push(format!("{} {method} {shown}", self.answers.len()));
        answer
    }

    async fn get(&mut self, path: &str) -> Value {
        self.send("GET", path, JSON, Value::Null).await
    }

    async fn watch(&mut self, path: &str, events: usize) {
        let request = self.request("GET", path, JSON, &Value::Null);
        let lines: Vec<String> = match &mut self.server {
            Either::Real(client) => {
                client.request_stream(request).await.unwrap().lines().map(Result::unwrap).take(events).collect().await
            }
            Either::Simulated(server) => {
                let Ok(Reply::Watch(mut lines)) =
                    server.handle(&Call::new(&request.into_parts().0, &[]), Timestamp::now())
                else {
                    panic!("{path}")
                };
                stream::iter(std::iter::from_fn(|| lines.try_recv().ok())).collect().await
            }
        };
        let events = lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
        self.answers.extend(events.map(|event| format!("{} {}", event["type"], essence(&event["object"]))));
    }

    async fn config_maps(&mut self) {
        let apply = "configmaps/x?fieldManager=one&force=true";
        let x = |metadata: Value, data: Value| {
            with(
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x", "labels": {"app": "a"}}, "data": data}),
                json!({"metadata": metadata}),
            )
        };
        let start = self.get("configmaps?labelSelector=app").await["metadata"]["resourceVersion"].take();
        self.get("configmaps/x").await;
        self.send("PATCH", apply, APPLY, x(json!({"uid": "other"}), json!({"a": "1"}))).await;
        self.send("PATCH", &format!("{apply}&dryRun=All"), APPLY, x(json!({}), json!({"a": "0"}))).await;
        let first = self
            .send("PATCH", apply, APPLY, x(json!({"resourceVersion": "1"}), json!({"a": "1", "b": "1", "c": "1"})))
            .await;
        self.send("PATCH", apply, APPLY, x(json!({"resourceVersion": "1"}), json!({"a": "2"}))).await;
        self.send("PATCH", apply, APPLY, x(json!({"uid": "other"}), json!({"a": "2"}))).await;
        self.send("POST", "configmaps?fieldManager=two", JSON, x(json!({}), json!({}))).await;
        self.send(
            "PATCH",
            "configmaps/x?fieldManager=two",
            MERGE,
            json!({"data": {"a": "rival", "b": "1", "d": "rival"}}),
        )
        .await;
        self.send("PATCH", apply, APPLY, x(json!({}), json!({"a": "3", "b": "1"}))).await;
        // It changes nothing, so no watch sees it.
        let mut current = self.send("PATCH", apply, APPLY, x(json!({}), json!({"a": "3", "b": "1"}))).await;
        self.send("PUT", "configmaps/x?fieldManager=two", JSON, first.clone()).await;
        current["data"].as_object_mut().unwrap().remove("b");
        self.send("PUT", "configmaps/x?fieldManager=two", JSON, current).await;
        self.send("PATCH", "configmaps/x", PATCH, json!([{"op": "test", "path": "/data/a", "value": "no"}])).await;
        for name in ["y", "z"] {
            self.send(
                "POST",
                "configmaps?fieldManager=two",
                JSON,
                x(json!({"name": name, "labels": {"app": name}}), json!({"a": "1"})),
            )
            .await;
        }
        let page = self.get("configmaps?labelSelector=app&limit=2").await;
        self.send("DELETE", "configmaps/z", JSON, json!({})).await;
        self.get(&format!(
            "configmaps?labelSelector=app&limit=2&continue={}",
            page["metadata"]["continue"].as_str().unwrap()
        ))
        .await;
        for selector in
            ["labelSelector=app%20in%20(a,q),!tier", "labelSelector=app,app!=a", "fieldSelector=metadata.name=y"]
        {
            self.get(&format!("configmaps?{selector}")).await;
        }
        self.send("PATCH", "configmaps/y?fieldManager=two", MERGE, json!({"metadata": {"labels": null}})).await;
        for preconditions in [
            json!({"uid": "other"}),
            json!({"resourceVersion": first["metadata"]["resourceVersion"]}),
            json!({"uid": uid(&first)}),
        ] {
            self.send("DELETE", "configmaps/x", JSON, json!({"preconditions": preconditions})).await;
        }
        self.watch(&format!("configmaps?labelSelector=app&watch=true&resourceVersion={}", start.as_str().unwrap()), 9)
            .await;
    }

    /// A real server's cache of a custom kind begins after its CRD was made.
    async fn compaction(&mut self) {
        if let Either::Simulated(server) = &mut self.server {
            server.compact();
        }
        self.watch("federatedobjects?watch=true&resourceVersion=1", 1).await;
        assert!(self.answers.last().unwrap().contains("410"), "{:?}", self.answers.last());
    }

    async fn custom_resources(&mut self) {
        let (path, status) = ("federatedobjects/x", |generation: i64| json!({"observedGeneration": generation}));
        let object = json!({"apiVersion": "fleetsync.dev/v1", "kind": "FederatedObject", "metadata": {"name": "x"}, "spec": {"placement": {"clusters": []}, "manifests": []}, "status": status(7)});
        let created = self.send("POST", "federatedobjects", JSON, object).await;
        self.send("PATCH", path, MERGE, json!({"metadata": {"finalizers": ["example.com/a"]}, "status": status(8)}))
            .await;
        self.send("PUT", "federatedobjects/x/status", JSON, with(created, json!({"status": status(9)}))).await;
        self.send("PATCH", "federatedobjects/x/status", MERGE, json!({"spec": {"suspend": true}, "status": status(1)}))
            .await;
        self.send("PATCH", path, MERGE, json!({"spec": {"suspend": true}})).await;
        for _ in 0..2 {
            self.send("DELETE", path, JSON, json!({})).await;
            self.get(path).await;
        }
        self.send("PATCH", path, MERGE, json!({"metadata": {"finalizers": ["example.com/a", "example.com/b"]}})).await;
        self.send("PATCH", path, MERGE, json!({"metadata": {"finalizers": []}})).await;
        self.get(path).await;
        self.namespace += "-absent";
        self.send("POST", "configmaps", JSON, json!({"metadata": {"name": "x"}})).await;
    }
}

#[test]
fn one_script_gets_the_same_answers_from_both() {
    run(async {
        let stage = Stage::own_hub().await;
        let mut simulated = ApiServer::new("hub");
        let (head, body) =
            Request::post("/api/v1/namespaces").body(stage.hub().namespace().to_string()).unwrap().into_parts();
        assert!(simulated.handle(&Call::new(&head, body.as_bytes()), Timestamp::now()).is_ok());
        let mut answers = Vec::new();
        for server in [Either::Real(stage.hub().cluster.client.clone()), Either::Simulated(simulated.into())] {
            let mut script = Script { server, namespace: stage.namespace.clone(), answers: Vec::new() };
            script.config_maps().await;
            script.compaction().await;
            script.custom_resources().await;
            answers.push(script.answers);
        }
        let differing: Vec<_> =
            answers[0].iter().zip(&answers[1]).filter(|(real, simulated)| real != simulated).collect();
        assert!(differing.is_empty() && answers[0].len() == answers[1].len(), "real, then simulated: {differing:#?}");
    });
}
