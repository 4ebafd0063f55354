//! Puts an [`admit::Gate`] in front of a tower service.
//!
//! | layer | for | a refusal is | the permit lasts until |
//! |---|---|---|---|
//! | [`HttpLayer`] | axum, hyper | a 503, 429 or 413 response | the response's body ends |
//! | [`GrpcLayer`] | tonic | a gRPC status | the response's stream ends |
//! | [`GateLayer`] | any other service, clients included | an error | the response's future completes |
//!
//! ```
//! use std::time::Duration;
//! use axum::{Router, routing::get};
//!
//! let gate = admit::Gate::new(100);
//! let app: Router = Router::new()
//!     .route("/", get(|| async { "hello" }))
//!     .layer(admit_tower::HttpLayer::new(gate).timeout(Duration::from_millis(250)));
//! ```
//!
//! Every clone of a layer, and every service that it makes, shares the gate that it was given. A
//! request arrives at the gate in `call`. `poll_ready` is always ready and reserves nothing, and
//! the inner service is made ready only after admission, so nobody holds one limit while waiting
//! for the other.
//!
//! Each layer tells an [adaptive](admit::Builder::adaptive) gate how its requests went. Its method
//! `classify` says how, and replaces that. Put a timeout layer *inside* this one: a request that is
//! dropped from outside says nothing, unless the HTTP or gRPC layer knows its deadline.

#![forbid(unsafe_code)]

mod classify;
mod http;
mod plain;
mod policy;
mod waiting;

pub use self::{
    http::{Ending, GrpcLayer, HttpFuture, HttpLayer, HttpService, ResponseBody, SharedPermit},
    plain::{GateFuture, GateLayer, GateService},
};
