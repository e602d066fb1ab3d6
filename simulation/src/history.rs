//! What happens in one run. Every step makes sense in any state, so a history stays valid when steps are taken out.

use std::time::Duration;

use fastrand::Rng;
use strum::{IntoStaticStr, VariantNames};

pub const HUB: &str = "hub";
pub const MEMBERS: [&str; 4] = ["m0", "m1", "m2", "m3"];
/// The resources that several objects may want. The last is a Secret, and the others are ConfigMaps.
pub const SHARED: [&str; 4] = ["r0", "r1", "r2", "r3"];
/// An image that starts with this never becomes available.
pub const BROKEN: &str = "broken";
/// The one Deployment that has pods.
pub const SPREADING: &str = "spreading";
const STEPS: usize = 24;
/// In milliseconds. Most steps follow closely, or land near the end of `brake.settle` or `brake.grace`.
const WAITS: [u64; 11] = [0, 0, 0, 10, 50, 500, 1000, 2010, 3000, 11_000, 30_000];
const WAITS_IN_A_RACE: [u64; 4] = [10, 50, 500, 1000];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Object {
    /// These three list shared resources.
    First,
    Second,
    ClusterWide,
    /// It selects the shared ConfigMaps that are on the hub.
    Selecting,
    /// A Deployment under a rollout that rolls back.
    Rolling,
    /// A Deployment that is divided over two picked members, with failover.
    Picking,
    /// A Deployment that is divided by capacity, with failover.
    Spreading,
    /// A chart with hooks and a generated password.
    Chart,
    /// A `FederatedConfigMap`.
    KubeFed,
}

pub const LISTING: [Object; 3] = [Object::First, Object::Second, Object::ClusterWide];
pub const NATIVE: [Object; 8] = [
    Object::First,
    Object::Second,
    Object::ClusterWide,
    Object::Selecting,
    Object::Rolling,
    Object::Picking,
    Object::Spreading,
    Object::Chart,
];
pub const DIVIDED: [Object; 2] = [Object::Picking, Object::Spreading];

#[derive(Clone, Copy, Debug)]
pub enum Placement {
    All,
    Tier(&'static str),
    /// One bit for each member.
    Named(u8),
}

#[derive(Clone, Copy, Debug)]
pub enum Edit {
    Create(Object),
    Delete(Object),
    Place(Object, Placement),
    /// Adds the resource to the manifests, or drops it.
    Toggle(Object, &'static str),
    /// Creates the ConfigMap on the hub, or deletes it.
    ToggleSource(&'static str),
    /// Gives the resource new content, wherever the hub has it.
    Change(&'static str),
    Release {
        object: Object,
        is_broken: bool,
    },
    Rebalance(Object),
    /// Gives the member's node so many CPUs. The pods that are on it stay.
    Resize(&'static str, u8),
    Suspend(Object),
    SuspendOn(Object, &'static str),
    DependOnFirst(Object),
    Keep(Object, &'static str),
    Orphan(Object),
    MoveToOtherShard(Object),
    ApproveHolds,
    /// Confines the rollout to every other minute, or lifts that.
    ToggleWindow,
    /// Freezes all rollouts on the member, or lifts that.
    ToggleFreeze(&'static str),
    BeginRestore,
    FinishRestore,
    Relabel(&'static str, &'static str),
    SuspendMember(&'static str),
    ToggleTenant(&'static str),
    Join(&'static str),
    Leave {
        member: &'static str,
        deletes_copies: bool,
    },
}

/// What becomes of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
pub enum WriteFault {
    CrashBefore,
    CrashAfter,
    LostReply,
    /// It lands this many seconds after it was sent, whatever has become of its sender.
    LandsLate(u64),
    Conflict,
    TooManyRequests,
    ErrorBefore,
    ErrorAfter,
    /// Somebody else's resource takes the copy's place just before it arrives.
    Usurped,
}

#[derive(Clone, Copy, Debug, IntoStaticStr, VariantNames)]
pub enum Fault {
    /// It strikes the write to this server that follows `skip` others.
    Write {
        server: &'static str,
        skip: u8,
        fault: WriteFault,
    },
    /// The open watches of this plural deliver nothing more, and stay open.
    DeafWatch(&'static str, &'static str),
    LateWatch(&'static str, &'static str, u64),
    Compact(&'static str),
    /// Lists and watches of this plural fail for so many seconds.
    Unreadable(&'static str, &'static str, u64),
    /// Each request takes two seconds, for so many seconds.
    Slow(&'static str, u64),
    Partition(&'static str, u64),
    Crash,
    Terminate,
    PauseLeader(u64),
    DeleteLease,
    /// The leader's wall clock moves by so many seconds.
    ClockJump(i64),
    BackUpHub,
    RestoreHub,
    Drift(&'static str, &'static str),
    DeleteCopy(&'static str, &'static str),
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Edit(Edit),
    Fault(Fault),
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub action: Action,
    pub then_wait: Duration,
}

/// How the operator is installed. All its other settings are the defaults.
#[derive(Clone, Copy, Debug, Default)]
pub struct Installation {
    pub has_standby: bool,
    pub has_second_shard: bool,
    pub serves_kubefed: bool,
    pub enforces_tenancy: bool,
}

#[derive(Clone, Debug)]
pub struct History {
    /// For the delays of the network, and the operator's own random numbers.
    pub seed: u64,
    pub installation: Installation,
    pub steps: Vec<Step>,
}

fn one<T: Copy>(rng: &mut Rng, of: &[T]) -> T {
    of[rng.usize(..of.len())]
}

fn edit(rng: &mut Rng) -> Edit {
    let (listing, native) = (one(rng, &LISTING), one(rng, &NATIVE));
    let any = if rng.u8(..7) == 0 { Object::KubeFed } else { native };
    let (member, resource, tier) = (one(rng, &MEMBERS), one(rng, &SHARED), one(rng, &["a", "b"]));
    match rng.u8(..60) {
        0..3 => Edit::Create(any),
        3..6 => Edit::Delete(any),
        6..7 => Edit::Place(any, Placement::All),
        7..10 => Edit::Place(any, Placement::Tier(tier)),
        10..12 => Edit::Place(any, Placement::Named(rng.u8(..16))),
        12..21 => Edit::Toggle(listing, resource),
        21..24 => Edit::ToggleSource(one(rng, &SHARED[..3])),
        24..26 => Edit::Change(resource),
        26..29 | 44..46 => Edit::Release {
            object: one(
                rng,
                &[Object::Rolling, Object::Picking, Object::Spreading, Object::KubeFed, Object::Chart, Object::Chart],
            ),
            is_broken: rng.u8(..3) == 0,
        },
        29 => Edit::Suspend(native),
        30 => Edit::SuspendOn(native, member),
        31 => Edit::DependOnFirst(one(rng, &[Object::Second, Object::Selecting])),
        32 => Edit::Orphan(listing),
        33 => Edit::MoveToOtherShard(native),
        34 => Edit::ApproveHolds,
        35..38 => Edit::Relabel(member, tier),
        38 => Edit::SuspendMember(member),
        39 => Edit::ToggleTenant(member),
        40 => Edit::Join(member),
        41..44 => Edit::Keep(listing, resource),
        46..49 => Edit::Rebalance(one(rng, &DIVIDED)),
        49..52 => Edit::Resize(member, one(rng, &[0, 1, 2, 8])),
        52..55 => Edit::Place(one(rng, &DIVIDED), Placement::Named(rng.u8(..16))),
        55..57 => Edit::ToggleWindow,
        57..59 => Edit::ToggleFreeze(member),
        _ => Edit::Leave { member, deletes_copies: rng.bool() },
    }
}

/// Takes `edit` back, or gives another object the resource that it has dropped.
fn second_thought(rng: &mut Rng, edit: Edit) -> Edit {
    match edit {
        Edit::Delete(object) => Edit::Create(object),
        Edit::Place(object, _) => Edit::Place(object, Placement::All),
        Edit::Toggle(_, resource) if rng.bool() => Edit::Toggle(one(rng, &LISTING), resource),
        Edit::Relabel(member, tier) => Edit::Relabel(member, if tier == "a" { "b" } else { "a" }),
        Edit::Leave { member, .. } => Edit::Join(member),
        toggle => toggle,
    }
}

fn fault(rng: &mut Rng) -> Fault {
    use WriteFault::*;
    let (member, seconds) = (one(rng, &MEMBERS), one(rng, &[1, 3, 8, 14, 25, 70]));
    let server = one(rng, &[HUB, member]);
    let plural = match server {
        HUB => one(
            rng,
            &["memberclusters", "federatedobjects", "clusterfederatedobjects", "configmaps", "federatedconfigmaps"],
        ),
        _ => one(rng, &["configmaps", "deployments", "jobs", "nodes", "pods"]),
    };
    let write_faults =
        [CrashBefore, CrashAfter, LostReply, LandsLate(seconds), Conflict, TooManyRequests, ErrorBefore, ErrorAfter];
    match rng.u8(..32) {
        0..9 => Fault::Write { server, skip: rng.u8(..4), fault: one(rng, &write_faults) },
        9 => Fault::Write { server: member, skip: rng.u8(..4), fault: Usurped },
        10..14 => Fault::DeafWatch(server, plural),
        14..16 => Fault::LateWatch(server, plural, seconds),
        16 => Fault::Compact(server),
        17..19 => Fault::Unreadable(server, plural, seconds),
        19..21 => Fault::Slow(server, seconds),
        21..23 => Fault::Partition(server, seconds * 2),
        23 => Fault::Crash,
        24 => Fault::Terminate,
        25 => Fault::PauseLeader(seconds),
        26 => Fault::DeleteLease,
        27 => Fault::ClockJump(one(rng, &[-120, -5, 5, 120])),
        28 => Fault::BackUpHub,
        29 => Fault::RestoreHub,
        30 => Fault::Drift(member, one(rng, &SHARED)),
        _ => Fault::DeleteCopy(member, one(rng, &SHARED)),
    }
}

impl Step {
    fn new(rng: &mut Rng, action: Action, waits: &[u64]) -> Self {
        Self { action, then_wait: Duration::from_millis(one(rng, waits)) }
    }
}

impl History {
    pub fn generate(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let [has_standby, has_second_shard, serves_kubefed, enforces_tenancy] =
            [2, 4, 4, 4].map(|odds| rng.u8(..odds) == 0);
        let mut steps = Vec::new();
        while steps.len() < STEPS {
            let (edit, fault) = (edit(rng), Action::Fault(fault(rng)));
            match rng.u8(..64) {
                0..30 => steps.push(Step::new(rng, Action::Edit(edit), &WAITS)),
                30..49 => steps.push(Step::new(rng, fault, &WAITS)),
                // Long enough for a failover.
                49 => {
                    let outage = Action::Fault(Fault::Partition(one(rng, &MEMBERS), 140));
                    steps.push(Step { action: outage, then_wait: Duration::from_secs(60) });
                }
                50 => {
                    let [begin, finish] = [Edit::BeginRestore, Edit::FinishRestore].map(Action::Edit);
                    let restore = [begin, Action::Edit(edit), fault, Action::Fault(Fault::RestoreHub), finish];
                    steps.extend(restore.map(|action| Step::new(rng, action, &WAITS)));
                }
                51 | 52 => {
                    let closing = one(rng, &[Edit::ToggleWindow, Edit::ToggleFreeze(MEMBERS[1])]);
                    let release = Edit::Release { object: Object::Rolling, is_broken: rng.u8(..3) == 0 };
                    steps.extend([closing, release].map(|edit| Step::new(rng, Action::Edit(edit), &WAITS)));
                }
                53 => {
                    let crowding = [Edit::Resize(MEMBERS[0], 0), Edit::Place(Object::Spreading, Placement::Named(1))];
                    steps.extend(crowding.map(|edit| Step::new(rng, Action::Edit(edit), &WAITS)));
                }
                // A wrong delete takes a race like this one, which chance alone seldom brings about.
                _ => {
                    let regret = Action::Edit(second_thought(rng, edit));
                    steps.extend([Action::Edit(edit), fault].map(|action| Step::new(rng, action, &WAITS_IN_A_RACE)));
                    steps.push(Step::new(rng, regret, &WAITS));
                }
            }
        }
        Self {
            seed,
            installation: Installation { has_standby, has_second_shard, serves_kubefed, enforces_tenancy },
            steps,
        }
    }
}
