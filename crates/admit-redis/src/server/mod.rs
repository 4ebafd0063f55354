//! Talking to any one server, whatever the gate.

mod cluster;
mod credentials;
mod explain;
mod info;
mod names;
mod probe;
mod sentinel;
mod wire;

use std::{collections::HashMap, future::poll_fn, io, time::Duration};

use redis::{Cmd, FromRedisValue, PushKind, ServerError, Value, cmd};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpStream, lookup_host},
    task::JoinSet,
};

pub(crate) use self::{
    cluster::{Redirection, node_ids},
    credentials::{Credentials, Fetcher},
    explain::Peer,
    info::Info,
    names::names,
    wire::Wire,
};
use crate::{
    Failure,
    url::{Address, Login, Node},
};

/// Keeps a NAT or a load balancer from forgetting an idle connection, and finds a dead one.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));

/// A connection on which a caller sends commands, and then awaits their replies in order.
pub(crate) struct Conversation {
    pub(crate) wire: Wire,
    pub(crate) peer: Peer,
    /// Whether the gate's slot is on its way to this node of a Cluster.
    pub(crate) is_importing: bool,
    /// How long each reply may take.
    timeout: Duration,
}

/// What a server says of itself in its reply to `HELLO`.
pub(crate) struct Greeting {
    /// Its name and its version, such as "Redis 7.0.15".
    pub(crate) product: String,
    /// Whether that product has all that a gate needs.
    pub(crate) is_supported: bool,
    pub(crate) is_cluster: bool,
    pub(crate) is_replica: bool,
}

/// The time that each step of connecting may take, and whom to tell when one is done.
#[derive(Clone, Copy)]
pub(crate) struct Pace<'a> {
    pub(crate) timeout: Duration,
    pub(crate) on_step: &'a (dyn Fn() + Sync),
}

async fn within<T>(time: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(time, work).await.unwrap_or_else(|_| Err(no_answer(time)))
}

pub(crate) fn no_answer(time: Duration) -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {time:.1?}"))
}

/// Tries all of the host's addresses at once, since one that drops packets would use up the
/// timeout.
async fn open_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut attempts = JoinSet::from_iter(lookup_host((host, port)).await?.map(TcpStream::connect));
    let mut stream = Err(io::Error::new(io::ErrorKind::NotFound, "its name has no address"));
    while stream.is_err()
        && let Some(attempt) = attempts.join_next().await
    {
        stream = attempt?;
    }
    let stream = stream?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(stream)
}

impl Conversation {
    /// Connects, and queues the login. The caller queues its own commands, so that all go in one
    /// round trip, and then reads the [greeting](Self::greeting).
    pub(crate) async fn open(
        address: &Address,
        peer: Peer,
        login: &Login,
        pace: Pace<'_>,
    ) -> Result<Self, Failure> {
        let Pace { timeout, on_step } = pace;
        let mut wire = match &peer.node {
            Node::Tcp(host, port) => {
                let stream = within(timeout, open_tcp(host, *port))
                    .await
                    .map_err(|error| peer.broken(error))?;
                on_step();
                match &address.tls {
                    #[cfg(feature = "tls")]
                    Some(tls) => {
                        let stream = match within(timeout, tls.connect(host, stream)).await {
                            Ok(stream) => stream,
                            Err(error) => return Err(peer.diagnose(error, timeout / 4).await),
                        };
                        on_step();
                        Wire::new(stream)
                    }
                    _ => Wire::new(stream),
                }
            }
            #[cfg(unix)]
            Node::Unix(path) => {
                let stream = within(timeout, tokio::net::UnixStream::connect(path)).await;
                Wire::new(stream.map_err(|error| peer.broken(error))?)
            }
            #[cfg(not(unix))]
            Node::Unix(_) => return Err(peer.broken(io::ErrorKind::Unsupported.into())),
        };
        let mut hello = cmd("HELLO");
        hello.arg(3);
        if !(login.user.is_empty() && login.password.is_empty()) {
            // A user with `nopass` must still log in.
            hello.arg((
                "AUTH",
                if login.user.is_empty() { "default" } else { &login.user },
                &login.password,
            ));
        }
        wire.push(&hello);
        if peer.database != 0 {
            wire.push(cmd("SELECT").arg(peer.database));
        }
        Ok(Self { wire, peer: peer.with_secret(&login.password), is_importing: false, timeout })
    }

    pub(crate) fn push(&mut self, command: &Cmd) {
        self.wire.push(command);
    }

    /// Queues a command that names a key or a channel of the gate.
    pub(crate) fn push_for_slot(&mut self, command: &Cmd) {
        if self.is_importing {
            self.push(&cmd("ASKING"));
        }
        self.push(command);
    }

    /// The reply to such a command.
    pub(crate) async fn next_for_slot(&mut self) -> Result<Result<Value, ServerError>, Failure> {
        if self.is_importing {
            // If it is refused, the command is redirected again.
            let _ = self.next().await?;
        }
        self.next().await
    }

    pub(crate) async fn greeting(&mut self) -> Result<Greeting, Failure> {
        let hello = match self.read().await {
            Ok(Value::ServerError(error)) => return Err(self.peer.refused_hello(error)),
            Ok(hello) => self.parse::<HashMap<String, Value>>(hello)?,
            // TLS has been agreed on already.
            Err(error) if self.peer.has_tls => return Err(self.peer.broken_at_start(error)),
            Err(error) => return Err(self.peer.diagnose(error, self.timeout / 4).await),
        };
        let field =
            |name: &str| hello.get(name).and_then(|value| String::from_redis_value_ref(value).ok());
        let version = field("version").unwrap_or_default();
        let is_recent =
            version.split('.').next().and_then(|major| major.parse::<u32>().ok()) >= Some(7);
        let (product, is_supported) = match (field("dragonfly_version"), field("server").as_deref())
        {
            (Some(version), _) => (format!("Dragonfly {version}"), false),
            (None, Some("redis") | None) => (format!("Redis {version}"), is_recent),
            (None, Some("valkey")) => (format!("Valkey {version}"), true),
            (None, Some(other)) => (format!("{other} {version}"), false),
        };
        let mode = field("mode").unwrap_or_default();
        if (mode == "sentinel") != self.peer.is_sentinel {
            return Err(self.peer.wrong_kind());
        }
        if self.peer.database != 0 {
            self.next().await?.map_err(|error| self.peer.refused_database(error))?;
        }
        // This is the role that `ROLE` gives, but needs no permission.
        let is_replica = field("role").is_some_and(|role| role != "master");
        Ok(Greeting { product, is_supported, is_cluster: mode == "cluster", is_replica })
    }

    /// The next reply. A subscription's is a push, and any other push is passed over.
    pub(crate) async fn next(&mut self) -> Result<Result<Value, ServerError>, Failure> {
        loop {
            match self.read().await.map_err(|error| self.peer.broken(error))? {
                Value::ServerError(error) => return Ok(Err(error)),
                Value::Push { kind, .. } if kind != PushKind::SSubscribe => {}
                value => return Ok(Ok(value)),
            }
        }
    }

    /// The next reply, which must be no error.
    pub(crate) async fn expect<T: FromRedisValue>(&mut self) -> Result<T, Failure> {
        let value = self.next().await?.map_err(|error| self.peer.refused(error))?;
        self.parse(value)
    }

    fn parse<T: FromRedisValue>(&self, value: Value) -> Result<T, Failure> {
        T::from_redis_value(value).map_err(|_| self.peer.unintelligible())
    }

    async fn read(&mut self) -> io::Result<Value> {
        within(
            self.timeout,
            poll_fn(|cx| {
                // A server that refuses a connection says why and closes it, so its reply counts
                // first.
                let flushed = self.wire.flush(cx);
                match self.wire.poll_read(cx) {
                    std::task::Poll::Pending => flushed
                        .map_or_else(|error| Err(error).into(), |()| std::task::Poll::Pending),
                    read => read,
                }
            }),
        )
        .await
    }
}
