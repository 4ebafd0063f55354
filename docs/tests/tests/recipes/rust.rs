use std::time::Duration;

async fn fetch(page: u32) -> String {
    tokio::time::sleep(Duration::from_secs(1)).await;
    page.to_string()
}

mod first {
    recipe!(hold_a_permit);

    #[test]
    fn the_first_program_runs() {
        main().unwrap();
    }
}

mod join_set {
    use std::time::Duration;

    use super::fetch;
    recipe!(spawn_a_task_only_when_it_has_a_permit);

    #[tokio::test(start_paused = true)]
    async fn no_task_exists_without_a_permit() {
        let gate = Gate::new(4);
        let (pages, tasks) = tokio::join!(fetch_all(&gate, (0..100).collect()), async {
            tokio::time::sleep(Duration::from_millis(2500)).await;
            tokio::runtime::Handle::current().metrics().num_alive_tasks()
        });
        assert_eq!((pages.unwrap().len(), tasks, gate.available()), (100, 4, 4));
    }
}

mod hosts {
    use axum::{Router, body::Body, routing::get};
    use futures::{FutureExt, stream};
    use tokio::{net::TcpListener, sync::watch};
    recipe!(limit_reqwest_for_each_host);

    async fn serve(address: &str, app: Router) -> Url {
        let listener = TcpListener::bind((address, 0)).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app).into_future());
        url.parse().unwrap()
    }

    #[tokio::test]
    async fn a_host_with_slow_bodies_gets_four_and_holds_up_no_other() {
        let (finish, finished) = watch::channel(false);
        let slow_body = move || async move {
            let mut finished = finished.clone();
            let chunk = async move { finished.wait_for(|done| *done).await.map(|_| "slow") };
            Body::from_stream(stream::once(chunk))
        };
        let slow = serve("127.0.0.1", Router::new().route("/", get(slow_body))).await;
        let quick = serve("127.0.0.2", Router::new().route("/", get(async || "quick"))).await;
        let (client, gate) =
            (Client::builder().no_proxy().build().unwrap(), download_gate().unwrap());
        let get = |url: &Url| download(&client, &gate, url.clone()).map(Result::unwrap);

        let slow_downloads = futures::future::join_all((0..10).map(|_| get(&slow)));
        let (bodies, ()) = tokio::join!(slow_downloads, async {
            assert_eq!(get(&quick).await, "quick");
            assert_eq!((gate.stats().in_use, gate.stats().waiting), (4, 6));
            finish.send(true).unwrap();
        });
        assert_eq!(bodies, ["slow"; 10]);
    }
}

mod parallel {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    recipe!(limit_parallel_work_in_rayon);

    #[derive(Default)]
    struct Image {
        tiles: [AtomicBool; 1],
    }

    /// Runs another of the pool's jobs, as rayon does while it waits for nested work.
    fn render(tile: &AtomicBool) {
        rayon::yield_now();
        tile.store(true, Relaxed);
    }

    #[test]
    fn permits_taken_outside_the_pool_cannot_deadlock() {
        let (gate, images) = (Gate::new(1), Vec::from_iter((0..100).map(|_| Image::default())));
        render_all(&gate, &images).unwrap();
        assert!(images.iter().all(|image| image.tiles[0].load(Relaxed)));
        assert_eq!(gate.stats().admitted, 100);
    }
}

mod blocking {
    recipe!(run_blocking_work_from_async_code);

    fn compress(data: &[u8]) -> Vec<u8> {
        data[..1].into()
    }

    /// The one permit is with a task that needs only to be polled.
    fn full_gate() -> Gate {
        let gate = Gate::new(1);
        tokio::spawn(gate.try_acquire().unwrap().into_owned().attach(async {}));
        gate
    }

    #[tokio::test]
    async fn awaiting_lets_the_holder_finish() {
        let gate = full_gate();
        assert_eq!(compress_later(&gate, vec![7, 7]).await.unwrap(), [7]);
        assert_eq!((gate.stats().queued, gate.available()), (1, 1));
    }
}

mod headroom {
    recipe!(keep_headroom_for_urgent_work);

    #[test]
    fn background_work_leaves_two_units_and_urgent_work_can_take_all() {
        let (urgent, background) = database_gates();
        let fill = |gate: &AnyGate| {
            Vec::from_iter(std::iter::from_fn(|| gate.acquire().no_wait().blocking().ok()))
        };
        let held = fill(&background);
        assert_eq!((held.len(), fill(&urgent).len()), (8, 2));
        drop(held);
        assert_eq!(fill(&urgent).len(), 10);
    }
}
