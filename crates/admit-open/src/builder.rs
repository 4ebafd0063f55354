//! Choosing the store by the address.

use std::time::Duration;

use admit::scope::{Call, Change, Failure, SharedGate};

use crate::{Address, host, redis};

/// How to find or create a gate, from [`builder`].
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let address = dir.path().to_str().unwrap();
/// let gate = admit_open::builder("builds").limit(4).open(address).blocking()?;
/// assert_eq!(gate.limit().blocking()?, 4);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder finds no gate until `open` is called"]
pub struct Builder {
    name: String,
    asked: Change,
    redis: redis::Options,
}

/// Starts to find or create the gate `name`: up to 64 ASCII letters, digits, `_`, `-` and `.`.
pub fn builder(name: impl Into<String>) -> Builder {
    Builder { name: name.into(), asked: Change::default(), redis: redis::Options::default() }
}

/// The sorted names of the gates at an address.
pub fn names(address: &Address) -> Call<Vec<String>> {
    match address {
        Address::Host => host::names(None),
        Address::Directory(dir) => host::names(Some(dir)),
        Address::Redis(url) => redis::names(url),
    }
}

/// Gives up every permit and every place in a queue that this process has on Redis, as it ends.
///
/// The permits count as lost, the waiters fail, and so does any later use of the handles on Redis
/// that exist now. It blocks until the servers have been told, also of the releases of handles that
/// are gone: for up to 250 ms in all, or longer with [`replicas`](Builder::replicas).
///
/// It starts no thread, and in a child of `fork` it leaves alone what the parent has. A host gate
/// needs no such call, since its permits end with their process.
pub fn release_all() {
    redis::release_all();
}

impl Builder {
    admit::settings_methods!(asked);

    /// On Redis, how long this handle's permits and places outlive its process. The default is 10 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.redis.lease = Some(lease);
        self
    }

    /// On Redis, how long a call or a new request goes on trying to reach the server. The default is 3 s.
    pub fn response_timeout(mut self, response_timeout: Duration) -> Self {
        self.redis.response_timeout = Some(response_timeout);
        self
    }

    /// On Redis, how many replicas must have an admission before it counts. The default is 0.
    pub fn replicas(mut self, replicas: usize) -> Self {
        self.redis.replicas = replicas;
        self
    }

    /// On Redis, whether dropping the last handle blocks for up to 250 ms while releases are still
    /// being sent. The default is `true`. With `false` they are sent in the background, so call
    /// [`release_all`] before the process ends.
    pub fn wait_on_drop(mut self, wait: bool) -> Self {
        self.redis.wait_on_drop = Some(wait);
        self
    }

    /// Finds or creates the gate at an [`Address`] that is given as text.
    ///
    /// # Errors
    ///
    /// If the address, the name or a setting is not allowed, the store cannot be used, or there is no such
    /// gate and no limit was given.
    pub fn open(self, address: impl AsRef<str>) -> Call<SharedGate> {
        match address.as_ref().parse() {
            Ok(address) => self.open_at(address),
            Err(failure) => Call::new(async |_| Err(failure)),
        }
    }

    /// The same as [`open`](Self::open), for an address that has been parsed.
    pub fn open_at(self, address: Address) -> Call<SharedGate> {
        let Self { name, asked, redis } = self;
        match address {
            Address::Host => Call::new(async |_| host::build(name, asked, None)),
            Address::Directory(dir) => Call::new(async |_| host::build(name, asked, Some(dir))),
            Address::Redis(url) => redis::open(name, asked, url, redis),
        }
    }

    /// Makes a handle without contacting a server, so that a service can start while Redis is down.
    ///
    /// On Redis, the first request or call connects, and finds or creates the gate. A host gate is
    /// found or created at once.
    ///
    /// # Errors
    ///
    /// If the address, the name or a setting is not allowed, or a host gate cannot be
    /// [opened](Self::open).
    pub fn open_lazy(self, address: Address) -> Result<SharedGate, Failure> {
        let Self { name, asked, redis } = self;
        match address {
            Address::Host => host::build(name, asked, None),
            Address::Directory(dir) => host::build(name, asked, Some(dir)),
            Address::Redis(url) => redis::open_lazy(name, asked, url, redis),
        }
    }
}
