//! Finding or creating a gate.

use std::{ops::RangeInclusive, sync::OnceLock, time::Duration};

use admit::__scope::{check_name, printable};

use crate::{
    Call, ClusterGate, Failure, FailureKind, UNLIMITED,
    address::Address,
    driver::{Config, Handle},
    script::store_bound,
};

pub(crate) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);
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
    limit: Option<usize>,
    per_key: usize,
    lease: Duration,
    response_timeout: Duration,
    replicas: usize,
}

impl Builder {
    pub(crate) fn new(name: String) -> Self {
        let (lease, response_timeout) = (Duration::from_secs(10), RESPONSE_TIMEOUT);
        Self { name, limit: None, per_key: UNLIMITED, lease, response_timeout, replicas: 0 }
    }

    /// Creates the gate with this limit if it does not exist. If it does, its stored settings stand.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// The cap for each key, if the gate is created. The default is none.
    pub fn per_key(self, per_key: usize) -> Self {
        Self { per_key, ..self }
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
    /// by default.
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

    /// Connects, and finds or creates the gate. It tries each address once; a gate that has connected
    /// reconnects by itself.
    ///
    /// | URL | for |
    /// |---|---|
    /// | `redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]` | one server |
    /// | `redis://HOST:PORT,HOST:PORT` | a Cluster, by one or more of its nodes |
    /// | `redis+sentinel://HOST:PORT,HOST:PORT/NAME[/DB]` | Sentinel; its own login is `?sentinel_user=U&sentinel_password=P` |
    /// | `rediss://`, `rediss+sentinel://` | TLS; PEM files are `?ca=PATH&cert=PATH&key=PATH` |
    /// | `unix:///PATH[?db=DB]` | a socket |
    ///
    /// # Errors
    ///
    /// If a setting or the URL is not allowed, the server cannot be used, or there is no such gate
    /// and no limit was given.
    pub fn connect(self, url: impl Into<String>) -> Call<ClusterGate> {
        let url = url.into();
        Call::new(async move |timeout| {
            let address = Address::parse(&url)?;
            let gate = ClusterGate { handle: Handle::start(self.config(&address)?, address)? };
            match gate.read("counts", timeout).await {
                // It takes a handle to remove a damaged gate.
                Err(failure) if failure.kind() != FailureKind::Unreadable => Err(failure),
                _ => Ok(gate),
            }
        })
    }

    fn config(self, address: &Address) -> Result<Config, Failure> {
        let Self { name, limit, per_key, lease, response_timeout, replicas } = self;
        check_name(&name)?;
        for (what, time) in [("lease", lease), ("response timeout", response_timeout)] {
            if !TIMES.contains(&time) {
                let message = format!("a {what} of {time:?} is not allowed; give 100 ms to a day");
                return Err(Failure::new(FailureKind::Invalid, message));
            }
        }
        let (limit, per_key) = (limit.map(store_bound).transpose()?, store_bound(per_key)?);
        let client = getrandom::u64().map_err(|error| {
            Failure::new(
                FailureKind::Unavailable,
                format!("the system gives no random number: {error}"),
            )
        })?;
        let host = printable(&gethostname::gethostname().to_string_lossy());
        Ok(Config {
            name,
            servers: Vec::from_iter(address.seeds.iter().map(ToString::to_string)).join(","),
            client: format!("{client:016x}"),
            process: format!("{}\t{host}", std::process::id()),
            initial: limit.map(|limit| [0, limit, per_key, 0]),
            lease,
            response_timeout,
            replicas,
            warning: OnceLock::new(),
        })
    }
}
