//! A server process that ends with its test.

use std::{
    fs::{self, File},
    net::TcpListener,
    path::Path,
    process::{Child, Command},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use redis::FromRedisValue;

use crate::{SKIP_WAIT, until};

/// `redis-server`, or the program that `ADMIT_TEST_SERVER` names.
#[derive(Debug)]
pub struct Server {
    dir: tempfile::TempDir,
    port: u16,
    is_sentinel: bool,
    process: Option<Child>,
}

/// A port below those that the kernel hands out, so it stays free while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..15_000).into());
    // Relaxed: it only has to be unique.
    let ports = std::iter::repeat_with(|| 10_000 + (NEXT.fetch_add(1, Relaxed) % 15_000) as u16);
    ports
        .take(15_000)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .expect("a free port")
}

impl Server {
    /// One that stores nothing.
    pub fn start() -> Self {
        Self::with("")
    }

    /// With more lines of configuration.
    pub fn with(config: &str) -> Self {
        Self::launch(&format!("save \"\"\nrepl-diskless-sync-delay 0\n{config}"), false)
    }

    /// A replica of this one, once it has caught up.
    pub fn replica(&self) -> Self {
        let replica = Self::with(&format!("replicaof 127.0.0.1 {}", self.port));
        until(|| replica.ask::<String>("INFO replication").contains("master_link_status:up"));
        replica
    }

    /// A sentinel that knows this one as `main`, and needs no other's vote.
    pub fn sentinel(&self) -> Self {
        Self::sentinel_of(self.port, "")
    }

    /// A sentinel for the server on `port`, with more lines of configuration.
    pub fn sentinel_of(port: u16, config: &str) -> Self {
        let config = format!(
            "{config}\nsentinel monitor main 127.0.0.1 {port} 1\nsentinel down-after-milliseconds main 1000\n\
             sentinel failover-timeout main 3000"
        );
        Self::launch(&config, true)
    }

    /// A Cluster of three primaries.
    pub fn cluster() -> [Self; 3] {
        Self::cluster_with(Default::default())
    }

    /// The same, with more lines of configuration for each.
    pub fn cluster_with(configs: [String; 3]) -> [Self; 3] {
        let nodes = configs.map(|config| {
            let bus = free_port();
            (Self::with(&format!("cluster-enabled yes\ncluster-port {bus}\n{config}")), bus)
        });
        for (n, (node, _)) in nodes.iter().enumerate() {
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", n + 1));
            node.run(&format!(
                "CLUSTER ADDSLOTSRANGE {} {}",
                n * 16384 / 3,
                (n + 1) * 16384 / 3 - 1
            ));
        }
        for (node, _) in &nodes {
            nodes.iter().for_each(|(to, bus)| {
                node.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", to.port))
            });
        }
        until(|| {
            nodes.iter().all(|(node, _)| node.ask::<String>("CLUSTER INFO").contains("state:ok"))
        });
        nodes.map(|(node, _)| node)
    }

    fn launch(config: &str, is_sentinel: bool) -> Self {
        loop {
            let (dir, port) = (tempfile::tempdir().expect("a directory"), free_port());
            let config = format!("bind 127.0.0.1\nport {port}\n{config}\n");
            fs::write(dir.path().join("config"), config).expect("a file");
            let mut server = Self { dir, port, is_sentinel, process: None };
            match server.spawn() {
                Ok(()) => return server,
                Err(log) => assert!(log.contains("already in use"), "{log}"),
            }
        }
    }

    /// Its own log says when it is ready, so no test can come to talk to another server.
    fn spawn(&mut self) -> Result<(), String> {
        let program = std::env::var("ADMIT_TEST_SERVER").unwrap_or("redis-server".into());
        let path = self.dir.path().join("log");
        let log = File::create(&path).expect("a file");
        let mut command = Command::new(&program);
        command.arg(self.dir.path().join("config")).args(self.is_sentinel.then_some("--sentinel"));
        let child = command
            .current_dir(&self.dir)
            .stderr(log.try_clone().expect("a file"))
            .stdout(log)
            .spawn();
        let child =
            child.unwrap_or_else(|e| panic!("cannot run {program}: {e}; scripts/test fetches it"));
        let (child, mut ended) = (self.process.insert(child), false);
        let log = || fs::read_to_string(&path).unwrap_or_default();
        until(|| {
            ended = child.try_wait().expect("a status").is_some();
            ended || ["Ready to accept", "+monitor"].iter().any(|sign| log().contains(sign))
        });
        if ended { Err(log()) } else { Ok(()) }
    }

    /// Ends it with `SIGKILL`.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Kills it, and starts it again with whatever it has stored.
    pub fn restart(&mut self) {
        self.kill();
        self.spawn().unwrap_or_else(|log| panic!("{log}"));
    }

    /// Where it stores its data.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its URL, with no login. It turns off the wait that follows a server's start or a loss of data.
    pub fn url(&self) -> String {
        self.bare_url() + SKIP_WAIT
    }

    /// Its URL, with no login and no option.
    pub fn bare_url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs a command, whose words have spaces between them, or else bars.
    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        let connection =
            redis::Client::open(self.bare_url()).and_then(|client| client.get_connection());
        let words: Vec<&str> =
            command.split(if command.contains('|') { '|' } else { ' ' }).collect();
        let answer = connection.and_then(|mut to| redis::Cmd::new().arg(words).query(&mut to));
        answer.unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// Runs a command for its effect.
    #[track_caller]
    pub fn run(&self, command: &str) {
        self.ask::<redis::Value>(command);
    }

    /// How many scripts it has run, and the microseconds that they took.
    pub fn script_calls(&self) -> (u64, u64) {
        let info: String = self.ask("INFO commandstats");
        let total = |name: &str| -> u64 {
            let lines = info.lines().filter(|line| line.starts_with("cmdstat_eval"));
            let fields = lines.flat_map(|line| line.split([':', ',']));
            fields.filter_map(|field| field.strip_prefix(name)?.parse::<u64>().ok()).sum()
        };
        (total("calls="), total("usec="))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
