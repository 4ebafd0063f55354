use admit::{AnyGate, AnyPermit};

/// Takes permits until the gate refuses, for the tenants in turn.
async fn fill(gate: &AnyGate, tenants: usize) -> Vec<AnyPermit> {
    let mut permits = Vec::new();
    loop {
        match gate.acquire_for((permits.len() % tenants).to_string()).no_wait().await {
            Ok(permit) => permits.push(permit),
            Err(admit::scope::Error::Refused(_)) => return permits,
            Err(error) => panic!("{error}"),
        }
    }
}

// These two programs use fixed ports, so they are only compiled here. `scripts/installs` runs them.
#[expect(dead_code)]
mod server {
    recipe!(limit_the_requests_and_cap_each_tenant);
}

#[expect(dead_code)]
mod client {
    recipe!(take_a_permit);
}

mod fleet {
    use admit_testkit::Server;
    use axum::{body::Body, http::Request};
    use tower::ServiceExt;

    use super::fill;
    recipe!(go_from_one_replica_to_a_fleet);

    async fn call_vendor() {}

    #[tokio::test]
    async fn replicas_share_the_limit_only_with_a_url() {
        let server = Server::start();
        for (url, expected) in [(None, 200), (Some(server.url()), 503)] {
            let replica = || vendor_gate(url.as_deref()).unwrap();
            let held = fill(&replica(), 4).await;
            let request = Request::get("/sync").body(Body::empty()).unwrap();
            let response = app(replica()).oneshot(request).await.unwrap();
            assert_eq!((held.len(), response.status().as_u16()), (20, expected));
            drop(held);
            crate::until(async || fill(&replica(), 1).await.len() == 8).await;
        }
    }
}

mod outage {
    use admit_testkit::Server;

    use super::fill;
    use crate::until;
    recipe!(keep_serving_while_redis_is_down);

    #[tokio::test]
    async fn a_replica_starts_on_its_own_part_and_returns_to_redis() {
        let mut server = Server::start();
        server.kill();
        let gate = vendor_gate(&server.url()).unwrap();
        assert_eq!(fill(&gate, 4).await.len(), 5);
        assert_eq!(fill(&gate, 1).await.len(), 2);
        server.restart();
        until(async || gate.acquire().await.unwrap().token().is_some()).await;
        until(async || fill(&gate, 4).await.len() == 20).await;
    }
}

mod draining {
    use admit::{Reason, scope::Error};
    use admit_redis::ClusterGate;
    use admit_testkit::Server;
    recipe!(drain_one_replica);

    #[tokio::test]
    async fn one_replica_drains_while_the_other_admits() {
        let server = Server::start();
        let connect =
            || ClusterGate::builder("vendor").limit(2).connect_lazy(server.url()).unwrap().into();
        let ((leaving, replica), (staying, _)) = (gates(connect()), gates(connect()));
        let running = leaving.acquire().await.unwrap();
        let mut shutdown = std::pin::pin!(shut_down(&replica));
        assert!(futures::poll!(&mut shutdown).is_pending());

        let refused = leaving.acquire().await;
        assert!(
            matches!(refused, Err(Error::Refused(refusal)) if refusal.reason() == Reason::Closed)
        );
        drop((staying.acquire().await.unwrap(), running));
        shutdown.await.unwrap();
        drop(staying.acquire().weight(2).timeout(Duration::from_secs(5)).await.unwrap());
    }
}

mod uploads {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpStream},
    };

    use crate::until;
    recipe!(stop_stalled_uploads_from_filling_the_gate);

    async fn store(_: axum::body::Bytes) {}

    #[tokio::test]
    async fn a_stalled_upload_gives_its_permit_back() {
        let (gate, listener) = (Gate::new(1), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        tokio::spawn(axum::serve(listener, app(gate.clone())).into_future());
        let half = "POST /upload HTTP/1.1\r\nhost: a\r\ncontent-length: 8\r\n\r\nhalf";
        client.write_all(half.as_bytes()).await.unwrap();
        until(async || gate.available() == 0).await;

        tokio::time::pause();
        until(async || gate.available() == 1).await;
        let mut status = [0; 12];
        client.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 400");
    }
}

mod sockets {
    use std::net::SocketAddr;

    use admit::Gate;
    use tokio::{
        io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
        net::{TcpListener, TcpStream},
    };

    use crate::until;
    recipe!(limit_open_websockets);

    async fn chat(mut socket: axum::extract::ws::WebSocket) {
        while let Some(Ok(message)) = socket.recv().await {
            let _ = socket.send(message).await;
        }
    }

    /// Returns the status of the handshake, and the connection.
    async fn open(server: SocketAddr) -> (String, BufReader<TcpStream>) {
        let mut client = BufReader::new(TcpStream::connect(server).await.unwrap());
        let request = "GET /chat HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\n\
            upgrade: websocket\r\nsec-websocket-version: 13\r\n\
            sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
        client.write_all(request.as_bytes()).await.unwrap();
        let mut head = String::new();
        while client.read_line(&mut head).await.unwrap() > 2 {}
        (head[9..12].into(), client)
    }

    #[tokio::test]
    async fn a_socket_holds_its_permit_until_it_closes() {
        let (gate, listener) = (Gate::new(1), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let server = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, app(gate.clone().into())).into_future());
        let (status, mut first) = open(server).await;
        // A text frame of one letter, with a mask of zeros.
        first.write_all(b"\x81\x81\0\0\0\0a").await.unwrap();
        let mut echo = [0; 3];
        first.read_exact(&mut echo).await.unwrap();
        assert_eq!((&*status, &echo, gate.available()), ("101", b"\x81\x01a", 0));
        assert_eq!(open(server).await.0, "503");

        drop(first);
        until(async || gate.available() == 1).await;
        assert_eq!(open(server).await.0, "101");
    }

    #[tokio::test]
    async fn a_socket_is_closed_when_its_lease_is_lost() {
        let redis = admit_testkit::Server::start();
        let gate = admit_redis::ClusterGate::builder("chat").limit(1).connect(redis.url());
        let (gate, listener) =
            (gate.await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let server = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, app(gate.clone().into())).into_future());
        let (_, mut socket) = open(server).await;
        gate.evict(gate.holders().await.unwrap()[0].ticket).await.unwrap();
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    }
}
