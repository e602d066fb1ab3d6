//! The command line. Commands and flags are public API.

use std::{
    env,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{self, across, act::Activity, block_on, member};

/// Keeps Kubernetes resources in step across a fleet of clusters.
#[derive(Parser)]
#[command(name = "fleetsync", version, after_help = "To see it work on this machine, run `fleetsync sandbox`.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Building every command's flags would page in code that an operator never needs again.
// A doc comment on a struct of flags would then replace the summary below, so those have plain comments.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run the operator against a hub
    #[command(after_help = "Example:\n  fleetsync run --config fleetsync.toml --context hub")]
    Run(commands::run::Options),
    /// Connect a member that the hub cannot dial; `join --tunnel` installs this
    #[command(
        after_help = "Example:\n  fleetsync relay --hub wss://hub.example.com --member edge-1 --token-file token"
    )]
    Relay(commands::relay::Options),
    /// Print the CustomResourceDefinitions that a hub needs
    #[command(after_help = "Example:\n  fleetsync crds | kubectl apply --server-side -f -")]
    Crds,
    /// Start a hub, three members and the operator on this machine
    #[command(after_help = commands::sandbox::HELP)]
    Sandbox(commands::sandbox::Options),
    /// Make a cluster a member, with a service account of this hub's own
    #[command(
        after_help = "Examples:\n  fleetsync join eu-1 --context hub --member-context eu-1 --label env=prod\n  fleetsync join edge-1 --tunnel wss://hub.example.com --print > edge-1.yaml"
    )]
    Join(member::join::Options),
    /// Replace a member's credential or tunnel token, and then revoke the old one
    #[command(after_help = "Examples:\n  fleetsync rotate eu-1\n  fleetsync rotate --all")]
    Rotate(member::rotate::Options),
    /// Forget a member, even a dead one, and list what stays on it
    #[command(
        after_help = "Examples:\n  fleetsync leave eu-1\n  fleetsync leave eu-1 --delete-copies --member-context eu-1"
    )]
    Leave(member::leave::Options),
    /// Change a member's labels, after showing what it gains and loses
    #[command(after_help = "Example:\n  fleetsync label eu-1 env=prod canary-")]
    Label(member::placing::Label),
    /// Take every object off a member that does not tolerate it, after showing which
    #[command(after_help = "Examples:\n  fleetsync drain eu-1 --dry-run\n  fleetsync drain eu-1 --undo")]
    Drain(member::placing::Drain),
    /// Keep new objects off a member, and leave those that it has
    #[command(after_help = "Example:\n  fleetsync cordon eu-1")]
    Cordon(member::placing::Common),
    /// Undo `cordon`, after showing what the member gains
    #[command(after_help = "Example:\n  fleetsync uncordon eu-1 --dry-run")]
    Uncordon(member::placing::Common),
    /// Pick clusters and divide replicas afresh, after showing what moves
    #[command(
        after_help = "Examples:\n  fleetsync rebalance web -n shop --dry-run\n  fleetsync rebalance -A -l team=shop --at-once 2\n  fleetsync rebalance -A --all"
    )]
    Rebalance(commands::rebalance::Options),
    /// Show the members and the federated objects, or one object in full
    #[command(
        after_help = "Examples:\n  fleetsync status -A -l team=shop -o wide\n  fleetsync status web -n shop\n  fleetsync status cfo/base"
    )]
    Status(commands::status::Options),
    /// Explain how one object stands on one member, and what to do next
    #[command(after_help = "Example:\n  fleetsync why web -n shop --cluster eu-1")]
    Why(commands::why::Options),
    /// List resources on the members, as `kubectl get` does on one
    #[command(
        after_help = "Examples:\n  fleetsync get pods -n shop\n  fleetsync get deploy web -n shop --cluster-label env=prod -o wide"
    )]
    Get(across::get::Options),
    /// Print the logs of pods on the members
    #[command(
        after_help = "Examples:\n  fleetsync logs deploy/web -n shop -f\n  fleetsync logs -l app=web -n shop --cluster eu-1 --previous"
    )]
    Logs(across::logs::Options),
    /// List the Events on the members
    #[command(
        after_help = "Examples:\n  fleetsync events -n shop --types Warning\n  fleetsync events --for deploy/web -n shop --cluster eu-1"
    )]
    Events(across::events::Options),
    /// Print a kubeconfig that reaches a member through the hub's gateway
    #[command(
        after_help = "Example:\n  fleetsync kubeconfig eu-1 > eu-1.yaml && kubectl --kubeconfig eu-1.yaml get pods -A"
    )]
    Kubeconfig(commands::gateway::KubeconfigOptions),
    /// Print what each member would get, from files alone
    #[command(
        after_help = "Example:\n  kubectl get members -o yaml | fleetsync render -f - -f web.yaml --cluster eu-1"
    )]
    Render(commands::render::Options),
    /// Check files for mistakes, with no hub and no network
    #[command(
        after_help = "Exits with 0 if the files are valid, and otherwise with 1.\n\nExamples:\n  fleetsync validate -f web.yaml\n  fleetsync validate -R -f apps/ -f members/ -o json"
    )]
    Validate(commands::validate::Options),
    /// Show what applying some files would change on the members
    #[command(
        after_help = "Exits with 0 for no difference, 1 for some, and 2 if the change would fail or cannot be checked.\n\nExamples:\n  fleetsync diff -f web.yaml\n  fleetsync diff -R -f fleet/ -o markdown --tolerate-unreachable 2"
    )]
    Diff(commands::diff::Options),
    /// List copies that no object on the hub accounts for
    #[command(after_help = "Example:\n  fleetsync strays --cluster eu-1 -o yaml")]
    Strays(commands::strays::Options),
    /// Wait until objects are ready or gone, and show their progress
    #[command(
        after_help = "Exits with 1, naming the blocker, on a timeout or when an object is Stalled.\n\nExamples:\n  fleetsync wait web -n shop --timeout 10m\n  fleetsync wait -A -l team=shop --succeed-at approval,window -o json\n  fleetsync wait cfo/base --for delete"
    )]
    Wait(commands::wait::Options),
    /// Show the running operator's supervision tree, with its mailboxes and errors
    #[command(
        after_help = "It reads the leader's port 8081, so forward that first.\n\nExamples:\n  fleetsync actors --problems\n  fleetsync actors shop/ --kind object -o json"
    )]
    Actors(commands::actors::Options),
    /// Print federated objects for resources on the hub, a namespace or some files
    #[command(
        after_help = "Examples:\n  fleetsync federate web deploy/web svc/web -n shop --with-dependencies --all | kubectl apply -f -\n  fleetsync federate shop --contents -n shop --cluster-label env=prod\n  helm template big ./chart | fleetsync federate big -f - --split --all | kubectl apply --server-side -f -"
    )]
    Federate(commands::federate::Options),
    /// List an object's revisions, or show what changes between two
    #[command(
        after_help = "Examples:\n  fleetsync history web -n shop\n  fleetsync history web -n shop 2b1a40c7 3f9c81d2"
    )]
    History(commands::history::History),
    /// Pin an object to an earlier revision
    #[command(after_help = "Examples:\n  fleetsync rollback web -n shop\n  fleetsync rollback web -n shop --undo")]
    Rollback(commands::history::Rollback),
    /// Let a held removal or a stage go ahead, open a window, or set a newer copy back
    #[command(after_help = "Examples:\n  fleetsync approve 6b2e51c0-9f3a\n  fleetsync approve prod@3f9c81d2 -n shop")]
    Approve(commands::act::Approve),
    /// Stop all writes for an object, an object on one member, or a member
    #[command(
        after_help = "Examples:\n  fleetsync suspend web -n shop --cluster eu-1\n  fleetsync suspend member/eu-1"
    )]
    Suspend(commands::act::Pause),
    /// Undo `suspend`
    #[command(after_help = "Example:\n  fleetsync resume web -n shop --cluster eu-1")]
    Resume(commands::act::Pause),
    /// Delete an object from the hub, and leave its copies running
    #[command(after_help = "Example:\n  fleetsync release web -n shop")]
    Release(commands::act::Release),
    /// Hold all writes to the members while the hub is restored from a backup
    #[command(
        subcommand,
        after_help = "Example:\n  fleetsync restore begin\n  kubectl apply -f backup/\n  fleetsync restore finish"
    )]
    Restore(commands::restore::Command),
    /// Remove fleetsync's finalizers once the operator has stopped; the members' workloads keep running
    #[command(after_help = "Example:\n  helm uninstall fleetsync -n fleetsync-system --wait && fleetsync uninstall")]
    Uninstall(commands::uninstall::Options),
    /// Take over from KubeFed, hand back to it, or move its objects to the native API
    #[command(subcommand, after_help = "Examples:\n  fleetsync kubefed check\n  fleetsync kubefed takeover --dry-run")]
    Kubefed(commands::kubefed::Command),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(fleetsync completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Work with the operator's settings
    #[command(subcommand, after_help = "Example:\n  fleetsync config check fleetsync.toml")]
    Config(ConfigCommand),
}

#[derive(Subcommand)]
enum ConfigCommand {
    /// Check a settings file without starting anything
    Check {
        /// The TOML file
        file: PathBuf,
    },
}

/// kubectl takes flags before the command too, so they are moved behind it.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = env::args_os().collect();
    let mut command = 1;
    while let Some(flag) = arguments.get(command).and_then(|argument| argument.to_str()) {
        command += match flag {
            "-n" | "--namespace" | "--context" | "--kubeconfig" | "-o" | "--output" | "-l" | "--selector" => 2,
            "-h" | "--help" | "-V" | "--version" => break,
            _ if flag.starts_with('-') => 1,
            _ => break,
        };
    }
    arguments.get_mut(1..=command).into_iter().for_each(|leading| leading.rotate_right(1));
    if let Some(program) = arguments.first_mut().filter(|program| Path::new(program).ends_with("kubectl-fleetsync")) {
        *program = "kubectl fleetsync".into();
    }
    arguments
}

/// kubectl takes `--flag=true` and `--flag=false` for a flag without a value.
fn without_booleans(arguments: Vec<OsString>) -> Vec<OsString> {
    let command = arguments.get(1).cloned().unwrap_or_default();
    let is_switch = |name: &str| {
        let mut cli = Cli::command();
        cli.build();
        let mut flags = cli.find_subcommand(&command).into_iter().flat_map(clap::Command::get_arguments);
        flags.any(|flag| flag.get_long() == Some(name) && !flag.get_action().takes_values())
    };
    let plain = |argument: OsString| match argument.to_str().and_then(|it| it.strip_prefix("--")?.split_once('=')) {
        Some((name, "true")) if is_switch(name) => Some(format!("--{name}").into()),
        Some((name, "false")) if is_switch(name) => None,
        _ => Some(argument),
    };
    arguments.into_iter().filter_map(plain).collect()
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "fleetsync", &mut script);
    Ok(io::Write::write_all(&mut io::stdout(), &script)?)
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse_from(without_booleans(arguments())).command {
        Command::Join(options) => block_on(member::join::run(&options)),
        Command::Rotate(options) => block_on(member::rotate::run(&options)),
        Command::Relay(options) => block_on(commands::relay::run(&options)),
        Command::Get(options) => block_on(across::get::run(&options)),
        Command::Logs(options) => block_on(across::logs::run(&options)),
        Command::Events(options) => block_on(across::events::run(&options)),
        Command::Kubeconfig(options) => block_on(commands::gateway::kubeconfig(&options)),
        Command::Leave(options) => block_on(member::leave::run(&options)),
        Command::Label(options) => block_on(member::placing::label(&options)),
        Command::Drain(options) => block_on(member::placing::drain(&options)),
        Command::Cordon(options) => block_on(member::placing::cordon(&options)),
        Command::Uncordon(options) => block_on(member::placing::uncordon(&options)),
        Command::Rebalance(options) => block_on(commands::rebalance::run(&options)),
        Command::Federate(options) => block_on(commands::federate::run(&options)),
        Command::History(options) => block_on(commands::history::history(&options)),
        Command::Rollback(options) => block_on(commands::history::rollback(&options)),
        Command::Wait(options) => block_on(commands::wait::run(&options)),
        Command::Actors(options) => commands::actors::run(&options),
        Command::Uninstall(options) => block_on(commands::uninstall::run(&options)),
        Command::Kubefed(command) => commands::kubefed::run(&command),
        Command::Completions { shell } => completions(shell),
        Command::Diff(options) => {
            return block_on(commands::diff::run(&options)).unwrap_or_else(|error| fail(&error, ExitCode::from(2)));
        }
        Command::Validate(options) => block_on(commands::validate::run(&options)),
        Command::Restore(command) => block_on(commands::restore::run(&command)),
        Command::Why(options) => block_on(commands::why::run(&options)),
        Command::Render(options) => block_on(commands::render::run(&options)),
        Command::Strays(options) => block_on(commands::strays::run(&options)),
        Command::Approve(options) => block_on(commands::act::approve(&options)),
        Command::Suspend(options) => block_on(commands::act::set_activity(&options, Activity::Suspended)),
        Command::Resume(options) => block_on(commands::act::set_activity(&options, Activity::Resumed)),
        Command::Release(options) => block_on(commands::act::release(&options)),
        Command::Run(options) => commands::run::run(&options),
        Command::Crds => commands::crds(),
        Command::Sandbox(options) => commands::sandbox::run(&options),
        Command::Status(options) => block_on(commands::status::run(&options)),
        Command::Config(ConfigCommand::Check { file }) => commands::check_config(&file),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // As in `fleetsync crds | head`.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => fail(&error, ExitCode::FAILURE),
    }
}

/// fleetsync with only the command that runs on a member.
#[derive(Parser)]
#[command(name = "fleetsync-relay", version)]
enum RelayCli {
    /// Connect a member that the hub cannot dial
    Relay(commands::relay::Options),
}

pub fn relay_main() -> ExitCode {
    let RelayCli::Relay(options) = RelayCli::parse();
    block_on(commands::relay::run(&options))
        .map_or_else(|error| fail(&error, ExitCode::FAILURE), |()| ExitCode::SUCCESS)
}

fn fail(error: &anyhow::Error, code: ExitCode) -> ExitCode {
    eprintln!("error: {error:#}");
    code
}
