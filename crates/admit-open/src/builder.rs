//! Choosing the store by the address.

use std::time::Duration;

use admit::scope::{Call, Change, SharedGate};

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
            Address::Host => host::open(name, asked, None),
            Address::Directory(dir) => host::open(name, asked, Some(dir)),
            Address::Redis(url) => redis::open(name, asked, url, redis),
        }
    }
}
