//! Asking sentinels where the primary is.

use std::{collections::VecDeque, time::Duration};

use redis::cmd;

use super::{Conversation, Pace, Peer};
use crate::{
    Failure,
    url::{Address, Node},
};

impl Address {
    /// The server that `seed` stands for: itself or, if it is a sentinel, the primary that it
    /// names.
    pub(crate) async fn resolve(&self, seed: &Node, pace: Pace<'_>) -> Result<Node, Failure> {
        let Some((service, login)) = &self.sentinel else { return Ok(seed.clone()) };
        let mut sentinel =
            Conversation::open(self, Peer::sentinel(self, seed.clone()), login, pace).await?;
        sentinel.push(cmd("SENTINEL").arg(("GET-MASTER-ADDR-BY-NAME", service)));
        sentinel.greeting().await?;
        let primary: Option<(String, u16)> = sentinel.expect().await?;
        (pace.on_step)();
        primary
            .map(|(host, port)| Node::tcp(&host, port))
            .ok_or_else(|| sentinel.peer.unknown_primary())
    }

    /// Completes when a sentinel names a primary other than `primary`. One is asked in each
    /// `period`.
    pub(crate) async fn replaced(
        &self,
        primary: &Node,
        mut sentinels: VecDeque<Node>,
        period: Duration,
        timeout: Duration,
    ) {
        loop {
            tokio::time::sleep(period).await;
            match self.resolve(&sentinels[0], Pace { timeout, on_step: &|| () }).await {
                Ok(named) if named == *primary => {}
                Ok(_) => return,
                Err(_) => sentinels.rotate_left(1),
            }
        }
    }
}
