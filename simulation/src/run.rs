//! One history, from the installation to the checks at rest.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use tokio::{
    task::{LocalSet, spawn_local},
    time::{Instant, sleep},
};

use crate::{
    checker::{Counts, reveals_secret},
    controllers,
    faults::Faults,
    history::{Action, Edit, Fault, HUB, History, MEMBERS, NATIVE, Object, SHARED},
    network::Network,
    pod::run_pod,
    process::Processes,
    user::{self, SECOND_SHARD, User},
    world::{SharedWorld, Trace, World},
};

/// Long enough for a deaf watch to be noticed, and for the slowest retry.
const RECOVERY: Duration = Duration::from_secs(80);
const PATIENCE: Duration = Duration::from_secs(400);
const LOOK_EVERY: Duration = Duration::from_secs(6);

pub struct Outcome {
    /// Every request, fault and log line, with its time.
    pub trace: String,
    /// How often each fault and each kind of removal occurred.
    pub counts: Counts,
    /// It starts with the guarantee that was broken.
    pub violation: Option<String>,
}

impl io::Write for Trace {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.note(String::from_utf8_lossy(line).trim());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn run(history: &History) -> io::Result<Outcome> {
    fastrand::seed(history.seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    let _runtime = runtime.enter();
    let trace = Trace::new();
    let log = trace.clone();
    let _log = tracing::subscriber::set_default(
        tracing_subscriber::fmt()
            .without_time()
            .with_target(false)
            .with_ansi(false)
            .with_writer(move || log.clone())
            .finish(),
    );
    let world = SharedWorld::new(World::new(history.installation, trace.clone()).into());
    let ending = catch_unwind(AssertUnwindSafe(|| LocalSet::new().block_on(&runtime, play(history, world.clone()))))
        .unwrap_or_else(|_| Err("the simulation has panicked".into()));

    let (trace, checker) = (trace.take(), &mut world.lock().checker);
    ending.err().into_iter().for_each(|what| checker.violation(what));
    if reveals_secret(&trace) {
        checker.violation("secret values: the log shows one");
    }
    if let Some(line) = trace.lines().find(|line| line.contains("the actor failed")) {
        checker.violation(format_args!("supervision: {line}"));
    }
    Ok(Outcome { trace, counts: std::mem::take(&mut checker.counts), violation: checker.first_violation.take() })
}

struct Play {
    world: SharedWorld,
    user: User,
    faults: Faults,
}

async fn play(history: &History, world: SharedWorld) -> Result<(), String> {
    let (network, processes, mut user) = (Network::new(world.clone()), Processes::default(), User::default());
    user.install(&mut world.lock());
    spawn_local(controllers::run(world.clone()));
    let installation = history.installation;
    for shard in
        [Some(""), installation.has_standby.then_some(""), installation.has_second_shard.then_some(SECOND_SHARD)]
            .into_iter()
            .flatten()
    {
        spawn_local(run_pod(network.clone(), processes.clone(), shard));
    }
    sleep(Duration::from_secs(15)).await;
    let backup = world.lock().on(HUB).backup();
    let mut play = Play { world, user, faults: Faults { network, processes, backup } };
    for step in &history.steps {
        play.act(step.action);
        sleep(step.then_wait).await;
    }
    play.recover().await?;
    play.stay_silent().await?;
    play.delete_everything().await?;
    play.edit_beside_a_dead_member_and_removals().await
}

impl Play {
    fn act(&mut self, action: Action) {
        self.world.lock().trace.note(format_args!("{action:?}"));
        match action {
            Action::Edit(edit) => self.user.edit(&mut self.world.lock(), edit),
            Action::Fault(fault) => self.faults.inject(fault),
        }
    }

    fn writes(&self) -> [usize; 2] {
        let checker = &self.world.lock().checker;
        [checker.hub_writes, checker.member_writes]
    }

    /// Waits until the fleet has converged, and nothing more is written.
    ///
    /// Meanwhile it does what is left to a user: it clears leftovers away, joins the members and approves what the brake holds.
    async fn converge(&mut self) -> Result<(), String> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let before = self.writes();
            sleep(LOOK_EVERY).await;
            let (is_quiet, world) = (self.writes() == before, &mut *self.world.lock());
            let leftovers = world.checker.leftovers(&world.servers);
            match world.checker.has_converged(&world.servers) {
                Ok(()) if is_quiet && leftovers.is_empty() => return Ok(()),
                outcome if Instant::now() > deadline => {
                    return outcome.and(Err("be silent: the writes never end".into()));
                }
                _ => {}
            }
            leftovers.iter().for_each(|(member, target)| world.delete(member, target));
            for edit in MEMBERS.map(Edit::Join).into_iter().chain([Edit::FinishRestore, Edit::ApproveHolds]) {
                self.user.edit(world, edit);
            }
            self.user.accept_dips(world);
        }
    }

    async fn recover(&mut self) -> Result<(), String> {
        self.world.lock().trace.note("the faults end");
        self.faults.network.heal();
        self.user.lift_holds(&mut self.world.lock());
        sleep(RECOVERY).await;
        self.converge().await
    }

    async fn stay_silent(&mut self) -> Result<(), String> {
        let before = self.writes();
        self.world.lock().trace.note("all has converged");
        sleep(RECOVERY).await;
        self.faults.processes.lock().iter().for_each(|process| process.terminate());
        sleep(Duration::from_secs(30)).await;
        (self.writes() == before)
            .then_some(())
            .ok_or_else(|| "be silent: an idle fleet, or a restart, has written".into())
    }

    /// One selected ConfigMap is edited each second. A second is deleted, and a third comes and goes.
    async fn edit_beside_a_dead_member_and_removals(&mut self) -> Result<(), String> {
        let [edited, deleted, flapping, _] = SHARED;
        for edit in [Edit::ToggleSource(edited), Edit::ToggleSource(deleted), Edit::Create(Object::Selecting)] {
            self.act(Action::Edit(edit));
        }
        self.converge().await?;
        self.act(Action::Fault(Fault::Partition(MEMBERS[0], 10)));
        let before = self.writes()[0];
        self.act(Action::Edit(Edit::Change(edited)));
        sleep(Duration::from_secs(1)).await;
        self.has_arrived(edited)?;
        // One ends `Ready`, and one may tell of the arrival.
        let cost = self.writes()[0] - before;
        if cost > 2 {
            return Err(format!("the hub's cost: one edit took {cost} writes"));
        }

        self.act(Action::Edit(Edit::ToggleSource(deleted)));
        for _ in 0..4 {
            self.act(Action::Edit(Edit::ToggleSource(flapping)));
            self.act(Action::Edit(Edit::Change(edited)));
            sleep(Duration::from_secs(1)).await;
            self.has_arrived(edited)?;
        }
        self.has_arrived(deleted)
    }

    /// Whether the living members have the resource as the hub has it.
    fn has_arrived(&self, name: &str) -> Result<(), String> {
        let data = |server| self.world.lock().on(server).get(&user::shared(name)).map(|it| it["data"].clone());
        let late = MEMBERS[1..].iter().find(|member| data(member) != data(HUB));
        late.map_or(Ok(()), |late| {
            Err(format!("isolation: {name} on {late} waits for a dead member, or for a removal"))
        })
    }

    async fn delete_everything(&mut self) -> Result<(), String> {
        NATIVE.into_iter().chain([Object::KubeFed]).for_each(|object| self.act(Action::Edit(Edit::Delete(object))));
        SHARED.iter().for_each(|name| self.world.lock().delete(HUB, &user::shared(name)));
        self.converge().await
    }
}
