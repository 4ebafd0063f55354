//! Finding or creating a gate.

use std::{ops::RangeInclusive, time::Duration};

use admit::scope::{
    Call, Change, Failure, FailureKind, Open, Settings, StoreGate, check_name, printable,
};

use crate::{
    driver::Handle,
    protocol::{Stored, check_bounds},
    server::Credentials,
    session::{Config, Learnt, RECOVERY, RESPONSE_TIMEOUT},
    store::ClusterStore,
    url::Address,
};

const TIMES: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(86_400);

/// How to find or create a gate, from [`ClusterGate::builder`](StoreGate::builder).
///
/// ```
/// # let server = admit_testkit::Server::start();
/// # let url = server.url();
/// use admit_redis::ClusterGate;
///
/// ClusterGate::builder("vendor").limit(20).connect(&url).blocking()?;
/// let gate = ClusterGate::builder("vendor").limit(10).connect(&url).blocking()?;
/// assert_eq!(gate.limit().blocking()?, 10); // the limit follows the deploy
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
    waits_on_drop: bool,
    credentials: Option<Credentials>,
}

impl Open for ClusterStore {
    type Builder = Builder;

    fn builder(name: String) -> Builder {
        let (lease, response_timeout) = (Duration::from_secs(10), RESPONSE_TIMEOUT);
        Builder {
            name,
            asked: Change::default(),
            lease,
            response_timeout,
            replicas: 0,
            waits_on_drop: true,
            credentials: None,
        }
    }
}

impl Builder {
    admit::settings_methods!(asked);

    /// How long this handle's permits and places outlive its process: 100 ms to a day, and 10 s by
    /// default.
    ///
    /// A lease is renewed four times in its length, and survives an outage of a fifth of its
    /// length, and usually of half.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How long a call or a new request goes on trying to reach the server: 100 ms to a day, and 3
    /// s by default. Time in which the server is answering this handle's other callers does not
    /// count.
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

    /// Whether dropping the last handle, permits included, blocks while releases are still being
    /// sent. The default is `true`.
    ///
    /// With `false`, a drop never blocks, and the background thread goes on sending. Call
    /// [`release_all`](crate::release_all) before the process ends, or else its last permits may
    /// count until their leases run out.
    pub fn wait_on_drop(self, wait: bool) -> Self {
        Self { waits_on_drop: wait, ..self }
    }

    /// Has `callback` supply the user and the password for each new connection, in place of the
    /// URL's. This is for logins that expire, such as a cloud's tokens. An empty user is the
    /// default one.
    ///
    /// The callback runs on a thread of its own inside a tokio runtime, so it may block or use
    /// tokio's I/O. Its error counts as an outage. Leases are not renewed until a reconnection is
    /// done, so have it keep a token for as long as that is valid. Sentinels still get the login in
    /// the URL.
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

    /// Connects, and finds or creates the gate. It waits out an outage for the [response
    /// timeout](Self::response_timeout), but fails at once on a fault that needs a person, such as
    /// a wrong password. A gate that has connected reconnects by itself.
    ///
    /// | URL | for |
    /// |---|---|
    /// | `redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]` | one server |
    /// | `redis://HOST:PORT,HOST:PORT` | a Cluster, by one or more of its nodes |
    /// | `redis+sentinel://HOST:PORT,HOST:PORT/NAME[/DB]` | Sentinel; its own login is `?sentinel_user=U&sentinel_password=P` |
    /// | `rediss://`, `rediss+sentinel://` | TLS; PEM files are `?ca=PATH&cert=PATH&key=PATH` |
    /// | `unix:///PATH[?db=DB]` | a socket |
    ///
    /// A server that may evict any key is refused, unless the URL has `?allow_eviction=true`. No
    /// gate is created in a server's first 2 s, since the holders of a gate that it lost may still
    /// return. A test skips that wait with `?recovery_wait=false`.
    ///
    /// # Errors
    ///
    /// If a setting or the URL is not allowed, the server cannot be used, or there is no such gate
    /// and no limit was given.
    pub fn connect(self, url: impl Into<String>) -> Call<StoreGate<ClusterStore>> {
        let url = url.into();
        Call::new(async move |timeout| {
            let gate = self.connect_lazy(url)?;
            match gate.declare(timeout).await {
                // It takes a handle to remove a damaged gate.
                Err(failure) if failure.kind() != FailureKind::Unreadable => Err(failure),
                _ => Ok(gate),
            }
        })
    }

    /// Makes a handle without contacting the server, so that a service can start while Redis is
    /// down.
    ///
    /// The first request or call connects, and finds or creates the gate. The first request also
    /// declares the builder's settings. It fails if that cannot be done in time, and the next one
    /// tries again.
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
    pub fn connect_lazy(self, url: impl Into<String>) -> Result<StoreGate<ClusterStore>, Failure> {
        let address = Address::parse(&url.into())?;
        let credentials = self.credentials.clone();
        let handle = Handle::start(self.config(&address)?, address, credentials)?;
        Ok(StoreGate::from_store(ClusterStore { handle }))
    }

    fn config(self, address: &Address) -> Result<Config, Failure> {
        let Self { name, asked, lease, response_timeout, replicas, waits_on_drop, .. } = self;
        check_name(&name)?;
        for (what, time) in [("lease", lease), ("response timeout", response_timeout)] {
            if !TIMES.contains(&time) {
                let message = format!("a {what} of {time:?} is not allowed; give 100 ms to a day");
                return Err(Failure::new(FailureKind::Invalid, message));
            }
        }
        let initial = Settings::initial(&asked, 0)?;
        initial.iter().try_for_each(check_bounds)?;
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
            client: format!("{client:016x}"),
            process: format!("{}\t{host}", std::process::id()),
            initial: initial.map(|settings| Stored { stamp: 0, settings: settings.into() }),
            lease,
            response_timeout,
            recovery: if address.waits_for_recovery { RECOVERY } else { Duration::ZERO },
            replicas,
            waits_on_drop,
            asked,
            learnt: Learnt::default(),
        })
    }
}
