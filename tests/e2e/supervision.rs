//! Actors that panic or block. The operator runs inside the test process, and the fault comes
//! from a tracing subscriber that this file installs, so the product needs no switch for it.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, LazyLock, Mutex, Once},
};

use fleetsync_actors::Observer;
use fleetsync_model::config::Config;
use tokio::sync::oneshot;
use tracing::{Event, Subscriber, field::Field, span};
use tracing_subscriber::{
    filter::Targets,
    layer::{Context, Layer},
    prelude::*,
    registry::LookupSpan,
};

use crate::support::*;

#[derive(Clone, Copy)]
enum Fault {
    PanicOnce,
    PanicAlways,
    BlockOnce,
}

/// By the name of the object or the cluster.
static FAULTS: LazyLock<Mutex<HashMap<String, Fault>>> = LazyLock::new(Mutex::default);

struct ActorName(String);
struct Saboteur;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Saboteur {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let span = context.span(id).unwrap();
        attributes.record(&mut |_: &Field, value: &dyn fmt::Debug| {
            span.extensions_mut().insert(ActorName(format!("{value:?}")))
        });
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let actor =
            context.event_span(event).and_then(|span| span.extensions().get::<ActorName>().map(|name| name.0.clone()));
        let Some(actor) = actor.filter(|_| event.metadata().target().ends_with("mailbox")) else { return };
        let mut faults = FAULTS.lock().unwrap();
        let fault = match faults.get(&actor) {
            Some(Fault::PanicAlways) => Some(Fault::PanicAlways),
            _ => faults.remove(&actor),
        };
        drop(faults);
        match fault {
            Some(Fault::PanicOnce | Fault::PanicAlways) => panic!("a fault planted in {actor}"),
            Some(Fault::BlockOnce) => loop {
                std::thread::park();
            },
            None => {}
        }
    }
}

fn plant(actor: &str, fault: Fault) {
    FAULTS.lock().unwrap().insert(actor.into(), fault);
}

fn cure(actor: &str) {
    FAULTS.lock().unwrap().remove(actor);
}

struct InProcess {
    observer: Arc<Observer>,
    /// The thread of the Supervisor and of the hub's connections.
    main_thread: actix::ArbiterHandle,
    _stop: oneshot::Sender<()>,
}

impl InProcess {
    async fn start(stage: &Stage, settings: &str) -> Self {
        static SUBSCRIBER: Once = Once::new();
        SUBSCRIBER.call_once(|| {
            tracing_subscriber::registry()
                .with(Saboteur)
                .with(Targets::new().with_target("fleetsync", tracing::Level::TRACE))
                .init()
        });
        let config = Config::parse(&Operator::settings(settings).to_string()).unwrap();
        let kubeconfig = serde_json::from_value(stage.hub().cluster.kubeconfig()).unwrap();
        let mut hub = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        hub.proxy_url = None;
        let (observer, (_stop, stopped)) = (Arc::new(Observer::default()), oneshot::channel());
        let (shared, (tell, main_thread)) = (observer.clone(), oneshot::channel());
        std::thread::spawn(move || {
            actix::System::new().block_on(async {
                tell.send(actix::Arbiter::current()).unwrap();
                let helm = fleetsync::HelmProgram::pool(&config.charts);
                fleetsync_actors::run(config, hub, helm, shared, async { drop(stopped.await) }).await.unwrap()
            })
        });
        Self { observer, main_thread: main_thread.await.unwrap(), _stop }
    }

    /// Gives its address.
    async fn serve_page(&self) -> String {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, fleetsync::ui::routes(self.observer.clone(), address)).into_future());
        format!("http://{address}")
    }

    fn metric(&self, prefix: &str) -> f64 {
        sum(&self.observer.metrics.encode(Default::default()).unwrap(), |series| {
            series.starts_with(&format!("fleetsync_{prefix}"))
        })
    }
}

const BUDGET_OF_TWO: &str = "supervisor = {restart_budget = 2, min_backoff = '10ms', parked_retry = '3s'}";

async fn edit_arrives(stage: &Stage, object: &Value, cluster: &str, value: &str) {
    let manifest = config_map(object["metadata"]["name"].as_str().unwrap(), value);
    stage.edit(object, json!({"manifests": [manifest]})).await;
    stage.on(cluster).until_holds(&manifest).await;
}

#[test]
fn an_object_actor_that_panics_is_rebuilt_alone_and_parked_if_it_goes_on() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let operator = InProcess::start(&stage, BUDGET_OF_TWO).await;
        let victim = stage.federate("victim", spec(&["a"], [config_map("victim", "1")])).await;
        let sibling = stage.federate("sibling", spec(&["a"], [config_map("sibling", "1")])).await;
        stage.until_ready(&victim).await;
        let actor = format!("FederatedObject/{}/victim", stage.namespace);

        let browser = Browser::open(&operator.serve_page().await).await;
        browser.type_into("#actor", "/victim").await;
        browser.until_count("#actors tbody tr", 2).await;
        let restarts = "#actors tbody tr:nth-child(2) td:nth-child(7)";
        browser.until_text(restarts, "0").await;

        plant(&actor, Fault::PanicOnce);
        edit_arrives(&stage, &victim, "a", "2").await;
        browser.until_text(restarts, "1").await;
        stage.until_ready(&victim).await;
        assert_eq!(
            (operator.metric(r#"actor_restarts_total{actor="object""#), operator.metric("actor_restarts_total")),
            (1.0, 1.0)
        );

        let copy = stage.on("a").get(&config_map("victim", "")).await;
        plant(&actor, Fault::PanicAlways);
        stage.edit(&victim, json!({"manifests": [config_map("victim", "3")]})).await;
        let parked = stage.until_verdict(&victim, "False/ActorParked").await;
        assert_eq!(
            (verdict(&parked, "Stalled"), names(&parked["status"]["inventory"])),
            ("True/ActorParked".into(), vec!["victim"])
        );
        until("the gauge", async || operator.metric(r#"actors_parked{actor="object""#), |&parked| parked == 1.0).await;
        edit_arrives(&stage, &sibling, "a", "2").await;
        assert_eq!(stage.on("a").get(&copy).await, copy);
        browser.type_into("#actor", "parked").await;
        browser.until_text("#summary", "1 ActorParked").await;
        browser.until_text("#summary", "1 actor parked or restarting").await;
        browser.until_text("#actors tbody tr:nth-child(2)", "a fault planted").await;

        cure(&actor);
        stage.until_ready(&victim).await;
        browser.until_text("#summary", "The fleet is healthy.").await;
        assert_eq!(stage.on("a").get(&copy).await["data"]["key"], "3");
        assert_eq!((operator.metric("actors_parked"), operator.metric(r#"actors{actor="object""#)), (0.0, 2.0));
    });
}

#[test]
fn a_cluster_actor_that_panics_is_rebuilt_alone_and_parked_if_it_goes_on() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        stage.register("victim", &stage.on("b").cluster.kubeconfig()).await;
        let operator = InProcess::start(&stage, BUDGET_OF_TWO).await;
        let object = stage.federate("web", spec(&["a", "victim"], [config_map("web", "1")])).await;
        stage.until_ready(&object).await;
        let before = stage.on("b").get(&config_map("web", "")).await;

        plant("victim", Fault::PanicOnce);
        edit_arrives(&stage, &object, "b", "2").await;
        assert_eq!(
            (
                operator.metric(r#"actor_restarts_total{actor="cluster",cluster="victim""#),
                operator.metric("actor_restarts_total")
            ),
            (1.0, 1.0)
        );

        plant("victim", Fault::PanicAlways);
        stage.until_verdict(&stage.member("victim"), "False/ActorParked").await;
        edit_arrives(&stage, &object, "a", "3").await;
        assert_contains(entry(&stage.until_verdict(&object, "Unknown/Unreachable").await, "victim"), "ActorParked");

        cure("victim");
        stage.until_verdict(&stage.member("victim"), "True/Connected").await;
        assert_eq!(uid(&stage.on("b").until_holds(&config_map("web", "3")).await), uid(&before));
        stage.until_ready(&object).await;
    });
}

#[test]
fn an_actor_that_blocks_the_only_thread_is_replaced_and_blamed_alone() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let operator = InProcess::start(&stage, "supervisor = {arbiters = 1, stuck_after = '4s'}").await;
        let victim = stage.federate("victim", spec(&["a"], [config_map("victim", "1")])).await;
        let sibling = stage.federate("sibling", spec(&["a"], [config_map("sibling", "1")])).await;
        stage.until_ready(&victim).await;

        plant(&format!("FederatedObject/{}/victim", stage.namespace), Fault::BlockOnce);
        edit_arrives(&stage, &victim, "a", "2").await;
        edit_arrives(&stage, &sibling, "a", "2").await;
        assert_eq!((operator.metric("actor_restarts_total"), operator.metric("actors{")), (1.0, 4.0));
    });
}

#[test]
fn the_lease_is_renewed_while_the_supervisors_thread_is_blocked() {
    run(async {
        let stage = Stage::own_hub().await;
        let operator = InProcess::start(&stage, "leader_election = {enabled = true, lease_duration = '15s'}").await;
        until("a leader", async || operator.metric("leader"), |&leader| leader == 1.0).await;
        let ((entered, is_blocked), (_release, released)) = (oneshot::channel(), std::sync::mpsc::channel::<()>());
        operator.main_thread.spawn_fn(move || {
            entered.send(()).unwrap();
            released.recv().unwrap_err();
        });
        is_blocked.await.unwrap();

        let metadata = json!({"metadata": {"namespace": "fleetsync-system"}});
        let lease = resource("coordination.k8s.io/v1", "Lease", "fleetsync", metadata);
        let mut last = stage.hub().get(&lease).await;
        for _ in 0..2 {
            last = stage.hub().until(&lease, |live| live["spec"]["renewTime"] != last["spec"]["renewTime"]).await;
        }
    });
}
