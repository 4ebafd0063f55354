//! The nodes of a Redis Cluster, as one of them names the others.

use std::collections::{BTreeSet, HashMap};

use redis::{FromRedisValue, ServerError, Value, cmd};

use super::{Conversation, Pace, Peer};
use crate::{
    Failure,
    url::{Address, Login, Node},
};

/// The ids of the nodes in a reply to `CLUSTER SLOTS`.
pub(crate) fn node_ids(slots: &Value) -> BTreeSet<String> {
    let ranges = slots.as_sequence().unwrap_or_default().iter().filter_map(Value::as_sequence);
    let ids = ranges.flat_map(|range| range.iter().filter_map(|node| node.as_sequence()?.get(2)));
    ids.flat_map(String::from_redis_value_ref).collect()
}

impl Address {
    /// Fails if the URL has other hosts beside this server, which is in no Cluster.
    pub(crate) fn check_single_server(&self, server: &Peer) -> Result<(), Failure> {
        match self.seeds.len() > 1 && self.sentinel.is_none() {
            true => Err(server.not_one_cluster(&self.hosts())),
            false => Ok(()),
        }
    }

    /// Whether `seed` answers, and is outside the Cluster whose nodes have these `ids`.
    pub(crate) async fn is_outside(
        &self,
        seed: Node,
        ids: &BTreeSet<String>,
        login: &Login,
        pace: Pace<'_>,
    ) -> bool {
        let answer = async {
            let mut server =
                Conversation::open(self, Peer::server(self, seed), login, pace).await?;
            server.push(cmd("CLUSTER").arg("SLOTS"));
            if !server.greeting().await?.is_cluster {
                return Ok(true);
            }
            let its_ids = node_ids(&server.expect().await?);
            Ok::<_, Failure>(!ids.is_empty() && !its_ids.is_empty() && its_ids.is_disjoint(ids))
        };
        answer.await.unwrap_or(false)
    }
}

/// Where a node says that the gate is.
pub(crate) struct Redirection {
    pub(crate) node: Node,
    /// Whether that node has the gate's keys, and not yet their slot.
    pub(crate) is_importing: bool,
}

impl Peer {
    /// An empty host is that of the node which answered, and "?" is one that it does not know.
    fn named(&self, host: &str, port: u16) -> Result<Node, Failure> {
        match (host, &self.node) {
            ("", Node::Tcp(own, _)) => Ok(Node::Tcp(own.clone(), port)),
            ("" | "?", _) => Err(self.unknown_endpoint(port)),
            _ => Ok(Node::tcp(host, port)),
        }
    }

    /// Reads an error that is `MOVED SLOT HOST:PORT`, or the same with `ASK`.
    pub(crate) fn redirection(&self, error: &ServerError) -> Option<Result<Redirection, Failure>> {
        let is_importing = error.code() == "ASK";
        let details = error.details().filter(|_| is_importing || error.code() == "MOVED")?;
        let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
        Some(self.named(host, port.parse().ok()?).map(|node| Redirection { node, is_importing }))
    }

    /// Each shard's nodes with its primary first, from the reply to `CLUSTER SLOTS`.
    pub(crate) fn shards(&self, slots: &Value) -> Vec<Vec<Result<Node, Failure>>> {
        let node = |node: &Value| {
            let [host, Value::Int(port), rest @ ..] = node.as_sequence()? else { return None };
            let host = Option::<String>::from_redis_value_ref(host).ok()?.unwrap_or_default();
            let others = rest
                .get(1)
                .and_then(|others| HashMap::<String, String>::from_redis_value_ref(others).ok());
            let ip = others.and_then(|mut others| others.remove("ip")).filter(|_| host == "?");
            Some(self.named(&ip.unwrap_or(host), u16::try_from(*port).ok()?))
        };
        let ranges = slots.as_sequence().unwrap_or_default().iter().filter_map(Value::as_sequence);
        ranges.map(|range| range.iter().skip(2).filter_map(node).collect()).collect()
    }
}
