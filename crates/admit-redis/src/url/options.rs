//! The options after a URL's `?`, including those that other Redis clients write there.

use super::invalid;
use crate::Failure;

/// The values are still percent-encoded, and are empty if they were not given.
#[derive(Default)]
pub(super) struct Options<'a> {
    pub(super) db: &'a str,
    pub(super) ca: &'a str,
    pub(super) cert: &'a str,
    pub(super) key: &'a str,
    pub(super) sentinel_user: &'a str,
    pub(super) sentinel_password: &'a str,
    /// Whether an option says that TLS is on, or off.
    pub(super) tls: Option<bool>,
    pub(super) allows_eviction: bool,
    pub(super) skips_recovery_wait: bool,
}

const OWN: [&str; 8] = [
    "db",
    "ca",
    "cert",
    "key",
    "sentinel_user",
    "sentinel_password",
    "allow_eviction",
    "recovery_wait",
];
/// These tune another client's pool, timeouts or decoding, and mean nothing here.
const IGNORED: [&str; 17] = [
    "client_name",
    "decode_responses",
    "dial_timeout",
    "encoding",
    "family",
    "health_check_interval",
    "max_connections",
    "max_retries",
    "pool_size",
    "protocol",
    "read_timeout",
    "retry_on_timeout",
    "socket_connect_timeout",
    "socket_keepalive",
    "socket_timeout",
    "timeout",
    "write_timeout",
];
const OTHERS: [&str; 11] = [
    "password",
    "skip_verify",
    "ssl",
    "ssl_ca_certs",
    "ssl_cert_reqs",
    "ssl_certfile",
    "ssl_check_hostname",
    "ssl_keyfile",
    "tls",
    "user",
    "username",
];

/// Splits off the options, with their `?`. A password may hold `?` and `@` as they are, before the
/// host or among the options, so they start only at a name that is known.
pub(super) fn split(url: &str) -> (&str, &str) {
    let names = OWN.iter().chain(&IGNORED).chain(&OTHERS);
    url.split_at(names.filter_map(|name| url.find(&format!("?{name}="))).min().unwrap_or(url.len()))
}

pub(super) fn unknown() -> Failure {
    invalid(&format!("has an option that is none of {}", OWN.join(", ")))
}

pub(super) fn skips_verification(option: &str) -> Failure {
    let message = format!(
        "the Redis URL's {option} asks to skip a check of the server's certificate, which admit \
         never does; take it out, and give the server's own certificate or its authority's as \
         `ca=PATH`"
    );
    Failure::new(crate::FailureKind::Invalid, message)
}

/// A URL can name its database in the path and as an option. Where it does so twice, both must
/// agree.
pub(super) fn one_database<'a>(first: &'a str, second: &'a str) -> Result<&'a str, Failure> {
    match (first.parse::<u32>(), second.parse::<u32>()) {
        (Ok(first), Ok(second)) if first != second => {
            Err(invalid(&format!("names two databases, {first} and {second}, and needs one")))
        }
        _ if first.is_empty() => Ok(second),
        (Ok(_), Err(_)) if !second.is_empty() => Ok(second),
        _ => Ok(first),
    }
}

fn switch(name: &str, value: &str) -> Result<bool, Failure> {
    match &*value.to_ascii_lowercase() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err(invalid(&format!("has the option {name}, which must be true or false"))),
    }
}

impl<'a> Options<'a> {
    pub(super) fn parse(query: &'a str) -> Result<Self, Failure> {
        let mut options = Self::default();
        for pair in query.get(1..).unwrap_or_default().split_terminator('&') {
            let (name, value) = pair.split_once('=').ok_or_else(unknown)?;
            let is_on = ["true", "1", "yes", "required", "cert_required"]
                .contains(&&*value.to_ascii_lowercase());
            match name {
                "db" => options.db = one_database(options.db, value)?,
                "allow_eviction" => options.allows_eviction = switch(name, value)?,
                "recovery_wait" => options.skips_recovery_wait = !switch(name, value)?,
                "ca" | "ssl_ca_certs" => options.ca = value,
                "cert" | "ssl_certfile" => options.cert = value,
                "key" | "ssl_keyfile" => options.key = value,
                "sentinel_user" => options.sentinel_user = value,
                "sentinel_password" => options.sentinel_password = value,
                "ssl" | "tls" => options.tls = Some(is_on),
                "ssl_cert_reqs" | "ssl_check_hostname" if is_on => {}
                "skip_verify" if !is_on => {}
                "ssl_cert_reqs" | "ssl_check_hostname" | "skip_verify" => {
                    return Err(skips_verification(&format!("option {name}")));
                }
                "user" | "username" | "password" => {
                    return Err(invalid(&format!(
                        "has the option {name}, which belongs before the host"
                    )));
                }
                _ if IGNORED.contains(&name) => {}
                _ => return Err(unknown()),
            }
        }
        Ok(options)
    }
}
