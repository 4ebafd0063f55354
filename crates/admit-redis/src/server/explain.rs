//! What went wrong with a server, as a [`Failure`] that names the remedy.

use std::io::{self, ErrorKind};

use admit::scope::printable;
use redis::ServerError;

use super::Greeting;
use crate::{
    Failure, FailureKind,
    url::{Address, Node},
};

const GRANT: &str = "give the user `~admit:* &admit:* +eval +evalsha +ssubscribe +spublish +time \
                     +del +exists +@hash +@sortedset`, and as needed `+scan +wait +select \
                     +cluster|slots`";
const REACH: &str = "check that it runs and can be reached";
const NEEDED: &str =
    "use Redis or Valkey 7.0 or later, which have script flags and sharded channels";

/// Whether a fault may pass by itself.
#[derive(PartialEq)]
enum Fault {
    Outage,
    NeedsPerson,
}
use Fault::{NeedsPerson, Outage};

/// The server at the other end of a connection.
#[derive(Clone)]
pub(crate) struct Peer {
    pub(crate) node: Node,
    pub(super) is_sentinel: bool,
    pub(super) database: u32,
    pub(super) has_tls: bool,
    is_login_one_word: bool,
    /// The password that it was sent, which no message may repeat.
    secret: String,
}

impl Peer {
    pub(crate) fn server(address: &Address, node: Node) -> Self {
        Self {
            node,
            is_sentinel: false,
            database: address.database,
            has_tls: address.tls.is_some(),
            is_login_one_word: address.is_login_one_word,
            secret: String::new(),
        }
    }

    pub(super) fn sentinel(address: &Address, node: Node) -> Self {
        Self { is_sentinel: true, database: 0, ..Self::server(address, node) }
    }

    pub(super) fn with_secret(self, secret: &str) -> Self {
        Self { secret: secret.into(), ..self }
    }

    fn failure(&self, fault: Fault, problem: &str, remedy: &str) -> Failure {
        let problem = if self.secret.is_empty() {
            problem.into()
        } else {
            problem.replace(&self.secret, "***")
        };
        let kind = if self.is_sentinel { "the Redis sentinel" } else { "Redis" };
        let message =
            format!("cannot use {kind} at {}: {}; {remedy}", self.node, printable(&problem));
        Failure::new(FailureKind::Unavailable, message).with_outage(fault == Outage)
    }

    /// The connection could not be made, or has failed.
    pub(crate) fn broken(&self, error: io::Error) -> Failure {
        self.failure(Outage, &error.to_string(), REACH).with_source(error)
    }

    /// The server has TLS and the URL does not, or the reverse.
    pub(super) fn wrong_scheme(&self) -> Failure {
        match self.has_tls {
            true => self.failure(NeedsPerson, "it does not use TLS", "start the URL with redis"),
            false => self.failure(NeedsPerson, "it uses TLS", "start the URL with rediss"),
        }
    }

    /// The connection failed before the server's first reply, which is how a mistake about TLS
    /// shows.
    pub(super) fn broken_at_start(&self, error: io::Error) -> Failure {
        #[cfg(feature = "tls")]
        if let Some(remedy) = crate::url::tls::remedy(&error) {
            return self.failure(NeedsPerson, &error.to_string(), remedy).with_source(error);
        }
        let remedy = match (self.has_tls, error.kind(), &self.node) {
            (_, _, Node::Unix(_)) | (false, ErrorKind::TimedOut, _) => REACH.into(),
            (false, ..) => format!("if it uses TLS, start the URL with rediss; if not, {REACH}"),
            (true, ErrorKind::TimedOut, _) => {
                format!("if it does not use TLS, start the URL with redis; if it does, {REACH}")
            }
            (true, ..) => format!(
                "if it asks for a client's certificate, give the options cert and key; if not, \
                 {REACH}"
            ),
        };
        self.failure(Outage, &error.to_string(), &remedy).with_source(error)
    }

    /// The server has answered a command with an error.
    pub(crate) fn refused(&self, error: ServerError) -> Failure {
        let text = format!("{} {}", error.code(), error.details().unwrap_or_default());
        let (fault, remedy) = match error.code() {
            "WRONGPASS" | "NOAUTH" if self.is_sentinel => (
                NeedsPerson,
                "check the URL's options sentinel_user and sentinel_password, which are the \
                 sentinels' own login",
            ),
            "WRONGPASS" if self.is_login_one_word => (
                NeedsPerson,
                "the word before the URL's @ was sent as the password, so check it; if it is a \
                 user, write USER:PASSWORD@, or USER:@ for one with no password",
            ),
            "WRONGPASS" | "NOAUTH" => (NeedsPerson, "check the user and password"),
            "NOPERM" if self.is_sentinel => {
                (NeedsPerson, "give its user `+sentinel|get-master-addr-by-name`")
            }
            _ if error.code() == "NOPERM"
                || text.contains("no permissions")
                || text.contains("can't run this command") =>
            {
                (NeedsPerson, GRANT)
            }
            "DENIED" => (NeedsPerson, "give the server a password, or turn off its protected mode"),
            "MISCONF" => (Outage, "it cannot save its data, so check its disk and its log"),
            "READONLY" | "MASTERDOWN" => return self.replica(true),
            "LOADING" | "BUSY" | "TRYAGAIN" | "ASK" | "MOVED" | "CLUSTERDOWN" => {
                (Outage, "try again soon")
            }
            "NOREPLICAS" => (Outage, "check its replicas"),
            _ if text.contains("max number of clients") => {
                (Outage, "raise its maxclients, or have fewer jobs wait at once")
            }
            // Such an error quotes the arguments, which may be part of a password.
            _ if text.contains("unknown command") => {
                return self.failure(NeedsPerson, "it lacks a command", NEEDED);
            }
            _ => (Outage, "check the server"),
        };
        let failure = self.failure(fault, &text, remedy);
        if !self.secret.is_empty() && text.contains(&self.secret) {
            failure
        } else {
            failure.with_source(error)
        }
    }

    pub(super) fn refused_hello(&self, error: ServerError) -> Failure {
        match error.code() == "NOPROTO"
            || error.details().is_some_and(|text| text.contains("unknown command"))
        {
            true => self.failure(
                NeedsPerson,
                "it has no `HELLO 3`, so it is a Redis older than 6.0 or a proxy",
                NEEDED,
            ),
            false => self.refused(error),
        }
    }

    pub(super) fn refused_database(&self, error: ServerError) -> Failure {
        match (error.code(), error.details()) {
            ("ERR", Some(text)) => self.failure(
                NeedsPerson,
                text,
                &format!("use another database than {} in the URL", self.database),
            ),
            _ => self.refused(error),
        }
    }

    /// The script that checks a connection has failed.
    pub(crate) fn refused_check(&self, error: ServerError, greeting: &Greeting) -> Failure {
        match greeting.is_supported {
            true => self.refused(error),
            false => self.failure(NeedsPerson, &format!("it is {}", greeting.product), NEEDED),
        }
    }

    pub(crate) fn refused_wait(&self, error: ServerError) -> Failure {
        let remedy = "give the user `+wait`, or ask for no replicas where a service does not \
                      offer that command";
        let text = error.details().unwrap_or_default();
        match error.code() {
            "NOPERM" | "ERR" if !text.contains("replica") => {
                self.failure(NeedsPerson, &format!("it refuses WAIT: {text}"), remedy)
            }
            _ => self.refused(error),
        }
    }

    pub(crate) fn too_few_replicas(&self, acknowledged: usize, wanted: usize) -> Failure {
        let problem = format!("{acknowledged} of {wanted} replicas acknowledged in time");
        self.failure(Outage, &problem, "check the replicas, or wait for fewer")
    }

    /// That passes by itself only if a failover is under way.
    pub(crate) fn replica(&self, may_be_failover: bool) -> Failure {
        let fault = if may_be_failover { Outage } else { NeedsPerson };
        self.failure(fault, "it is a replica", "give the primary's address, or use Sentinel")
    }

    /// The URL has several hosts, and each could have a gate of its own.
    pub(crate) fn not_one_cluster(&self, seeds: &str) -> Failure {
        let problem =
            format!("the URL names {seeds}, which are not the nodes of one Redis Cluster");
        self.failure(
            NeedsPerson,
            &problem,
            "name one server, or use Sentinel for a primary and its replicas",
        )
    }

    pub(crate) fn may_evict(&self, policy: &str) -> Failure {
        self.failure(
            NeedsPerson,
            &format!(
                "it has a maxmemory and the policy {policy}, so it may evict the gate and forget \
                 its holders"
            ),
            "set maxmemory-policy to noeviction or a volatile policy, or accept that risk with \
             ?allow_eviction=true in the URL",
        )
    }

    pub(crate) fn just_started(&self, is_uptime_known: bool) -> Failure {
        let (problem, remedy) = match is_uptime_known {
            true => ("it has only just started", "try again"),
            false => ("it may have only just started", "allow more time, or give the user `+info`"),
        };
        let problem = format!(
            "{problem}, and admit creates no gate for 2 s, since the holders of a lost one may \
             return"
        );
        self.failure(
            Outage,
            &problem,
            &format!("{remedy}; a test can add ?recovery_wait=false to the URL"),
        )
    }

    pub(super) fn wrong_kind(&self) -> Failure {
        match self.is_sentinel {
            true => self.failure(
                NeedsPerson,
                "it is no sentinel",
                "check the port, or start the URL with redis",
            ),
            false => self.failure(
                NeedsPerson,
                "it is a sentinel",
                "write the URL like redis+sentinel://HOST:26379/NAME",
            ),
        }
    }

    pub(super) fn unknown_primary(&self) -> Failure {
        self.failure(NeedsPerson, "no primary has the URL's name", "check the URL")
    }

    pub(crate) fn unknown_endpoint(&self, port: u16) -> Failure {
        let problem = format!("its Cluster knows no address for a primary on port {port}");
        self.failure(NeedsPerson, &problem, "set cluster-announce-hostname on that node")
    }

    pub(crate) fn unintelligible(&self) -> Failure {
        self.failure(NeedsPerson, "its reply has an unknown form", NEEDED)
    }
}
