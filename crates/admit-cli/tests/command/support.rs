//! A directory of gates, and processes that end with the test.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    ops::{Deref, DerefMut},
    os::fd::AsFd,
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
    sync::Once,
    time::Instant,
};

use admit_host::HostGate;
pub(crate) use admit_testkit::{until, within};
use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction},
    unistd::{Pid, Uid},
};

pub(crate) const ADMIT: &str = env!("CARGO_BIN_EXE_admit");

pub(crate) struct Site {
    dir: tempfile::TempDir,
    /// Makes its commands use cluster gates.
    pub(crate) redis: Option<String>,
}

/// Killed when dropped. A job that reads its input ends with it.
pub(crate) struct Process(pub(crate) Child);

impl Site {
    pub(crate) fn new() -> Self {
        static SIGNALS: Once = Once::new();
        SIGNALS.call_once(keep_ignored_signals_from_children);
        Self { dir: tempfile::tempdir().unwrap(), redis: None }
    }

    pub(crate) fn on(url: String) -> Self {
        Self { redis: Some(url), ..Self::new() }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The gate `g`.
    pub(crate) fn gate(&self, limit: usize) -> HostGate {
        HostGate::builder("g").dir(self.path("gates")).limit(limit).build().unwrap()
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.dir).env("ADMIT_DIR", self.path("gates")).env("ADMIT", ADMIT);
        command.env_remove("ADMIT_REDIS").env_remove("ADMIT_HELD");
        command.envs(self.redis.iter().map(|url| ("ADMIT_REDIS", url)));
        command
    }

    pub(crate) fn admit(&self, words: &str) -> Command {
        let mut command = self.command(ADMIT);
        command.args(words.split_whitespace());
        command
    }

    /// `admit run WORDS -- sh -c SCRIPT`
    pub(crate) fn script(&self, words: &str, script: &str) -> Command {
        let mut command = self.admit(&format!("run {words} -- sh -c"));
        command.arg(script);
        command
    }

    /// Checks the exit code, and returns standard output and then standard error.
    #[track_caller]
    pub(crate) fn expect(&self, code: i32, words: &str) -> String {
        expect(code, &mut self.admit(words))
    }

    pub(crate) fn status(&self) -> serde_json::Value {
        serde_json::from_slice(&self.admit("status g --json").output().unwrap().stdout).unwrap()
    }

    /// Starts a job that runs until its input closes, and waits until it runs. Returns its PID too.
    pub(crate) fn hold(&self, words: &str) -> (Process, Pid) {
        let mut process = start(self.script(words, "echo $$; exec cat"));
        let pid = process.read_pid();
        (process, pid)
    }

    /// Starts a job, and waits until it is in the queue.
    pub(crate) fn queue(&self, words: &str, script: &str) -> Process {
        let queued = self.status()["queued"].as_u64().unwrap();
        let process = start(self.script(words, script));
        until(|| self.status()["queued"] == queued + 1);
        process
    }
}

/// `nohup` and a shell's `&` leave signals ignored, and the processes under test would inherit that.
/// A handler that does nothing has the same effect here, but ends at `exec`.
fn keep_ignored_signals_from_children() {
    extern "C" fn do_nothing(_: i32) {}
    let handled =
        SigAction::new(SigHandler::Handler(do_nothing), SaFlags::SA_RESTART, SigSet::empty());
    for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
        // SAFETY: there is no safe way to set a signal's action. The new handler does nothing, and the
        // old action is one that this process already had.
        unsafe {
            let old = sigaction(signal, &handled).unwrap();
            if !matches!(old.handler(), SigHandler::SigIgn) {
                sigaction(signal, &old).unwrap();
            }
        }
    }
}

#[track_caller]
pub(crate) fn expect(code: i32, command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let text = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    assert_eq!(status.code(), Some(code), "{text}");
    text
}

pub(crate) fn start(mut command: Command) -> Process {
    Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
}

impl Process {
    pub(crate) fn line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub(crate) fn read_pid(&mut self) -> Pid {
        Pid::from_raw(self.line().parse().unwrap())
    }

    /// The guard is the only child of a wrapper on a cluster gate.
    pub(crate) fn guard(&self) -> Pid {
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.id()));
        Pid::from_raw(children.unwrap().trim().parse().unwrap())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        nix::sys::signal::kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    /// Stops it, and waits until it is stopped.
    pub(crate) fn stop(&self) {
        self.signal(Signal::SIGSTOP);
        until(|| {
            std::fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap().contains(") T ")
        });
    }

    /// Kills the wrapper alone, and keeps its job's input open.
    pub(crate) fn kill_wrapper(&mut self) {
        let input = self.stdin.take();
        self.kill().unwrap();
        self.wait().unwrap();
        self.stdin = input;
    }

    /// The wrapper is stopped first, so that neither can act on the other's death.
    pub(crate) fn kill_wrapper_and_guard(&mut self) {
        self.stop();
        nix::sys::signal::kill(self.guard(), Signal::SIGKILL).unwrap();
        self.kill_wrapper();
    }

    /// Closes its input, and returns its exit code.
    pub(crate) fn finish(&mut self) -> Option<i32> {
        self.wait().unwrap().code()
    }
}

impl Deref for Process {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Process {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
        let _ = self.wait();
    }
}

/// Runs a script as the root of namespaces of its own, in which it may mount.
pub(crate) fn in_own_mounts(site: &Site, script: &str) -> String {
    expect(0, site.command("unshare").args(["--map-root-user", "--mount", "sh", "-ec", script]))
}

/// A line of bash that closes the descriptors which a job inherits.
pub(crate) const CLOSE_ALL: &str = r#"for fd in {3..20}; do eval "exec $fd>&-"; done"#;

/// The variables that move a process's wall clock by `step`, such as `+3d`. The program `faketime`
/// will not do: unless it is installed, it finds no library and leaves the clock as it is.
pub(crate) fn wall_clock(step: &str) -> [(&'static str, String); 3] {
    let system = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let places = format!(
        "{}:{system}:/usr/lib64:/usr/lib",
        std::env::var("LD_LIBRARY_PATH").unwrap_or_default()
    );
    let mut libraries = places.split(':').map(|place| format!("{place}/faketime/libfaketime.so.1"));
    let library = libraries.find(|path| std::fs::exists(path).unwrap());
    [
        ("LD_PRELOAD", library.expect("libfaketime is missing; scripts/test fetches it")),
        ("FAKETIME", step.into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
    ]
}

/// A process whose controlling terminal has 8 rows of 80 columns.
pub(crate) struct Terminal {
    pub(crate) process: Process,
    pub(crate) keyboard: File,
    screen: Vec<u8>,
}

impl Terminal {
    pub(crate) fn run(site: &Site, inner: Command) -> Self {
        let size = nix::pty::Winsize { ws_row: 8, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        let pty = nix::pty::openpty(&size, None).unwrap();
        let mut command = site.command("setsid");
        command.arg("--ctty").arg(inner.get_program()).args(inner.get_args());
        let end = || pty.slave.try_clone().unwrap();
        let process = Process(command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap());
        Self { process, keyboard: pty.master.into(), screen: Vec::new() }
    }

    /// Returns all that has been shown so far.
    #[track_caller]
    pub(crate) fn read_until(&mut self, text: &str) -> String {
        let started = Instant::now();
        loop {
            let (screen, mut bytes) =
                (String::from_utf8_lossy(&self.screen).into_owned(), [0; 256]);
            if screen.contains(text) {
                return screen;
            }
            assert!(started.elapsed().as_secs() < 60, "no {text:?} in {screen:?}");
            let mut ready = [PollFd::new(self.keyboard.as_fd(), PollFlags::POLLIN)];
            assert_eq!(poll(&mut ready, 30_000_u16), Ok(1), "no {text:?} in {screen:?}");
            let count = self
                .keyboard
                .read(&mut bytes)
                .unwrap_or_else(|_| panic!("no {text:?} in {screen:?}"));
            self.screen.extend(&bytes[..count]);
        }
    }
}

/// If not, it says that the test is skipped.
pub(crate) fn is_root() -> bool {
    let is_root = Uid::effective().is_root();
    if !is_root {
        // Not by a macro, whose output the test harness would hide.
        std::io::Write::write_all(&mut std::io::stderr(), b"SKIPPED: this test needs root\n")
            .unwrap();
    }
    is_root
}

pub(crate) fn is_running(pid: Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Makes a test of each function, on a host gate and on a cluster gate.
macro_rules! in_each_scope {
    ($($test:ident),*) => {
        mod host {
            $(#[test]
            fn $test() {
                super::$test(&crate::support::Site::new());
            })*
        }

        mod cluster {
            $(#[test]
            fn $test() {
                let server = admit_testkit::Server::start();
                super::$test(&crate::support::Site::on(server.url()));
            })*
        }
    };
}
pub(crate) use in_each_scope;
