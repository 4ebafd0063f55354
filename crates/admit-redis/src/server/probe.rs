//! Finding out whether a server that dropped a connection, or ignored it, speaks the other
//! protocol.
//!
//! A mistake about TLS looks like an outage, but needs a person.

use std::{io, time::Duration};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Peer, open_tcp, within};
use crate::{Failure, url::Node};

/// A TLS record with an empty `ClientHello`. A TLS server answers it with an alert.
const EMPTY_HELLO: &[u8] = &[0x16, 3, 1, 0, 4, 1, 0, 0, 0];
const ALERT: u8 = 0x15;

impl Peer {
    /// Explains a connection that failed before the server's first reply.
    pub(super) async fn diagnose(&self, error: io::Error, timeout: Duration) -> Failure {
        // A TLS server is not silent when it is sent plain text.
        let is_silent = !self.has_tls && error.kind() == io::ErrorKind::TimedOut;
        let failure = self.broken_at_start(error);
        let (Node::Tcp(host, port), true) = (&self.node, failure.is_outage() && !is_silent) else {
            return failure;
        };
        let first_byte = async {
            let mut stream = open_tcp(host, *port).await?;
            stream.write_all(if self.has_tls { b"PING\r\n" } else { EMPTY_HELLO }).await?;
            stream.read_u8().await
        };
        match (self.has_tls, within(timeout, first_byte).await) {
            (true, Ok(b'+' | b'-')) | (false, Ok(ALERT)) => self.wrong_scheme(),
            _ => failure,
        }
    }
}
