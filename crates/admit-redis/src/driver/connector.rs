//! Finding the server that has a gate's keys now, and getting a connection to it ready.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use redis::{Value, cmd, from_redis_value};
use tokio::time::{Instant, sleep_until};

use super::connection::Connection;
use crate::{
    Failure, protocol,
    server::{Conversation, Fetcher, Info, Pace, Peer, Redirection, node_ids},
    session::{Config, GRACE},
    url::{Address, Login, Node},
};

/// Short enough that a holder is back well within the [recovery](crate::session::RECOVERY) of its
/// gate.
const MAX_BACKOFF: Duration = Duration::from_millis(200);
/// No gate is created on a server that is younger, so that the handles of a lost gate restore it
/// first.
const MIN_UPTIME: Duration = Duration::from_secs(2);
/// How long an address that was the primary's may lead to a replica, as it does during a failover.
const MAX_FAILOVER: Duration = Duration::from_secs(60);

pub(crate) struct Connector {
    config: Arc<Config>,
    address: Address,
    fetcher: Option<Fetcher>,
    /// The seeds and the nodes that they have named, in the order in which to try them.
    candidates: VecDeque<Node>,
    last_attempt: Instant,
    has_connected: bool,
    /// Since when each attempt has found a replica, or a primary that lacks the gate.
    replica_since: Option<Instant>,
    no_gate_since: Option<Instant>,
}

enum Handshake {
    /// With the other nodes of its Cluster.
    Ready(Box<Connection>, Vec<Node>),
    Redirected(Redirection),
}

impl Connector {
    pub(crate) fn new(config: Arc<Config>, address: Address, fetcher: Option<Fetcher>) -> Self {
        Self {
            config,
            candidates: address.seeds.clone().into(),
            address,
            fetcher,
            last_attempt: Instant::now(),
            has_connected: false,
            replica_since: None,
            no_gate_since: None,
        }
    }

    /// Tries each candidate once. `failures` is the number of faults since the last good reply.
    pub(crate) async fn connect(
        &mut self,
        failures: u32,
        pace: Pace<'_>,
    ) -> Result<Connection, Failure> {
        if failures > 1 {
            let backoff = Duration::from_millis(5 << failures.min(8));
            sleep_until(self.last_attempt + backoff.min(MAX_BACKOFF).min(self.config.lease / 10))
                .await;
        }
        self.last_attempt = Instant::now();
        let login = match &mut self.fetcher {
            Some(fetcher) => fetcher.login(self.config.response_timeout).await?,
            None => self.address.login.clone(),
        };
        let mut worst: Option<Failure> = None;
        for _ in 0..self.candidates.len() {
            match self.connect_by(self.candidates[0].clone(), &login, pace).await {
                Ok(connection) => return Ok(connection),
                Err(failure) => worst = worst.filter(|worst| !worst.is_outage()).or(Some(failure)),
            }
            self.candidates.rotate_left(1);
        }
        Err(worst.expect("an address has a seed"))
    }

    async fn connect_by(
        &mut self,
        seed: Node,
        login: &Login,
        pace: Pace<'_>,
    ) -> Result<Connection, Failure> {
        let primary = self.address.resolve(&seed, pace).await?;
        let (mut first, mut handshake) =
            (seed, self.handshake(primary.clone(), false, login, pace).await?);
        // The node that has the slot may be moving it to another.
        for _ in 0..2 {
            if let Handshake::Redirected(Redirection { node, is_importing }) = handshake {
                first = node.clone();
                handshake = self.handshake(node, is_importing, login, pace).await?;
            }
        }
        let Handshake::Ready(mut connection, nodes) = handshake else {
            return Err(self.config.moving());
        };
        if self.address.sentinel.is_none() {
            self.candidates.clear();
            for node in [first].into_iter().chain(self.address.seeds.clone()).chain(nodes) {
                self.candidates.extend((!self.candidates.contains(&node)).then_some(node));
            }
            return Ok(*connection);
        }
        // A primary that has been replaced goes on answering until the sentinels reach it.
        let (address, sentinels) = (self.address.clone(), self.candidates.clone());
        let period = (self.config.lease / 4).clamp(GRACE, Duration::from_secs(2));
        let timeout = period.max(4 * connection.round_trip);
        connection.replaced =
            Some(Box::pin(
                async move { address.replaced(&primary, sentinels, period, timeout).await },
            ));
        Ok(*connection)
    }

    /// Logs in, checks that `node` is the gate's primary and allows all that its script does, and
    /// subscribes, all in one round trip.
    async fn handshake(
        &mut self,
        node: Node,
        is_importing: bool,
        login: &Login,
        pace: Pace<'_>,
    ) -> Result<Handshake, Failure> {
        let Config { name, client, .. } = &*self.config;
        let no_gate_since = self.no_gate_since.take();
        let mut server =
            Conversation::open(&self.address, Peer::server(&self.address, node), login, pace)
                .await?;
        let (channel, start) = (protocol::channel(name, client), Instant::now());
        server.is_importing = is_importing;
        server.push_for_slot(cmd("EVAL").arg((
            protocol::CHECK,
            1,
            &protocol::keys(name)[0],
            &channel,
        )));
        // Before anything is asked, so that no news can fall between the two.
        server.push_for_slot(cmd("SSUBSCRIBE").arg(channel));
        // A user may be denied these three, and can do without them.
        server.push(cmd("SCRIPT").arg(("EXISTS", protocol::gate_sha())));
        server.push(cmd("INFO").arg(("server", "memory")));
        server.push(cmd("CLUSTER").arg("SLOTS"));

        let greeting = server.greeting().await?;
        let round_trip = start.elapsed();
        (pace.on_step)();
        if !greeting.is_cluster {
            self.address.check_single_server(&server.peer)?;
            // One that allows writes would be a second gate.
            if greeting.is_replica {
                let since = *self.replica_since.get_or_insert(start);
                let was_primary = self.has_connected && since.elapsed() < MAX_FAILOVER;
                return Err(server.peer.replica(was_primary || self.address.sentinel.is_some()));
            }
        }
        let (can_publish, has_gate): (bool, bool) = match server.next_for_slot().await? {
            Ok(answer) => from_redis_value(answer).map_err(|_| server.peer.unintelligible())?,
            Err(error) => {
                let moved =
                    server.peer.redirection(&error).map(|node| node.map(Handshake::Redirected));
                return moved.unwrap_or_else(|| Err(server.peer.refused_check(error, &greeting)));
            }
        };
        let subscription = server.next_for_slot().await?;
        let has_script = server.next().await? == Ok(Value::Array(vec![Value::Int(1)]));
        let info = server.next().await?.ok().and_then(|info| from_redis_value(info).ok());
        let info = Info(info.unwrap_or_default());
        let slots = server.next().await?.unwrap_or(Value::Nil);
        let nodes = Vec::from_iter(server.peer.shards(&slots).into_iter().flatten().flatten());

        if greeting.is_cluster && !self.has_connected {
            let pace = Pace { timeout: pace.timeout.min(GRACE.max(4 * round_trip)), ..pace };
            self.check_seeds(&server.peer, &nodes, &slots, login, pace).await?;
        }
        self.check_eviction(&server.peer, &info)?;
        if !has_gate {
            self.no_gate_since = no_gate_since.or(Some(start));
            self.check_uptime(&server.peer, &info)?;
        }
        (self.has_connected, self.replica_since) = (true, None);

        let node = &server.peer.node;
        match &subscription {
            Err(error) => {
                self.config.warn_of_polling(node, &format!("refuses SSUBSCRIBE ({})", error.code()))
            }
            Ok(_) if !can_publish => self.config.warn_of_polling(node, "has no SPUBLISH"),
            Ok(_) => {}
        }
        let connection = Connection::new(
            Arc::clone(&self.config),
            server,
            round_trip,
            has_script,
            info.run_id().map(String::from),
            can_publish,
            subscription.is_ok(),
        );
        Ok(Handshake::Ready(connection.into(), nodes))
    }

    /// Fails if a host in the URL is outside the Cluster that has answered.
    async fn check_seeds(
        &self,
        server: &Peer,
        nodes: &[Node],
        slots: &Value,
        login: &Login,
        pace: Pace<'_>,
    ) -> Result<(), Failure> {
        let (Address { seeds, .. }, ids) = (&self.address, node_ids(slots));
        for seed in seeds.iter().filter(|&seed| *seed != server.node && !nodes.contains(seed)) {
            if seeds.len() > 1 && self.address.is_outside(seed.clone(), &ids, login, pace).await {
                return Err(server.not_one_cluster(&self.config.servers));
            }
            (pace.on_step)();
        }
        Ok(())
    }

    fn check_eviction(&self, server: &Peer, info: &Info) -> Result<(), Failure> {
        match info.evicting_policy().filter(|_| !self.address.allows_eviction) {
            // Refusing the server now would end the work of this handle's holders.
            Some(policy) if self.has_connected => {
                self.config.warn_of_eviction(&server.node, policy)
            }
            Some(policy) => return Err(server.may_evict(policy)),
            None => {}
        }
        Ok(())
    }

    /// Keeps a handle from creating its gate on a server that may just have lost it. A handle that
    /// has seen the gate restores it instead.
    fn check_uptime(&self, server: &Peer, info: &Info) -> Result<(), Failure> {
        let would_create = self.config.initial.is_some() && self.config.last_stored().is_none();
        let uptime = info.uptime().or(self.no_gate_since.map(|since| since.elapsed()));
        match would_create && self.address.waits_for_recovery && uptime < Some(MIN_UPTIME) {
            true => Err(server.just_started(info.uptime().is_some())),
            false => Ok(()),
        }
    }
}
