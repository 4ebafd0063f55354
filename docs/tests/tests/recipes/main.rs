//! Runs the recipes as they stand in the manual. Each module supplies the reader's own functions.

/// Includes the code under one heading.
macro_rules! recipe {
    ($heading:ident) => {
        include!(concat!(env!("OUT_DIR"), "/", stringify!($heading), ".rs"));
    };
}

mod addresses;
mod pages;
mod queries;
mod rust;
mod services;

use std::time::Duration;

use admit_testkit::manual::sections;

/// Waits for `condition` without blocking the runtime.
async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait)
        .await
        .expect("the condition never came true");
}

#[test]
fn every_recipe_is_run() {
    let pages = [
        (include_str!("../../../rust.md"), include_str!("rust.rs")),
        (include_str!("../../../service.md"), include_str!("services.rs")),
        (include_str!("../../../cluster.md"), include_str!("services.rs")),
    ];
    for (page, tests) in pages {
        for (heading, _) in sections(page) {
            let name = heading.to_lowercase().replace(' ', "_");
            assert!(tests.contains(&format!("recipe!({name})")), "{heading} has no test");
        }
    }
}
