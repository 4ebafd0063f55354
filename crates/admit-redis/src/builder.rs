//! Finding or creating a gate.

use std::{ops::RangeInclusive, time::Duration};

use admit::scope::{Change, Settings, check_name, printable};

use crate::{
    Call, ClusterGate, Failure, FailureKind,
    config::{Config, Learnt, RECOVERY, RESPONSE_TIMEOUT},
    credentials::Credentials,
    handle::Handle,
    protocol::{Control, Extent, Stored, check_bounds, client_id},
    url::Address,
};

const TIMES: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(86_400);

/// How to find or create a gate, from [`ClusterGate::builder`].
///
/// ```
/// # let server = admit_testkit::Server::start();
/// # let url = server.url();
/// use admit_redis::ClusterGate;
///
/// ClusterGate::builder("vendor").limit(20).connect(&url).blocking()?;
/// let gate = ClusterGate::builder("vendor").limit(99).connect(&url).blocking()?;
/// assert_eq!(gate.limit().blocking()?, 20); // the stored limit stands
/// # Ok::<(), admit_redis::Failure>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder finds no gate until `connect` is called"]
pub struct Builder {
    name: String,
    asked: Change,
    lease: Duration,
    response_timeout: Duration,
    replicas: usize,
    credentials: Option<Credentials>,
}

impl ClusterGate {
    /// Starts to find or create the gate `name`: up to 64 ASCII letters, digits, `_`, `-` and `.`.
    pub fn builder(name: impl Into<String>) -> Builder {
        let (name, lease, response_timeout) =
            (name.into(), Duration::from_secs(10), RESPONSE_TIMEOUT);
        Builder {
            name,
            asked: Change::default(),
            lease,
            response_timeout,
            replicas: 0,
            credentials: None,
        }
    }
}

impl Builder {
    /// Creates the gate with this limit if it does not exist. If it does, its stored settings stand,
    /// and a different value here gets a [warning](ClusterGate::warning).
    pub fn limit(mut self, limit: usize) -> Self {
        self.asked.limit = Some(limit);
        self
    }

    /// The cap for each key, if the gate is created. The default is none.
    pub fn per_key(mut self, per_key: usize) -> Self {
        self.asked.per_key = Some(per_key);
        self
    }

    /// Whether keys are served by their shares, if the gate is created; see [`ClusterGate::set_fair`].
    pub fn fair(mut self, fair: bool) -> Self {
        self.asked.fair = Some(fair);
        self
    }

    /// The most requests that may wait, if the gate is created; see [`ClusterGate::set_max_waiting`].
    pub fn max_waiting(mut self, max_waiting: usize) -> Self {
        self.asked.max_waiting = Some(max_waiting);
        self
    }

    /// Creates the gate with these names for its units, if it does not exist; see [`ClusterGate::set_slots`].
    /// The limit is the number of names, unless [`limit`](Self::limit) gives a lower one.
    pub fn slots(mut self, slots: impl IntoIterator<Item: Into<String>>) -> Self {
        self.asked.slots = Some(slots.into_iter().map(Into::into).collect());
        self
    }

    /// Replaces all the settings with which the gate would be created.
    #[doc(hidden)]
    pub fn settings(self, asked: Change) -> Self {
        Self { asked, ..self }
    }

    /// How long this handle's permits and places outlive its process: 100 ms to a day, and 10 s by
    /// default.
    ///
    /// A lease is renewed four times in its length, and survives an outage of a fifth of its length,
    /// and usually of half.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How long a call or a new request goes on trying to reach the server: 100 ms to a day, and 3 s
    /// by default. Time in which the server is answering this handle's other callers does not count.
    pub fn response_timeout(self, response_timeout: Duration) -> Self {
        Self { response_timeout, ..self }
    }

    /// Counts an admission, a renewal or a change of settings only once this many replicas have it.
    /// The default is 0.
    ///
    /// A failover to one of those then forgets no holder. With fewer replicas running, the gate is
    /// unavailable.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    /// Has `callback` supply the user and the password for each new connection, in place of the URL's.
    /// This is for logins that expire, such as a cloud's tokens. An empty user is the default one.
    ///
    /// The callback runs on a thread of its own inside a tokio runtime, so it may block or use tokio's
    /// I/O. Its error counts as an outage. Leases are not renewed until a reconnection is done, so have
    /// it keep a token for as long as that is valid. Sentinels still get the login in the URL.
    ///
    /// ```
    /// # let server = admit_testkit::Server::with("user worker on >token ~* &* +@all");
    /// # let url = server.url();
    /// # async fn fetch_token() -> std::io::Result<String> { Ok("token".into()) }
    /// let gate = admit_redis::ClusterGate::builder("vendor")
    ///     .limit(20)
    ///     .credentials(|| async { fetch_token().await.map(|token| ("worker".into(), token)) })
    ///     .connect(&url)
    ///     .blocking()?;
    /// # Ok::<(), admit_redis::Failure>(())
    /// ```
    pub fn credentials<F, E>(self, callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(String, String), E>> + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        Self { credentials: Some(Credentials::new(callback)), ..self }
    }

    /// Connects, and finds or creates the gate. It waits out an outage for the
    /// [response timeout](Self::response_timeout), but fails at once on a fault that needs a person,
    /// such as a wrong password. A gate that has connected reconnects by itself.
    ///
    /// | URL | for |
    /// |---|---|
    /// | `redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]` | one server |
    /// | `redis://HOST:PORT,HOST:PORT` | a Cluster, by one or more of its nodes |
    /// | `redis+sentinel://HOST:PORT,HOST:PORT/NAME[/DB]` | Sentinel; its own login is `?sentinel_user=U&sentinel_password=P` |
    /// | `rediss://`, `rediss+sentinel://` | TLS; PEM files are `?ca=PATH&cert=PATH&key=PATH` |
    /// | `unix:///PATH[?db=DB]` | a socket |
    ///
    /// A server that may evict any key is refused, unless the URL has `?allow_eviction=true`. No gate is
    /// created in a server's first 2 s, since the holders of a gate that it lost may still return. A test
    /// skips that wait with `?recovery_wait=false`.
    ///
    /// # Errors
    ///
    /// If a setting or the URL is not allowed, the server cannot be used, or there is no such gate
    /// and no limit was given.
    pub fn connect(self, url: impl Into<String>) -> Call<ClusterGate> {
        let url = url.into();
        Call::new(async move |timeout| {
            let gate = self.connect_lazy(url)?;
            match gate.read(Control::Read(Extent::Counts), timeout).await {
                // It takes a handle to remove a damaged gate.
                Err(failure) if failure.kind() != FailureKind::Unreadable => Err(failure),
                _ => Ok(gate),
            }
        })
    }

    /// Makes a handle without contacting the server, so that a service can start while Redis is down.
    ///
    /// The first request or call connects, and finds or creates the gate. It fails if that cannot be
    /// done in time, and the next one tries again.
    ///
    /// ```
    /// # let url = format!("redis://127.0.0.1:{}", admit_testkit::free_port());
    /// use admit::{AnyGate, Gate};
    /// use admit_redis::ClusterGate;
    ///
    /// let cluster = ClusterGate::builder("vendor").limit(20).connect_lazy(&url)?;
    /// let gate = AnyGate::from(cluster).or_if_unavailable(Gate::new(2));
    /// # Ok::<(), admit_redis::Failure>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the name, a setting or the [URL](Self::connect) is not allowed.
    pub fn connect_lazy(self, url: impl Into<String>) -> Result<ClusterGate, Failure> {
        let address = Address::parse(&url.into())?;
        let credentials = self.credentials.clone();
        Ok(ClusterGate { handle: Handle::start(self.config(&address)?, address, credentials)? })
    }

    fn config(self, address: &Address) -> Result<Config, Failure> {
        let Self { name, asked, lease, response_timeout, replicas, .. } = self;
        check_name(&name)?;
        for (what, time) in [("lease", lease), ("response timeout", response_timeout)] {
            if !TIMES.contains(&time) {
                let message = format!("a {what} of {time:?} is not allowed; give 100 ms to a day");
                return Err(Failure::new(FailureKind::Invalid, message));
            }
        }
        check_bounds(&asked)?;
        let initial = Settings::initial(&asked)?;
        let client = getrandom::u64().map_err(|error| {
            Failure::new(
                FailureKind::Unavailable,
                format!("the system gives no random number: {error}"),
            )
        })?;
        let host = printable(&gethostname::gethostname().to_string_lossy());
        Ok(Config {
            name,
            servers: address.hosts(),
            database: address.database_id(),
            client: client_id(client),
            process: format!("{}\t{host}", std::process::id()),
            initial: initial.map(|settings| Stored { changed: 0, settings: settings.into() }),
            lease,
            response_timeout,
            recovery: if address.waits_for_recovery { RECOVERY } else { Duration::ZERO },
            replicas,
            asked,
            learnt: Learnt::default(),
        })
    }
}
