//! HTTP and gRPC: one service, with two ways to say no.

mod body;
mod grpc;
mod layer;
mod permit;
mod refusal;
mod service;

pub use self::{
    body::ResponseBody,
    layer::{GrpcLayer, HttpLayer},
    permit::SharedPermit,
    service::{HttpFuture, HttpService},
};
