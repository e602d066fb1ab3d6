//! The operator's pods. Each runs the real operator, and starts it again when it ends.

use std::{future::poll_fn, pin::pin, sync::Arc, time::Duration};

use fleetsync_actors::{
    charts::HelmPool,
    platform::{self, Simulated},
};
use fleetsync_model::config::Config;
use tokio::{task::LocalSet, time::sleep};

use crate::{
    checker::HUB_ID,
    helm::SimulatedHelm,
    network::Network,
    process::{Process, Processes},
};

const RESTART_DELAY: Duration = Duration::from_secs(1);

pub async fn run_pod(network: Network, processes: Processes, shard: &'static str) {
    let installation = network.world.lock().installation;
    let (kubefed, tenancy) = (installation.serves_kubefed, installation.enforces_tenancy);
    let settings = format!(
        "hub = {{id = '{HUB_ID}', shard = '{shard}'}}\nkubefed.enabled = {kubefed}\ntenancy.enforce = {tenancy}"
    );
    loop {
        let process = Arc::new(Process::new(processes.lock().len(), shard));
        processes.lock().push(process.clone());
        let outcome = match Config::parse(&settings) {
            Ok(config) => run_process(&network, &process, config).await,
            Err(error) => Err(error.to_string()),
        };
        process.kill();
        if let Err(error) = outcome {
            network.world.lock().checker.violation(format_args!("the operator has failed: {error}"));
        }
        sleep(RESTART_DELAY).await;
    }
}

async fn run_process(network: &Network, process: &Arc<Process>, config: Config) -> Result<(), String> {
    let (own, trace) = (process.clone(), network.world.lock().trace.clone());
    let wall_clock = Box::new(move || trace.wall() + *own.clock_error.lock());
    let machine = Arc::new(Simulated { wall_clock, dialer: network.dialer(process.clone()) });
    let (tasks, hub) = (LocalSet::new(), kube::Config::new(http::Uri::from_static("https://hub")));
    let span = tracing::error_span!("operator", process = process.number);
    let helm = HelmPool::new(SimulatedHelm, &config.charts);
    let operator = fleetsync_actors::run(config, hub, helm, Arc::default(), process.terminated.notified());
    let (mut operator, mut resumed) = (pin!(tasks.run_until(operator)), Box::pin(process.until_running()));
    let polled = poll_fn(|context| {
        std::task::ready!(resumed.as_mut().poll(context));
        resumed.set(process.until_running());
        platform::simulate(machine.clone());
        span.in_scope(|| operator.as_mut().poll(context))
    });
    tokio::select! {
        biased;
        () = process.killed.notified() => Ok(()),
        outcome = polled => outcome.map_err(|error| error.to_string()),
    }
}
