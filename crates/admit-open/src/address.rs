//! Where gates are kept.

use std::{fmt, path::PathBuf, str::FromStr};

use admit::scope::{Failure, FailureKind, printable};

/// Where gates are kept. As text it is a Redis URL, an absolute directory, or the word `host`.
///
/// ```
/// use admit_open::Address;
///
/// assert_eq!("host".parse::<Address>()?, Address::Host);
/// assert!("gates".parse::<Address>().is_err());
/// # Ok::<(), admit_open::Failure>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    /// The directory that the command uses: `$ADMIT_DIR`, or else `~/.local/state/admit`.
    Host,
    /// A directory of gates on this host.
    Directory(PathBuf),
    /// A Redis URL, in any form that `admit-redis` takes.
    Redis(String),
}

impl FromStr for Address {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let text = text.trim();
        let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        let is_redis =
            |scheme: &str| ["redis", "valkey", "unix"].iter().any(|s| scheme.starts_with(s));
        let shown = match scheme {
            _ if text.starts_with('/') => return Ok(Self::Directory(text.into())),
            _ if text.eq_ignore_ascii_case("host") => return Ok(Self::Host),
            Some(scheme) if is_redis(&scheme) => return Ok(Self::Redis(text.into())),
            // Whatever follows a colon, or comes before an @, may be a password.
            _ => match text.rsplit('@').next().unwrap_or_default().split_once([':', '=']) {
                Some((start, _)) => format!("{start}:..."),
                None if text.contains('@') => "...@...".into(),
                None => text.into(),
            },
        };
        let message = format!(
            "{:?} is not the address of a gate; give a Redis URL such as redis://cache:6379, an \
             absolute directory such as /run/gates, or the word host",
            printable(&shown)
        );
        Err(Failure::new(FailureKind::Invalid, message))
    }
}

/// It leaves out a URL, which may have a password.
impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("Host"),
            Self::Directory(dir) => f.debug_tuple("Directory").field(dir).finish(),
            Self::Redis(_) => f.debug_tuple("Redis").finish_non_exhaustive(),
        }
    }
}
