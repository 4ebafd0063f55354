//! Listing the gates on a server, or on all the primaries of its Cluster.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use admit::scope::check_name;
use redis::{Value, cmd};

use super::{Conversation, Pace, Peer};
use crate::{
    Failure,
    url::{Address, Node},
};

const RETRY: Duration = Duration::from_millis(100);

/// Asks the first seed that answers. `timeout` is for each step, and for waiting out an outage.
pub(crate) async fn names(address: Address, timeout: Duration) -> Result<Vec<String>, Failure> {
    let pace = Pace { timeout: timeout / address.seeds.len() as u32, on_step: &|| () };
    let start = Instant::now();
    loop {
        let mut worst: Option<Failure> = None;
        for seed in &address.seeds {
            match names_by(&address, seed, pace).await {
                Ok(names) => return Ok(names.into_iter().collect()),
                Err(failure) => worst = worst.filter(|worst| !worst.is_outage()).or(Some(failure)),
            }
        }
        match worst.expect("an address has a seed") {
            failure if !failure.is_outage() || start.elapsed() + RETRY > timeout => {
                return Err(failure);
            }
            _ => tokio::time::sleep(RETRY).await,
        }
    }
}

async fn names_by(
    address: &Address,
    seed: &Node,
    pace: Pace<'_>,
) -> Result<BTreeSet<String>, Failure> {
    let open = async |node: Node| {
        let mut server =
            Conversation::open(address, Peer::server(address, node), &address.login, pace).await?;
        let greeting = server.greeting().await?;
        Ok::<_, Failure>((server, greeting))
    };
    let (mut first, greeting) = open(address.resolve(seed, pace).await?).await?;
    if !greeting.is_cluster {
        address.check_single_server(&first.peer)?;
        return scan(first).await;
    }
    first.push(cmd("CLUSTER").arg("SLOTS"));
    let slots: Value = first.expect().await?;
    let primaries =
        first.peer.shards(&slots).into_iter().filter_map(|nodes| nodes.into_iter().next());
    let mut names = BTreeSet::new();
    for primary in primaries.collect::<Result<BTreeSet<Node>, Failure>>()? {
        names.append(&mut scan(open(primary).await?.0).await?);
    }
    Ok(names)
}

async fn scan(mut server: Conversation) -> Result<BTreeSet<String>, Failure> {
    let (mut names, mut cursor) = (BTreeSet::new(), Some(0_u64));
    while let Some(at) = cursor {
        server.push(cmd("SCAN").arg((at, "MATCH", "admit:{*}:gate", "COUNT", 1000)));
        let (next, keys): (u64, Vec<Vec<u8>>) = server.expect().await?;
        let found = keys.iter().filter_map(|key| {
            str::from_utf8(key).ok()?.strip_prefix("admit:{")?.strip_suffix("}:gate")
        });
        names.extend(found.filter(|name| check_name(name).is_ok()).map(String::from));
        cursor = (next != 0).then_some(next);
    }
    Ok(names)
}
