//! A URL, taken apart. No error quotes any of it, since a misplaced password could be anywhere.

mod options;
#[cfg(feature = "tls")]
pub(crate) mod tls;

use std::{collections::BTreeSet, fmt, path::PathBuf};

use admit::scope::printable;

use self::options::Options;
#[cfg(feature = "tls")]
use self::tls::Tls;
use crate::{Failure, FailureKind};

#[cfg(not(feature = "tls"))]
type Tls = std::convert::Infallible;

/// Where the servers are, and how to be let in.
#[derive(Clone)]
pub(crate) struct Address {
    /// Servers, nodes of a Cluster, or sentinels. There is at least one.
    pub(crate) seeds: Vec<Node>,
    pub(crate) login: Login,
    pub(crate) database: u32,
    /// The primary's name, and the login for the sentinels.
    pub(crate) sentinel: Option<(String, Login)>,
    pub(crate) tls: Option<Tls>,
    /// Whether the user accepts a server that may evict the gate.
    pub(crate) allows_eviction: bool,
    /// Whether holders get time to return after a loss of data.
    pub(crate) waits_for_recovery: bool,
    /// Whether the login has no colon, so that its password may have been meant as a user.
    pub(crate) is_login_one_word: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Node {
    Tcp(String, u16),
    Unix(PathBuf),
}

/// Both are empty if there is none.
#[derive(Clone)]
pub(crate) struct Login {
    pub(crate) user: String,
    pub(crate) password: String,
}

impl Node {
    pub(crate) fn tcp(host: &str, port: u16) -> Self {
        Self::Tcp(host.trim_matches(['[', ']']).into(), port)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) => write!(f, "{}:{port}", printable(host)),
            Self::Unix(path) => f.write_str(&printable(&path.to_string_lossy())),
        }
    }
}

fn invalid(problem: &str) -> Failure {
    let example = "redis://USER:PASSWORD@HOST:6379/0";
    Failure::new(FailureKind::Invalid, format!("the Redis URL {problem}; write it like {example}"))
}

fn decode(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn login(user: &str, password: &str) -> Login {
    Login { user: decode(user), password: decode(password) }
}

/// A URL that is fit to show, with stars in place of its passwords.
pub fn without_passwords(url: &str) -> String {
    let Some((scheme, rest)) = url.trim().split_once("://").filter(|_| Address::parse(url).is_ok())
    else {
        return "URL".into();
    };
    let (rest, query) = options::split(rest);
    let place = match rest.rsplit_once('@') {
        Some((login, place)) => {
            format!("{}:***@{place}", login.split_once(':').map_or("", |(user, _)| user))
        }
        None => rest.into(),
    };
    let option = |pair: &str| match pair.split_once('=') {
        Some((name, _)) if name.ends_with("password") => format!("{name}=***"),
        _ => pair.into(),
    };
    format!("{scheme}://{place}{}", Vec::from_iter(query.split('&').map(option)).join("&"))
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self, Failure> {
        let (scheme, rest) =
            url.trim().split_once("://").ok_or_else(|| invalid("has no scheme"))?;
        if rest.ends_with("#insecure") {
            return Err(options::skips_verification("ending #insecure"));
        }
        let scheme = scheme.to_ascii_lowercase().replace("valkey", "redis");
        let (rest, query) = options::split(rest);
        let options = Options::parse(query)?;
        let (credentials, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        // An unknown option's value is cut at its '@', and the rest would be shown as a host.
        let is_option = |text: &str| {
            text.split_once('=').is_some_and(|(name, _)| {
                name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
            })
        };
        if credentials.split('?').skip(1).any(is_option) || place.contains(['?', '#']) {
            return Err(options::unknown());
        }
        // A lone word is the password, as `redis-cli` reads it.
        let (user, password) = credentials.split_once(':').unwrap_or(("", credentials));

        let (hosts, path) = place.split_once('/').unwrap_or((place, ""));
        let path = path.trim_matches('/');
        let (seeds, service, path) = match &*scheme {
            "redis" | "rediss" => (seeds(hosts, 6379)?, None, path),
            "redis+sentinel" | "rediss+sentinel" => {
                let (service, path) = path.split_once('/').unwrap_or((path, ""));
                if service.is_empty() {
                    return Err(invalid("needs the primary's name after the sentinels' hosts"));
                }
                (seeds(hosts, 26379)?, Some(decode(service)), path)
            }
            "unix" | "redis+unix" => (vec![Node::Unix(decode(place).into())], None, ""),
            _ => return Err(invalid("must start with redis, rediss, redis+sentinel or unix")),
        };
        let database = options::one_database(path, options.db)?;
        let database = if database.is_empty() { "0" } else { database };
        Ok(Self {
            login: login(user, password),
            database: database.parse().map_err(|_| invalid("has a database that is no number"))?,
            sentinel: service
                .map(|service| (service, login(options.sentinel_user, options.sentinel_password))),
            tls: tls(scheme.starts_with("rediss"), &seeds, &options)?,
            seeds,
            allows_eviction: options.allows_eviction,
            waits_for_recovery: !options.skips_recovery_wait,
            is_login_one_word: !credentials.is_empty() && !credentials.contains(':'),
        })
    }

    /// The seeds, to show.
    pub(crate) fn hosts(&self) -> String {
        Vec::from_iter(self.seeds.iter().map(ToString::to_string)).join(",")
    }

    /// The same for URLs that differ only in their login, or in the order of their seeds.
    pub(crate) fn database_id(&self) -> String {
        let seeds = BTreeSet::from_iter(self.seeds.iter().map(ToString::to_string));
        let primary = self.sentinel.as_ref().map(|(name, _)| name);
        format!("{seeds:?} {primary:?} {}", self.database)
    }
}

fn seeds(hosts: &str, default_port: u16) -> Result<Vec<Node>, Failure> {
    let seed = |text: &str| {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok()?),
            _ => (text, default_port),
        };
        let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let is_v6 = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let is_v6 = is_v6.is_some_and(|host| host.parse::<std::net::Ipv6Addr>().is_ok());
        (!host.is_empty() && (is_name || is_v6)).then(|| Node::tcp(host, port))
    };
    let seeds: Option<Vec<_>> = hosts.split(',').map(|text| seed(text.trim())).collect();
    seeds.ok_or_else(|| invalid("has a host or a port that cannot be one"))
}

#[cfg_attr(not(feature = "tls"), expect(unused_variables))]
fn tls(is_wanted: bool, seeds: &[Node], options: &Options<'_>) -> Result<Option<Tls>, Failure> {
    let Options { ca, cert, key, tls, .. } = *options;
    match is_wanted {
        false if [ca, cert, key] != [""; 3] || tls == Some(true) => {
            Err(invalid("has options for TLS, so it must start with rediss"))
        }
        false => Ok(None),
        true if tls == Some(false) => {
            Err(invalid("starts with rediss, and has an option that turns TLS off"))
        }
        true if cert.is_empty() != key.is_empty() => {
            Err(invalid("has one of the options cert and key, and needs both"))
        }
        #[cfg(feature = "tls")]
        true => {
            let hosts = seeds.iter().filter_map(|seed| {
                if let Node::Tcp(host, _) = seed { Some(&**host) } else { None }
            });
            Tls::new(hosts, &decode(ca), &decode(cert), &decode(key)).map(Some)
        }
        #[cfg(not(feature = "tls"))]
        true => {
            let message = "a rediss URL needs the feature `tls` of admit-redis; turn it on";
            Err(Failure::new(FailureKind::Invalid, message))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    fn read(url: &str) -> String {
        let Address { seeds, login, sentinel, database, .. } = Address::parse(url).unwrap();
        let seeds: Vec<String> = seeds.iter().map(ToString::to_string).collect();
        let sentinel = sentinel.map(|(name, login)| format!(" {name} {}", login.password));
        let [user, password] =
            [&login.user, &login.password].map(|text| if text.is_empty() { "-" } else { text });
        format!("{user} {password} {} {database}{}", seeds.join(","), sentinel.unwrap_or_default())
    }

    #[test]
    fn an_option_of_another_client_is_accepted_if_harmless_and_otherwise_explained() {
        let harmless = "protocol=resp3&ssl_cert_reqs=CERT_REQUIRED&socket_timeout=5&ssl=False&db=2";
        assert_eq!(read(&format!("redis://cache?{harmless}")), "- - cache:6379 2");
        for (url, remedy) in [
            ("rediss://a?ssl_cert_reqs=none", "as `ca=PATH`"),
            ("rediss://a/0?ssl_check_hostname=false", "as `ca=PATH`"),
            ("rediss://a?skip_verify=true", "as `ca=PATH`"),
            ("rediss://a/#insecure", "as `ca=PATH`"),
            ("redis://a?ssl=true", "must start with rediss"),
            ("redis://a?password=x", "belongs before the host"),
            ("redis://a/1?db=2", "two databases, 1 and 2"),
            ("unix:///a?db=3&db=0", "two databases, 3 and 0"),
            ("redis://a/1?db=one", "no number"),
            ("redis://a?allow_eviction=maybe", "true or false"),
        ] {
            assert!(Address::parse(url).err().unwrap().to_string().contains(remedy), "{url}");
        }
    }

    #[test]
    fn a_url_that_is_shown_has_no_password() {
        let shown =
            super::without_passwords("redis+sentinel://me:p@s?s@a/main?sentinel_password=x@y&db=1");
        assert_eq!(shown, "redis+sentinel://me:***@a/main?sentinel_password=***&db=1");
    }

    #[test]
    fn urls_are_read_as_people_type_them() {
        for (url, expected) in [
            ("redis://cache", "- - cache:6379 0"),
            ("redis://cache/2?db=02&recovery_wait=False", "- - cache:6379 2"),
            (" VALKEY://cache:1/\n", "- - cache:1 0"),
            ("redis://pw@a:1, b/3", "- pw a:1,b:6379 3"),
            ("redis://me:p/a?s#s@w,o:rd%25@[::1]:7?db=2", "me p/a?s#s@w,o:rd% ::1:7 2"),
            ("unix://:pw@/run/redis.sock?db=1", "- pw /run/redis.sock 1"),
            ("redis+sentinel://a,b:1/main/2?sentinel_password=x@y", "- - a:26379,b:1 2 main x@y"),
        ] {
            assert_eq!(read(url), expected);
        }
    }

    #[test]
    fn a_bad_url_is_never_quoted() {
        for url in [
            "secret",
            "http://:secret@a",
            "redis://",
            "redis://:secret",
            "redis://me:secret",
            "redis://a/secret",
            "redis://a?password=secret",
            "redis://a?password=my@secret",
            "redis://a?sentinelPassword=my@secret",
            "redis://a?db=0&secret",
            "redis://a:99999",
            "redis://a?ca=secret",
            "redis+sentinel://:secret@a",
            "rediss://a?ca=secret",
            "redis://a#secret",
            "redis://::1",
        ] {
            let message = Address::parse(url).err().expect(url).to_string();
            assert!(!message.contains("secret"), "{message}");
        }
    }
}
