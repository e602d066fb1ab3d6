//! Child processes, and a folder for their files, that cannot outlive this process.

use std::{
    fs::{self, File},
    io,
    net::{Ipv4Addr, TcpListener},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, anyhow};
use tempfile::TempDir;

pub struct Processes {
    children: Mutex<Vec<(String, Child)>>,
    /// Leads the children's process group, and kills it when this process ends, even by SIGKILL.
    guard: Child,
    /// Removes the folder once the guard has ended, when nothing can write to it any more.
    sweeper: Child,
    directory: TempDir,
}

/// A shell, in a process group of its own, that runs `script` when its input closes.
fn on_close(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(format!("trap '' HUP INT TERM; read -r _; {script}")).arg("fleetsync-sandbox");
    shell
        .env("PATH", "/usr/bin:/bin")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .process_group(0);
    shell
}

impl Processes {
    pub fn new() -> anyhow::Result<Self> {
        let directory =
            tempfile::Builder::new().prefix("fleetsync-").permissions(fs::Permissions::from_mode(0o700)).tempdir()?;
        let mut guard = on_close("kill -KILL 0").spawn().context("cannot run /bin/sh")?;
        let guard_output = guard.stdout.take().context("the guard has no output")?;
        let sweeper = on_close(r#"rm -rf -- "$1""#).arg(directory.path()).stdin(guard_output).spawn()?;
        Ok(Self { children: Mutex::default(), guard, sweeper, directory })
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.directory().join(format!("{name}.log"))
    }

    /// Starts a process that the caller looks after. It still ends with this one.
    pub fn spawn_unwatched(&self, name: &str, mut command: Command) -> anyhow::Result<Child> {
        let log = File::create(self.log(name))?;
        command.current_dir(self.directory()).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // Everything here is on loopback.
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy");
        let group = i32::try_from(self.guard.id())?;
        command.process_group(group).spawn().with_context(|| format!("cannot run {}", command.get_program().display()))
    }

    /// Starts a process that is expected to keep running, and returns its id.
    pub fn spawn(&self, name: &str, command: Command) -> anyhow::Result<u32> {
        let child = self.spawn_unwatched(name, command)?;
        let id = child.id();
        lock(&self.children).push((name.to_owned(), child));
        Ok(id)
    }

    pub fn kill(&self, name: &str) -> anyhow::Result<()> {
        let mut children = lock(&self.children);
        let index =
            children.iter().position(|(its, _)| its == name).with_context(|| format!("{name} is not running"))?;
        let (_, mut child) = children.remove(index);
        child.kill()?;
        Ok(child.wait().map(drop)?)
    }

    /// Fails, with the end of its log, if a process has exited.
    pub fn check(&self) -> anyhow::Result<()> {
        for (name, child) in lock(&self.children).iter_mut() {
            if let Some(status) = child.try_wait()? {
                let log = fs::read_to_string(self.log(name)).unwrap_or_default();
                let lines: Vec<_> = log.lines().collect();
                return Err(anyhow!(
                    "{name} ended ({status}). Its last lines:\n{}",
                    lines[lines.len().saturating_sub(10)..].join("\n")
                ));
            }
        }
        Ok(())
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        // Errors only say that a process has ended already.
        for (_, child) in lock(&self.children).iter_mut().rev() {
            let _ = child.kill();
            let _ = child.wait();
        }
        let _ = self.guard.wait();
        let _ = self.sweeper.wait();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A loopback port that is free, and that this process has not handed out before.
///
/// It is below the range that the system gives to outgoing connections, which could take it
/// before its server has started.
pub fn free_port() -> io::Result<u16> {
    static TAKEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut taken = lock(&TAKEN);
    let is_free = |port: &u16| !taken.contains(port) && TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
    let port = (0..1000)
        .map(|_| fastrand::u16(10_000..32_000))
        .find(is_free)
        .ok_or_else(|| io::Error::other("no port on 127.0.0.1 is free"))?;
    taken.push(port);
    Ok(port)
}
